#include "nnferry/verify/outline.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/graph/limits.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/functions.h"

namespace nnferry::verify {
namespace {

/// Whether the node's outputs hold elements of this input, only moved or selected.
bool passes_on(const Node& node, std::size_t slot) {
  if (is_any(&node, {"Concat", "Max", "Min"})) return true;
  if (node.is("Where")) return slot > 0;
  return slot == 0 &&
         is_any(&node, {"Cast",     "CastLike", "Clip", "DepthToSpace", "Expand",  "Flatten",  "Gather",
                        "Identity", "MaxPool",  "Pad",  "Relu",         "Reshape", "Slice",    "SpaceToDepth",
                        "Split",    "Squeeze",  "Tile", "Transpose",    "Trilu",   "Unsqueeze"});
}

/// The constant that `value` is, apart from its element type.
const Tensor* stored_form(const Value* value) {
  for (int depth = 0; value != nullptr && depth < limits::kNesting; ++depth) {
    if (value->constant) return &*value->constant;
    const Node* node = value->producer();
    if (node == nullptr ||
        !is_any(node, {"Cast", "CastLike", "DequantizeLinear", "com.microsoft::DequantizeLinear", "Identity"}))
      break;
    value = node->input(0);
  }
  return nullptr;
}

std::optional<std::int64_t> size_along(const Value* table, std::int64_t axis) {
  if (table == nullptr) return std::nullopt;
  const Tensor* stored = stored_form(table);
  const Type type = stored != nullptr ? Type::of(*stored) : table->type;
  if (!type.shape || axis < -*type.rank() || axis >= *type.rank()) return std::nullopt;
  return (*type.shape)[normalize_axis(axis, *type.rank())].value();
}

std::optional<std::int64_t> lone_integer(const Value* value) {
  const Tensor* stored = stored_form(value);
  if (stored == nullptr || stored->size() != 1 || !is_integer(stored->dtype())) return std::nullopt;
  return stored->ints().front();
}

/// How many things the node has for this input's elements to choose from.
std::optional<std::int64_t> rows_for(const Node& node, std::size_t slot) {
  if (is_any(&node, {"Gather", "GatherElements", "com.microsoft::GatherBlockQuantized", "ScatterElements"}) &&
      slot == 1) {
    return size_along(node.input(0), node.attributes.integer("axis", node.attributes.integer("gather_axis", 0)));
  }
  if (is_any(&node, {"NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"}) && slot == 1) {
    return size_along(node.input(0), 1);
  }
  if (node.op == "EmbedLayerNormalization" && (slot <= 1 || slot == 8)) {
    return size_along(node.input(slot == 8 ? 3 : 2 + (2 * slot)), 0);
  }
  return node.is("OneHot") && slot == 0 ? lone_integer(node.input(1)) : std::nullopt;
}

Input describe_input(const Value& value) {
  Input input{value.name, value.type};
  std::unordered_set<const Value*> seen{&value};
  for (std::vector<const Value*> pending{&value}; !pending.empty();) {
    const Value* current = pending.back();
    pending.pop_back();
    for (const auto& [node, slot] : current->uses()) {
      if (const auto rows = rows_for(*node, slot)) input.rows = std::min(*rows, input.rows.value_or(*rows));
      const auto number = node->is("Equal") && slot < 2 ? lone_integer(node->input(1 - slot)) : std::nullopt;
      if (number && std::ranges::count(input.compared_with, *number) == 0) input.compared_with.push_back(*number);
      if (!passes_on(*node, slot)) continue;
      for (const Value* output : node->outputs()) {
        if (output != nullptr && seen.insert(output).second) pending.push_back(output);
      }
    }
  }
  return input;
}

using Steps = std::unordered_map<const Value*, double>;

/// Of the node's first output; 0 if that is not quantized.
double step_of(const Node& node, const Steps& steps) {
  if (node.op.starts_with("QLinear") || is_any(&node, {"QuantizeLinear", "com.microsoft::QuantizeLinear",
                                                       "DynamicQuantizeLinear", "com.microsoft::QGemm"}))
    return 1;
  const auto found = steps.find(node.input(0));
  if (found == steps.end()) return 0;
  if (node.op != "DequantizeLinear") return passes_on(node, 0) ? found->second : 0;
  const Tensor* scales = stored_form(node.input(1));
  if (scales == nullptr || !is_trainable(scales->dtype())) return 0;
  double largest = 0;
  for (const double scale : scales->floats()) largest = std::max(largest, std::abs(scale));
  return largest * found->second;
}

std::map<std::string, double> find_steps(const Graph& graph) {
  Steps steps;
  std::map<std::string, double> by_name;
  for (const Node& node : graph.nodes()) {
    const double step = node.output() != nullptr ? step_of(node, steps) : 0;
    if (step > 0) steps[node.output()] = by_name[node.output()->name] = step;
  }
  for (std::size_t slot = 0; const Port& port : graph.ports()) {
    if (const auto found = steps.find(graph.outputs()[slot++]); found != steps.end())
      by_name[port.name] = found->second;
  }
  return by_name;
}

std::optional<DType> find_half_type(Graph& graph) {
  std::optional<DType> found;
  const auto note = [&](std::int64_t code) {
    for (const DType half : {DType::Float16, DType::BFloat16}) {
      if (code == static_cast<int>(half) && found != DType::BFloat16) found = half;
    }
  };
  for (const Value* input : graph.inputs) note(static_cast<int>(input->type.dtype));
  for_each_node(graph, [&](const Node& node) {
    const AttributeValue* to = node.is("Cast") ? node.attributes.find("to") : nullptr;
    if (const auto* code = std::get_if<std::int64_t>(to)) note(*code);
    // A weight that is only stored in 16 bits is widened before anything is computed with it.
    if (node.is("Cast") || node.is("CastLike")) return;
    for (const Value* input : node.inputs()) {
      if (input != nullptr && input->constant) note(static_cast<int>(input->constant->dtype()));
    }
  });
  return found;
}

Strings find_fixed_outputs(const Graph& graph) {
  std::unordered_set<const Value*> varying(graph.inputs.begin(), graph.inputs.end());
  for (const Node& node : graph.nodes()) {
    const bool reads_data = std::ranges::any_of(node.inputs(), [&](const Value* x) { return varying.contains(x); });
    if (is_any(&node, {"Shape", "Size"}) || !(reads_data || !node.subgraphs().empty() || node.op.starts_with("Random")))
      continue;
    varying.insert(node.outputs().begin(), node.outputs().end());
    varying.erase(nullptr);
  }
  Strings names;
  for (std::size_t slot = 0; slot < graph.outputs().size(); ++slot) {
    if (!varying.contains(graph.outputs()[slot])) names.push_back(graph.ports()[slot].name);
  }
  return names;
}

}  // namespace

Outline outline(Model& model) {
  inline_functions(model);
  Graph& graph = *model.graph;
  for_each_node(graph, hoist_constant);
  Outline result{
      .fixed_outputs = find_fixed_outputs(graph), .half_type = find_half_type(graph), .steps = find_steps(graph)};
  for (const Value* input : graph.inputs) result.inputs.push_back(describe_input(*input));
  for (const Port& port : graph.ports()) result.outputs.push_back(port.name);
  return result;
}

}  // namespace nnferry::verify

#include "nnferry/passes/precision/float16.h"

#include <algorithm>
#include <map>
#include <unordered_set>

#include "nnferry/analysis/precision.h"
#include "nnferry/analysis/weights.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/text.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/precision/fragile.h"
#include "nnferry/schema/precision.h"

namespace nnferry {
namespace {

bool is_float32(const Value* value) {
  return value != nullptr && value->type.is_tensor() && value->type.dtype == DType::Float32;
}

/// These read floats as bits, counts or coordinates, or hold quantization's scales.
bool keeps_float32(const Node& node, std::size_t slot) {
  return is_any(&node, {"BitCast", "Range", "OneHot", "QuantizeLinear", "DequantizeLinear", "QLinearMatMul"}) ||
         (node.is("Resize") && slot > 0);
}

class Converter {
 public:
  Converter(Graph& top, int opset, const KeptNodes& kept)
      : top_(&top), opset_(opset), precision_(top, {}), fragile_(find_fragile_nodes(top)), kept_(&kept) {}

  void run(Graph& graph) {
    for (Node* node = graph.first(); node != nullptr; node = node->next()) {
      for (Graph* inner : node->subgraphs()) run(*inner);
      convert(*node);
    }
    for (std::size_t slot = 0; slot < graph.outputs().size(); ++slot) {
      Value* value = graph.outputs()[slot];
      if (narrowed_.contains(value)) graph.sink().set_input(slot, cast(*value, graph, nullptr));
    }
  }

  /// Left for the end, so that all along a value's type says what the source had.
  void retype() {
    for (Value* value : narrowed_) value->type.dtype = DType::Float16;
  }

 private:
  void convert(Node& node) {
    const std::vector<std::size_t> slots = slots_to_narrow(node);
    // These take any type, and give the same whichever it is.
    if (is_any(&node, {"Cast", "Shape", "Size"})) return;
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      Value* input = node.input(slot);
      if (narrowed_.contains(input) != std::ranges::binary_search(slots, slot))
        node.set_input(slot, cast(*input, node.graph(), &node));
    }
    for (Value* output : node.outputs()) {
      if (!slots.empty() && is_float32(output)) narrowed_.insert(output);
    }
  }

  std::vector<std::size_t> slots_to_narrow(const Node& node) {
    const auto is_typed_tensor = [](const Value* value) {
      return value == nullptr || (value->type.is_tensor() && value->type.dtype != DType::Undefined);
    };
    if (!std::ranges::all_of(node.inputs(), is_typed_tensor) || !std::ranges::all_of(node.outputs(), is_typed_tensor) ||
        !node.subgraphs().empty() || precision_.is_precise(node) || fragile_.contains(&node) ||
        kept_->contains(node.origin))
      return {};
    std::vector<std::size_t> slots = schema::float16_inputs(node);
    std::erase_if(slots, [&](std::size_t slot) { return keeps_float32(node, slot); });
    const auto is_narrowed = [&](std::size_t slot) { return narrowed_.contains(node.input(slot)); };
    if (std::ranges::none_of(node.outputs(), is_float32) && std::ranges::none_of(slots, is_narrowed)) return {};
    return slots;
  }

  /// The value in the other of the two types, for use by `user` or at the end of `graph`.
  Value* cast(Value& value, Graph& graph, Node* user) {
    Value*& made = casts_[{&value, value.constant ? top_ : &graph}];
    if (made != nullptr) return made;
    if (value.constant) return made = top_->add_constant(view::cast(*value.constant, DType::Float16), value.name);
    const DType to = narrowed_.contains(&value) ? DType::Float32 : DType::Float16;
    made = Builder(graph, user, nullptr).op("Cast", {&value}, {{"to", static_cast<std::int64_t>(to)}});
    made->producer()->version = opset_;
    made->type = Type::tensor(to, value.type.shape);
    if (!value.name.empty()) made->name = fmt::format("{}/{}", value.name, name_of(to));
    return made;
  }

  Graph* top_;
  int opset_;
  Precision precision_;
  std::unordered_set<const Node*> fragile_;
  const KeptNodes* kept_;
  std::unordered_set<Value*> narrowed_;
  std::map<std::pair<const Value*, const Graph*>, Value*> casts_;
};

}  // namespace

KeptNodes find_nodes(Graph& graph, const Strings& names) {
  KeptNodes found;
  for (const std::string& name : names) {
    Strings others;
    bool is_there = false;
    for_each_node(graph, [&](const Node& node) {
      const Origin& origin = *node.origin;
      others.push_back(origin.label());
      if (name.empty() || (origin.name != name && std::ranges::count(origin.outputs, name) == 0)) return;
      found.insert(node.origin);
      is_there = true;
    });
    if (!is_there) fail("the model has no node '{}'{}", printable(name), suggest_names(name, others));
  }
  return found;
}

void convert_to_float16(Model& model, int opset, const KeptNodes& kept) {
  Graph& graph = *model.graph;
  for_each_node(graph, hoist_constant);
  mark_weights(model);
  Converter converter(graph, opset, kept);
  converter.run(graph);
  converter.retype();
}

}  // namespace nnferry

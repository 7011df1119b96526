#include "nnferry/analysis/control_flow.h"

#include <algorithm>
#include <span>

#include "nnferry/analysis/flex_attention.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/draft.h"

namespace nnferry {
namespace {

using Visit = std::function<void(Graph&)>;
using Types = std::vector<Type>;

/// The type with only its static sizes kept: symbols from inside a loop mean nothing outside it.
Type with_new_symbols(Type type) {
  if (type.element) type.element = std::make_shared<const Type>(with_new_symbols(*type.element));
  if (!type.shape) return type;
  for (Dim& dim : *type.shape) {
    if (!dim.is_static()) dim = Dim::size();
  }
  return type;
}

void set_output(Node& node, std::size_t slot, Type type) {
  if (node.output(slot) != nullptr) node.output(slot)->type = std::move(type);
}

void check_arity(const Graph& body, std::size_t inputs, std::size_t outputs) {
  if (body.inputs.size() != inputs || body.outputs().size() < outputs ||
      std::ranges::count(body.outputs(), nullptr) > 0) {
    fail("its graph has {} inputs and {} outputs, but needs {} and {}", body.inputs.size(), body.outputs().size(),
         inputs, outputs);
  }
}

/// Whether `actual` keeps the rank that was assumed, and each size that was taken over from `initial`.
bool fits(const Type& actual, const Type& assumed, const Type& initial) {
  if (actual.kind != assumed.kind) return actual.kind == Type::Kind::Unknown || assumed.kind != Type::Kind::Tensor;
  if (!assumed.shape) return true;
  if (!actual.shape || !initial.shape || actual.rank() != assumed.rank()) return false;
  for (std::size_t axis = 0; axis < assumed.shape->size(); ++axis) {
    const Dim& dim = (*assumed.shape)[axis];
    if (dim == (*initial.shape)[axis] && dim != (*actual.shape)[axis]) return false;
  }
  return true;
}

struct Carried {
  std::span<Value* const> initial;
  std::size_t first_input;
  std::size_t first_output;
};

/// Visits the body until the types assumed for the carried values hold after an iteration. Returns those types.
Types settle(Node& node, const Carried& carried, const Visit& visit, Diagnostics& diagnostics, bool guess) {
  Types assumed;
  for (const Value* initial : carried.initial) {
    assumed.push_back(guess && initial->type.is_tensor() ? initial->type : initial->type.without_shape());
  }
  const std::size_t reports = diagnostics.size();
  for (int attempt = 0;; ++attempt) {
    Graph& body = node.subgraph("body");
    const bool may_fail = std::ranges::any_of(assumed, [](const Type& type) { return type.shape.has_value(); });
    const DraftGraph spare(may_fail ? clone(body) : nullptr);
    for (std::size_t i = 0; i < assumed.size(); ++i) body.inputs[carried.first_input + i]->type = assumed[i];
    visit(body);

    bool holds = true;
    for (std::size_t i = 0; i < assumed.size(); ++i) {
      const Type& result = body.outputs()[carried.first_output + i]->type;
      if (fits(result, assumed[i], carried.initial[i]->type)) continue;
      holds = false;
      assumed[i] = join(assumed[i], result);
    }
    if (holds || !may_fail) return assumed;
    if (attempt == 2) std::ranges::transform(assumed, assumed.begin(), &Type::without_shape);
    diagnostics.truncate(reports);
    node.attributes.set("body", spare.graph());
  }
}

/// The type of a carried value after the last iteration, of which there may be none.
Type final_type(const Type& initial, const Type& assumed, const Type& result) {
  if (!assumed.is_tensor()) return (result.kind == Type::Kind::Unknown ? assumed : result).without_shape();
  return join(initial, assumed);
}

Type stacked(const Type& element, std::int64_t axis, const Dim& count) {
  Type type = with_new_symbols(element);
  if (type.shape) type.shape->insert(type.shape->begin() + normalize_axis(axis, std::ssize(*type.shape) + 1), count);
  return type;
}

void infer_if(Node& node, const Visit& visit) {
  Graph& yes = node.subgraph("then_branch");
  Graph& no = node.subgraph("else_branch");
  for (Graph* branch : {&yes, &no}) {
    check_arity(*branch, 0, node.outputs().size());
    visit(*branch);
  }
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    set_output(node, slot, join(yes.outputs()[slot]->type, no.outputs()[slot]->type));
  }
}

void infer_loop(Node& node, const Visit& visit, Diagnostics& diagnostics, bool guess) {
  if (node.inputs().size() < 2) node.set_input(1, nullptr);
  const Carried carried{std::span(node.inputs()).subspan(2), 2, 1};
  const std::size_t count = carried.initial.size();
  Graph& first = node.subgraph("body");
  check_arity(first, count + 2, std::max(count, node.outputs().size()) + 1);
  // As in ONNX Runtime, the counter and the condition are scalars unless the body declares them as 1-D.
  for (const auto& [slot, dtype] : {std::pair(0, DType::Int64), std::pair(1, DType::Bool)}) {
    Type& type = first.inputs[slot]->type;
    type = Type::tensor(dtype, type.rank() == 1 ? Shape{1} : Shape{});
  }
  const Types assumed = settle(node, carried, visit, diagnostics, guess);
  const Values& results = node.subgraph("body").outputs();
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    const Type& result = results[slot + 1]->type;
    set_output(node, slot,
               slot < count ? final_type(carried.initial[slot]->type, assumed[slot], result)
                            : stacked(result, 0, Dim::size()));
  }
}

std::int64_t axis_at(const Node& node, std::string_view attribute, std::size_t index) {
  const std::optional<Ints> axes = node.attributes.get<Ints>(attribute);
  if (axes && index >= axes->size()) fail("attribute {} is too short", attribute);
  return axes ? (*axes)[index] : 0;
}

void infer_scan(Node& node, const Visit& visit, Diagnostics& diagnostics, bool guess) {
  const auto scanned = node.attributes.require<std::int64_t>("num_scan_inputs");
  if (scanned < 1 || scanned > std::ssize(node.inputs())) fail("num_scan_inputs is {}", scanned);
  const std::size_t count = node.inputs().size() - static_cast<std::size_t>(scanned);
  Graph& first = node.subgraph("body");
  check_arity(first, node.inputs().size(), std::max(count, node.outputs().size()));
  Dim length = Dim::size();
  for (std::size_t slot = count; slot < node.inputs().size(); ++slot) {
    Type& type = first.inputs[slot]->type = node.input(slot)->type;
    if (!type.shape) continue;
    const auto axis =
        type.shape->begin() + normalize_axis(axis_at(node, "scan_input_axes", slot - count), std::ssize(*type.shape));
    length = *axis;
    type.shape->erase(axis);
  }
  const Carried carried{std::span(node.inputs()).first(count), 0, 0};
  const Types assumed = settle(node, carried, visit, diagnostics, guess);
  const Values& results = node.subgraph("body").outputs();
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    const Type& result = results[slot]->type;
    set_output(node, slot,
               slot < count ? final_type(carried.initial[slot]->type, assumed[slot], result)
                            : stacked(result, axis_at(node, "scan_output_axes", slot - count), length));
  }
}

void infer_sequence_map(Node& node, const Visit& visit) {
  Graph& body = node.subgraph("body");
  check_arity(body, node.inputs().size(), node.outputs().size());
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    const Type& type = node.required_input(slot).type;
    body.inputs[slot]->type = type.kind == Type::Kind::Sequence ? with_new_symbols(*type.element) : type;
  }
  visit(body);
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    set_output(node, slot, Type::container(Type::Kind::Sequence, with_new_symbols(body.outputs()[slot]->type)));
  }
}

}  // namespace

bool infer_control_flow(Node& node, const Visit& visit, Diagnostics& diagnostics, bool guess) {
  if (node.is("If")) {
    infer_if(node, visit);
  } else if (node.is("Loop")) {
    infer_loop(node, visit, diagnostics, guess);
  } else if (node.is("Scan")) {
    infer_scan(node, visit, diagnostics, guess);
  } else if (node.is("SequenceMap")) {
    infer_sequence_map(node, visit);
  } else if (node.domain == "ai.onnx.preview" && node.op == "FlexAttention") {
    infer_flex_attention(node, visit);
  } else {
    return false;
  }
  return true;
}

}  // namespace nnferry

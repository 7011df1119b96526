// Nodes that change nothing, and neighbours of one kind.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/simplify/steps.h"

namespace nnferry::simplifying {
namespace {

using namespace idioms;

Value* drop_dropout(const Match& m, Builder& /*b*/) {
  const Value* trains = m.root().input(2);
  return trains == nullptr || constant_ints(trains) == Ints{0} ? m["x"] : nullptr;
}

/// An operator that broadcasts needs no Expand to the sizes that its other inputs have.
Value* drop_expansion(const Match& m, Builder& b) {
  Values inputs = m.root().inputs();
  for (Value*& input : inputs) {
    if (!is(input->producer(), "Expand") || input->uses().size() > 1) continue;
    Value* const expanded = std::exchange(input, input->producer()->input(0));
    Symbols symbols;
    std::optional<Shape> shape = Shape();
    for (const Value* each : inputs)
      shape = shape && each->type.shape ? std::optional(symbols.broadcast(*shape, *each->type.shape)) : std::nullopt;
    if (shape && shape == m.result()->type.shape) return b.op(m.root().op, inputs, {}, m.result()->type);
    input = expanded;
  }
  return nullptr;
}

std::optional<std::int64_t> axis_of(const Node& node) {
  const std::optional<std::int64_t> rank = node.input(0)->type.rank();
  return rank ? std::optional(normalize_axis(node.attributes.integer("axis", 0), *rank)) : std::nullopt;
}

Value* merge_concats(const Match& m, Builder& b) {
  const Node& concat = m.root();
  const std::optional<std::int64_t> axis = axis_of(concat);
  if (!axis) return nullptr;
  const Node* split = concat.input(0)->producer();
  if (is(split, "Split") && split->outputs() == concat.inputs() && axis_of(*split) == axis) return split->input(0);
  Values parts;
  for (Value* input : concat.inputs()) {
    const Node* inner = input->producer();
    if (is(inner, "Concat") && input->uses().size() == 1 && &inner->graph() == &concat.graph() &&
        axis_of(*inner) == axis) {
      parts.insert(parts.end(), inner->inputs().begin(), inner->inputs().end());
    } else {
      parts.push_back(input);
    }
  }
  return parts != concat.inputs() ? b.op("Concat", parts, concat.attributes, m.result()->type) : nullptr;
}

/// A Gather by one number that gets its axis back.
Value* gather_by_list(const Match& m, Builder& b) {
  const Node& gather = m.node("picked");
  const std::optional<Ints> axes = constant_ints(m["axes"]);
  const std::optional<Ints> index = constant_ints(m["index"]);
  const std::optional<std::int64_t> axis = axis_of(gather);
  if (!axes || !index || !axis || axes->size() != 1 || m["index"]->type.rank() != 0 ||
      normalize_axis(axes->front(), *m["x"]->type.rank()) != axis)
    return nullptr;
  return b.op("Gather", {m["x"], b.ints(*index)}, gather.attributes);
}

/// The one axis of which a Slice takes a part, and that part, if its sizes are known and it skips no element.
std::optional<std::pair<std::int64_t, SliceRange>> cut_of(const Node& node) {
  const std::optional<Ints> axes = node.is("Slice") ? slice_axes(node) : std::nullopt;
  if (!axes || axes->size() != 1 || !node.input(0)->type.shape) return std::nullopt;
  const Shape& shape = *node.input(0)->type.shape;
  if (axes->front() < -std::ssize(shape) || axes->front() >= std::ssize(shape)) return std::nullopt;
  const std::int64_t axis = normalize_axis(axes->front(), std::ssize(shape));
  Ints dims;
  for (const Dim& size : shape) dims.push_back(size.value().value_or(0));
  const auto ranges = slice_ranges(node, dims);
  if (!ranges || (*ranges)[axis].step != 1 || (*ranges)[axis].count == 0) return std::nullopt;
  return std::pair(axis, (*ranges)[axis]);
}

/// `first` must come before the other slices of its input. Returns the Split, or null.
Node* join_slices(Node& first) {
  const auto cut = cut_of(first);
  if (!cut) return nullptr;
  Value* x = first.input(0);
  std::vector<std::pair<SliceRange, Node*>> parts;
  for (const Use& use : x->uses()) {
    const auto other = use.slot == 0 && &use.node->graph() == &first.graph() ? cut_of(*use.node) : std::nullopt;
    if (other && other->first == cut->first) parts.emplace_back(other->second, use.node);
  }
  std::ranges::sort(parts, {}, [](const auto& part) { return part.first.first; });
  Ints sizes;
  std::vector<Type> types;
  std::int64_t taken = 0;
  for (const auto& [range, slice] : parts) {
    if (range.first != taken) return nullptr;
    taken += sizes.emplace_back(range.count);
    types.push_back(slice->output()->type);
  }
  if (parts.size() < 2 || (*x->type.shape)[cut->first] != taken) return nullptr;
  Builder b(first);
  const Values results = b.opaque("Split", {x, b.ints(sizes)}, {{"axis", cut->first}}, types);
  for (std::size_t i = 0; i < parts.size(); ++i) replace_node(*parts[i].second, {results[i]});
  return results[0]->producer();
}

}  // namespace

void add_trimming_rules(Rules& rules) {
  rules.add(op("Dropout", {"x"}), drop_dropout);
  for (const std::string_view name : {"Add", "Sub", "Mul", "Div", "And", "Or", "Where", "Equal", "Less", "Greater"})
    rules.add(op(name, {}), drop_expansion);
  rules.add(op("Concat", {}), merge_concats);
  rules.add(op("Unsqueeze", {op("Gather", {"x", "index"}).as("picked"), "axes"}), gather_by_list);
  rules.add(op("Relu", {shared("Relu", {}).as("x")}), [](const Match& m, Builder& /*b*/) { return m["x"]; });
  const auto bound_once = [](const Match& m, Builder& b) {
    return m.number("low") >= 0 ? b.op("Clip", {m["x"], m["low"], m.root().input(2)}) : nullptr;
  };
  rules.add(op("Clip", {op("Relu", {"x"}), scalar("low")}), bound_once);
}

void drop_zero_states(Node& node) {
  if (!is_any(&node, {"RNN", "GRU", "LSTM"})) return;
  for (const std::size_t slot : {5, 6}) {
    if (node.input(slot) != nullptr && uniform_value(*node.input(slot), true) == 0) node.set_input(slot, nullptr);
  }
  opset::drop_omitted_operands(node);
}

void split_at_once(Graph& graph) {
  std::unordered_set<const Value*> tried;
  for (Node* node = graph.first(); node != nullptr; node = node->next()) {
    if (!cut_of(*node) || !tried.insert(node->input(0)).second) continue;
    if (Node* split = join_slices(*node)) node = split;
  }
}

}  // namespace nnferry::simplifying

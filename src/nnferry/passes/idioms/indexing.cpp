// Chains of Slice and Gather become one subscript, and what only spells out an index, a roll or a stack becomes that.

#include <algorithm>
#include <limits>
#include <map>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

constexpr std::string_view kIndex = "nnferry::Index";
constexpr std::string_view kRoll = "nnferry::Roll";

/// Sizes are left to the host, and quantized integers to the operators that carry their gradients.
bool is_plain_data(const Value& x) {
  const DType dtype = x.type.dtype;
  return x.type.shape && !x.constant && !x.elements &&
         (is_trainable(dtype) || dtype == DType::Bool || dtype == DType::Int64);
}

/// `start:end:step`, or just `start` if the step is 0.
struct Part {
  std::int64_t start;
  std::int64_t end;
  std::int64_t step;
};

/// By axis, from the front.
using Subscript = std::map<std::int64_t, Part>;

std::optional<Subscript> subscript_of(const Node& node) {
  if (!node.input(0)->type.shape) return std::nullopt;
  const Shape& shape = *node.input(0)->type.shape;
  std::optional<Ints> axes;
  std::optional<Ints> starts;
  std::optional<Ints> ends;
  std::optional<Ints> steps;
  if (node.is("Slice")) {
    axes = slice_axes(node);
    starts = constant_ints(node.input(1));
    ends = constant_ints(node.input(2));
    steps = node.input(4) != nullptr || !axes ? constant_ints(node.input(4)) : Ints(axes->size(), 1);
    if (steps && std::ranges::any_of(*steps, [](std::int64_t step) { return step < 1; })) return std::nullopt;
  } else if (node.is("Gather") && node.input(1)->type.rank() == 0) {
    axes = Ints{node.attributes.integer("axis", 0)};
    starts = constant_ints(node.input(1));
    ends = steps = Ints{0};
  } else if (is(&node, kIndex)) {
    axes = node.attributes.get<Ints>("axes");
    starts = node.attributes.get<Ints>("starts");
    ends = node.attributes.get<Ints>("ends");
    steps = node.attributes.get<Ints>("steps");
  }
  const auto fits = [&](const std::optional<Ints>& list) { return list && list->size() == axes->size(); };
  if (!axes || !fits(starts) || !fits(ends) || !fits(steps)) return std::nullopt;
  Subscript parts;
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i], std::ssize(shape));
    const Part part{(*starts)[i], (*ends)[i] >= shape[axis].value().value_or(kEnd) ? kEnd : (*ends)[i], (*steps)[i]};
    const bool is_whole = part.start == 0 && part.end == kEnd && part.step == 1;
    if (!is_whole && !parts.try_emplace(axis, part).second) return std::nullopt;
  }
  return parts;
}

Value* indexed(Value* x, const Subscript& parts, const Type& type, Builder& b) {
  Ints axes;
  Ints starts;
  Ints ends;
  Ints steps;
  for (const auto& [axis, part] : parts) {
    axes.push_back(axis);
    starts.push_back(part.start);
    ends.push_back(part.end);
    steps.push_back(part.step);
  }
  if (parts.empty()) return x;
  if (std::ranges::count(steps, 0) == 0)
    return b.op("Slice", {x, b.ints(starts), b.ints(ends), b.ints(axes), b.ints(steps)}, {}, type);
  return b.op(kIndex, {x}, {{"axes", axes}, {"starts", starts}, {"ends", ends}, {"steps", steps}}, type);
}

/// The axis of the input that an axis of the result is.
std::int64_t source_axis(const Subscript& parts, std::int64_t axis) {
  for (const auto& [each, part] : parts) axis += each <= axis && part.step == 0 ? 1 : 0;
  return axis;
}

/// `[first][second]` as one slice of an axis of this size.
std::optional<Part> within(const Part& first, const Part& second, const Dim& size) {
  if (second.step == 0 || first.step >= limits::kAxis || second.step >= limits::kAxis) return std::nullopt;
  if (!size.is_static() && std::min({first.start, first.end, second.start, second.end}) < 0) return std::nullopt;
  const SliceRange a = SliceRange::clamp(first.start, first.end, first.step, size.value().value_or(limits::kAxis));
  const SliceRange b = SliceRange::clamp(second.start, second.end, second.step, a.count);
  const std::int64_t start = a.first + (b.first * a.step);
  const std::int64_t step = a.step * b.step;
  return Part{start, b.count == 0 ? start : start + ((b.count - 1) * step) + 1, step};
}

Value* merge_subscripts(const Match& m, Builder& b) {
  if (!is_plain_data(*m["x"]) || m.crosses_modules("inner")) return nullptr;
  const std::optional<Subscript> inner = subscript_of(m.node("inner"));
  const std::optional<Subscript> outer = subscript_of(m.root());
  const auto slices = [](const Use& use) { return use.node->is("Slice"); };
  if (!inner || !outer || (m.opset() && !std::ranges::all_of(m["inner"]->uses(), slices))) return nullptr;
  Subscript parts = *inner;
  for (const auto& [axis, part] : *outer) {
    const auto [entry, is_new] = parts.try_emplace(source_axis(*inner, axis), part);
    if (is_new) continue;
    const std::optional<Part> both = within(entry->second, part, (*m["x"]->type.shape)[entry->first]);
    if (!both || !m.opset()) return nullptr;
    entry->second = *both;
  }
  return indexed(m["x"], parts, m.result()->type, b);
}

/// TensorFlow writes an index as a slice of length 1, and squeezes that.
Value* squeeze_into_subscript(const Match& m, Builder& b) {
  const std::optional<Subscript> inner = is_plain_data(*m["x"]) ? subscript_of(m.node("inner")) : std::nullopt;
  const std::optional<Ints> axes = constant_ints(m["axes"]);
  if (!inner || !axes || axes->empty() || !m["inner"]->type.shape) return nullptr;
  Subscript parts = *inner;
  for (const std::int64_t each : *axes) {
    const std::int64_t axis = source_axis(*inner, normalize_axis(each, *m["inner"]->type.rank()));
    const Part part = inner->contains(axis) ? inner->at(axis) : Part{0, 0, 0};
    // A start before the front is clamped, where an index would fail.
    if (part.start < -1 && !(*m["x"]->type.shape)[axis].at_least(-std::max(part.start, -kEnd))) return nullptr;
    parts[axis] = {part.start, 0, 0};
  }
  return indexed(m["x"], parts, m.result()->type, b);
}

Value* drop_whole_slice(const Match& m, Builder& /*b*/) {
  const std::optional<Subscript> parts = subscript_of(m.root());
  return parts && parts->empty() ? m["x"] : nullptr;
}

/// Neighbouring slices of one tensor, which cover it: in order they are that tensor, and from the middle on a roll.
Value* rejoin_slices(const Match& m, Builder& b) {
  const Node& concat = m.root();
  Value* x = m["x"];
  if (!is_plain_data(*x)) return nullptr;
  const std::int64_t axis = normalize_axis(concat.attributes.integer("axis", 0), *x->type.rank());
  const std::int64_t size = (*x->type.shape)[axis].value().value_or(0);
  std::int64_t first = 0;
  std::int64_t taken = 0;
  for (const Value* input : concat.inputs()) {
    const Node* slice = input->producer();
    const std::optional<Subscript> parts =
        is(slice, "Slice") && slice->input(0) == x ? subscript_of(*slice) : std::nullopt;
    if (size == 0 || !parts || parts->size() != 1 || !parts->contains(axis) || parts->at(axis).step != 1)
      return nullptr;
    const SliceRange range = SliceRange::clamp(parts->at(axis).start, parts->at(axis).end, 1, size);
    if (taken == 0) first = range.first;
    if (range.count == 0 || range.first != (first + taken) % size) return nullptr;
    taken += range.count;
  }
  if (taken != size) return nullptr;
  if (first == 0) return x;
  return b.op(kRoll, {x}, {{"shifts", Ints{2 * first <= size ? -first : size - first}}, {"axes", Ints{axis}}}, x->type);
}

Value* merge_rolls(const Match& m, Builder& b) {
  Attributes attributes;
  for (const std::string_view name : {"shifts", "axes"}) {
    Ints all = m.node("inner").attributes.require<Ints>(name);
    std::ranges::copy(m.root().attributes.require<Ints>(name), std::back_inserter(all));
    if (std::ssize(all) > m["x"]->type.rank()) return nullptr;
    attributes.set(name, all);
  }
  return b.op(kRoll, {m["x"]}, attributes, m["x"]->type);
}

Value* stack(const Match& m, Builder& b) {
  const Node& concat = m.root();
  if (!is_plain_data(*m.result())) return nullptr;
  const std::int64_t rank = *m.result()->type.rank();
  const std::int64_t axis = normalize_axis(concat.attributes.integer("axis", 0), rank);
  Values items;
  for (const Value* input : concat.inputs()) {
    const Node* node = input->producer();
    const std::optional<Ints> axes = is(node, "Unsqueeze") ? constant_ints(node->input(1)) : std::nullopt;
    if (!axes || axes->size() != 1 || normalize_axis(axes->front(), rank) != axis) return nullptr;
    if (rank == 1) return nullptr;  // Numbers, which may be on the host.
    items.push_back(node->input(0));
  }
  return b.op("nnferry::Stack", items, {{"axis", concat.attributes.integer("axis", 0)}}, m.result()->type);
}

/// `x[:rows, :columns]`, with axes of size 1 where the result has them. `places` are those of rows and columns in it.
Value* corner_of(Value* x, const std::vector<Positions>& places, const Type& type, Builder& b, const Values& ranges) {
  const Shape& shape = *type.shape;
  Ints added = iota(std::ssize(shape));
  for (std::size_t i = 0; i < places.size(); ++i) {
    const std::int64_t axis = std::ssize(shape) + places[i].axis;
    if (axis < 0 || places[i].offset != 0 || shape[axis] != places[i].count) return nullptr;
    if (i > 0 && places[i].axis <= places[i - 1].axis) return nullptr;
    std::erase(added, axis);
  }
  if (std::ranges::any_of(added, [&](std::int64_t axis) { return shape[axis] != 1; })) return nullptr;
  Shape sizes = *x->type.shape;
  Values ends;
  Ints axes;
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (sizes[i] == places[i].count) continue;
    // An index beyond the end would fail, so the slice has just this size.
    sizes[i] = places[i].count;
    axes.push_back(static_cast<std::int64_t>(i));
    ends.push_back(sizes[i].is_static() ? b.ints({*sizes[i].value()}) : b.unsqueeze(ranges[i], {0}));
  }
  if (!axes.empty()) {
    Value* end = b.concat(ends);
    x = b.op("Slice", {x, b.ints(Ints(axes.size(), 0)), end, b.ints(axes)}, {}, Type::tensor(type.dtype, sizes));
  }
  return added.empty() ? x : b.op("Unsqueeze", {x, b.ints(added)}, {}, type);
}

/// Indexing a tensor by `arange` along each of its axes, as Hugging Face's models do with their padding mask.
Value* index_by_positions(Value* x, const Values& indices, std::int64_t shift, const Type& type, Builder& b) {
  if (!is_plain_data(*x) || !type.shape || x->type.rank() != std::ssize(indices)) return nullptr;
  std::vector<Positions> places;
  Values limits;
  for (Value* index : indices) {
    std::optional<Positions> place = positions_of(*index);
    if (!place) return nullptr;
    place->axis += shift;
    places.push_back(*place);
    while (index->producer() != nullptr && !index->producer()->is("Range")) index = index->producer()->input(0);
    Value* limit = index->producer() != nullptr ? index->producer()->input(1) : nullptr;
    const bool is_count = limit != nullptr && limit->type.rank() == 0 && limit->type.dtype == DType::Int64 &&
                          elements_of(limit) == Shape{place->count};
    if (!is_count && !place->count.is_static()) return nullptr;
    limits.push_back(limit);
  }
  return corner_of(x, places, type, b, limits);
}

Value* gather_by_positions(const Match& m, Builder& b) {
  const Node& list = m.node("list");
  if (m.root().attributes.integer("batch_dims", 0) != 0 || !list.output()->type.shape) return nullptr;
  const std::int64_t rank = *list.output()->type.rank();
  if (normalize_axis(list.attributes.integer("axis", 0), rank) != rank - 1) return nullptr;
  if (list.output()->type.shape->back() != std::ssize(list.inputs())) return nullptr;
  return index_by_positions(m["x"], list.inputs(), list.is("Concat") ? 1 : 0, m.result()->type, b);
}

/// The TorchScript exporter indexes the flattened tensor by `row * width + column`.
Value* gather_flat_by_positions(const Match& m, Builder& b) {
  const std::optional<Shape>& shape = m["x"]->type.shape;
  const std::optional<Shape>& flat = m["flat"]->type.shape;
  const std::optional<Positions> columns = positions_of(*m["column"]);
  if (!shape || !flat || shape->size() != 2 || flat->empty() || flat->front() != nnferry::product(*shape))
    return nullptr;
  if (m.root().attributes.integer("axis", 0) != 0 || elements_of(m["width"]) != Shape{shape->back()}) return nullptr;
  if (!columns || columns->count != shape->back()) return nullptr;
  return index_by_positions(m["x"], {m["row"], m["column"]}, 1 - std::ssize(*flat), m.result()->type, b);
}

}  // namespace

void add_indexing_rules(Rules& rules) {
  const Pattern inner = either({shared("Slice", {"x"}), shared("Gather", {"x"}), shared(kIndex, {"x"})}).as("inner");
  rules.add(op("Slice", {"x"}), drop_whole_slice);
  rules.add(either({op("Slice", {inner}), op("Gather", {inner})}), merge_subscripts);
  rules.add(op("Squeeze", {inner, "axes"}), squeeze_into_subscript, Serves::Torch);

  rules.add(op("Concat", {shared("Slice", {"x"})}), rejoin_slices);
  rules.add(op(kRoll, {op(kRoll, {"x"}).as("inner")}), merge_rolls);
  rules.add(op("Concat", {shared("Unsqueeze", {"x"})}), stack);

  rules.add(op("GatherND", {"x", either({shared("Concat", {}), shared("nnferry::Stack", {})}).as("list")}),
            gather_by_positions);
  const Pattern flat = either({shared("Flatten", {"x"}), shared("Reshape", {"x"})}).as("flat");
  rules.add(op("Gather", {flat, shared("Add", {shared("Mul", {"row", "width"}), "column"})}), gather_flat_by_positions);
}

}  // namespace nnferry::idioms

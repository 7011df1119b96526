// Operators that move elements without choosing among them.

#include <algorithm>
#include <numeric>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

std::int64_t length_of(const Value* list) {
  const std::optional<std::int64_t> length = fixed_size(list, 0);
  if (!length) fail("the rank of its result is not known before the model runs");
  return *length;
}

/// The legacy form keeps two axes, as ONNX does.
Value* flatten_to_matrix(Op& op, Builder& b) {
  return b.op("Flatten", {op.input("x")}, {{"axis", op.integer("axis", 1)}});
}

/// Each axis counts those that were inserted before it.
Value* unsqueeze(Op& op, Builder& b) {
  Value* x = op.input("x");
  Ints added;
  for (const std::int64_t given : op.ints("axis")) {
    const std::int64_t axis = normalize_axis(given, rank_of(x) + std::ssize(added) + 1);
    for (std::int64_t& earlier : added) earlier += earlier >= axis ? 1 : 0;
    added.push_back(axis);
  }
  std::ranges::sort(added);
  return b.unsqueeze(x, added);
}

/// The sequences of each of `count` parts in turn, if all have one level of them.
Lod stacked_lod(Op& op, std::size_t count) {
  Terms lengths;
  while (lengths.size() < count && op.lod("x", lengths.size()).size() == 1)
    lengths.push_back(op.sequences("x", lengths.size()).lengths());
  return count > 0 && lengths.size() == count ? Lod{Sequences::of_lengths(nnferry::concat(lengths, 0))} : Lod();
}

/// Paddle passes over an empty part, whatever its other sizes are.
Value* concat(Op& op, Builder& b) {
  Values parts = op.inputs("x");
  if (parts.size() == 1 && parts[0]->type.kind == Type::Kind::Sequence)
    return array_joined(b, parts[0], op.integer("axis", 0), false);
  const auto is_empty = [](const Value* part) { return part->type.shape && product(*part->type.shape) == 0; };
  if (!std::ranges::all_of(parts, is_empty)) std::erase_if(parts, is_empty);
  if (op.integer("axis", 0) == 0) op.set_lod("out", stacked_lod(op, op.inputs("x").size()));
  return b.concat(promote(b, parts), op.integer("axis", 0));
}

Value* stack(Op& op, Builder& b) {
  Values parts = promote(b, op.inputs("x"));
  // Lists of sizes mix 0-D tensors with those of one element.
  const auto is_scalar = [](const Value* part) { return part->type.rank() == 0; };
  if (std::ranges::any_of(parts, is_scalar))
    std::ranges::transform(parts, parts.begin(), [&](Value* part) { return b.as_scalar(part); });
  return b.stack(parts, op.integer("axis", 0));
}

Values split(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t axis = op.axis("axis", x, 0);
  Value* sections = op.int_list("sections");
  const std::size_t count = op.count("out");
  if (op.integer("num", 0) > 0 || fixed_size(sections, 0) == 0)
    return b.ops("Split", {x}, {{"axis", axis}, {"num_outputs", static_cast<std::int64_t>(count)}}, count);
  if (length_of(sections) != static_cast<std::int64_t>(count))
    fail("it has {} sections for {} results", length_of(sections), count);
  if (!is_never_negative(sections)) {
    Value* rest = b.add(b.size(x, axis), -1);
    for (std::int64_t i = 0; i < length_of(sections); ++i) rest = b.sub(rest, element_of(b, sections, i));
    sections = b.where(b.op("Less", {sections, b.integer(0)}), rest, sections);
  }
  return b.ops("Split", {x, sections}, {{"axis", axis}}, count);
}

Values unstack(Op& op, Builder& b) {
  op.ignore({"num"});
  Value* x = op.input("x");
  const std::int64_t axis = op.axis("axis", x, 0);
  Values parts;
  const std::size_t count = op.count("out");
  while (parts.size() < count) parts.push_back(b.gather(x, b.integer(std::ssize(parts)), axis));
  return parts;
}

/// A size of -1 keeps the operand's, as a 1 does in ONNX.
Value* expand_to(Builder& b, Value* x, Value* sizes) {
  return b.op("Expand", {x, is_never_negative(sizes) ? sizes : b.op("Abs", {sizes})});
}

Value* expand_as(Op& op, Builder& b) {
  Value* sizes = op.int_list("target_shape");
  Value* y = op.optional_input("y");
  return expand_to(b, op.input("x"), y != nullptr ? b.shape(y) : sizes);
}

Value* tile(Op& op, Builder& b) {
  Value* repeats = op.int_list("repeat_times");
  Value* x = with_rank(b, op.input("x"), length_of(repeats));
  if (const std::int64_t missing = rank_of(x) - length_of(repeats); missing > 0)
    repeats = b.concat({b.ints(Ints(missing, 1)), repeats});
  return rank_of(x) == 0 ? x : b.op("Tile", {x, repeats});
}

Values meshgrid(Op& op, Builder& b) {
  Values grids = op.inputs("inputs");
  Values sizes;
  for (Value*& grid : grids) sizes.push_back(b.shape(grid = b.flatten(grid)));
  for (std::int64_t after = std::ssize(grids); Value*& grid : grids)
    grid = b.op("Expand", {b.with_trailing_axes(grid, --after), b.concat(sizes)});
  return grids;
}

Value* flip(Op& op, Builder& b) {
  const Ints axes = op.ints("axis");
  if (axes.empty()) return op.input("x");
  const auto each = [&](std::int64_t number) { return b.ints(Ints(axes.size(), number)); };
  return b.op("Slice", {op.input("x"), each(-1), each(-kEnd), b.ints(axes), each(-1)});
}

Value* roll(Op& op, Builder& b) {
  Value* x = op.input("x");
  const Ints axes = op.ints("axis");
  Value* shifts = op.int_list("shifts");
  Value* y = axes.empty() ? b.flatten(x) : x;
  for (std::int64_t i = 0; const std::int64_t axis : axes.empty() ? Ints{0} : axes) {
    Value* cut = b.op("Mod", {b.op("Neg", {element_of(b, shifts, i++)}), b.op("Max", {b.size(y, axis), b.integer(1)})});
    Value* rolled = b.concat({b.slice(y, axis, cut, b.integer(kEnd)), b.slice(y, axis, b.integer(0), cut)}, axis);
    rolled->type = y->type;
    y = rolled;
  }
  return axes.empty() ? b.reshape_exactly(y, b.shape(x)) : y;
}

Value* repeat_interleave(Op& op, Builder& b) {
  op.ignore({"output_size"});
  Value* x = op.input("x");
  const std::int64_t axis = op.axis("axis", x, 0);
  Value* counts = op.int_list("repeats");
  if (is_single(counts)) {
    Value* count = b.as_scalar(counts);
    return b.gather(x, b.div(b.range(b.mul(b.size(x, axis), count)), count), axis);
  }
  // A position comes from the first element whose run has not ended there.
  Value* ends = b.op("CumSum", {counts, b.integer(0)});
  Value* is_past = b.op("LessOrEqual", {ends, b.unsqueeze(b.range(b.reduce("ReduceSum", counts, {0})), {1})});
  return b.gather(x, b.reduce("ReduceSum", b.cast(is_past, DType::Int64), {1}), axis);
}

Values partial_columns(Op& op, Builder& b) {
  const std::int64_t start = op.integer("start_index", 0);
  const std::int64_t length = op.integer("length", -1);
  Values parts = promote(b, op.inputs("x"));
  for (Value*& part : parts) part = b.slice(b.slice(part, 1, start, kEnd), 1, 0, length < 0 ? kEnd : length);
  return parts;
}

Value* partial_sum(Op& op, Builder& b) {
  const Values parts = partial_columns(op, b);
  return std::accumulate(parts.begin() + 1, parts.end(), parts.front(),
                         [&](Value* sum, Value* part) { return b.add(sum, part); });
}

Value* transpose(Op& op, Builder& b) {
  op.ignore({"data_format"});
  Ints order = op.ints("perm");
  for (std::int64_t& axis : order) axis = normalize_axis(axis, std::ssize(order));
  Value* parts = op.complex_input("x");
  if (parts != nullptr) order.push_back(std::ssize(order));
  return b.transpose(parts != nullptr ? parts : op.input("x"), order);
}

}  // namespace

void add_shaping_ops(Converters& r) {
  const auto reshape = [](Op& op, Builder& b) { return b.reshape(op.input("x"), op.int_list("shape")); };
  r.add("reshape: x shape -> out | reshape2: X ShapeTensor/Shape/@shape -> Out | =: X ShapeTensor/Shape/@shape -> Out",
        reshape);
  r.add("flatten: x -> out | flatten_contiguous_range", [](Op& op, Builder& b) {
    return b.flatten(op.input("x"), op.integer("start_axis", 1), op.integer("stop_axis", 1));
  });
  r.add_legacy("flatten2: x -> out | =", flatten_to_matrix);
  r.add("unsqueeze: x axis -> out | unsqueeze2: X AxesTensorList/AxesTensor/@axes -> Out", unsqueeze);
  r.add("transpose: x -> out | transpose2 {perm=axis} | = {perm=axis}", transpose);
  r.add("concat: x* axis -> out | =: X AxisTensor/@axis -> Out", concat);
  r.add("stack: x* -> out | =: X -> Y", stack);
  r.add("split: x sections axis -> out* | =: X SectionsTensorList/@sections AxisTensor/@axis -> Out", split);
  r.add("split_with_num: x axis -> out*", split);
  r.add("unbind: x -> out* | =", unstack);
  r.add("unstack: x -> out* | =: X -> Y", unstack);
  r.add("expand: x shape -> out | expand_v2: X Shape/expand_shapes_tensor/@shape -> Out",
        [](Op& op, Builder& b) { return expand_to(b, op.input("x"), op.int_list("shape")); });
  r.add("expand_as: x y? -> out | expand_as_v2: X Y/target_tensor -> Out", expand_as);
  r.add(
      "tile: x repeat_times -> out | =: X RepeatTimes/repeat_times_tensor/@repeat_times -> Out | expand: X "
      "ExpandTimes/expand_times_tensor/@expand_times -> Out",
      tile);
  r.add("broadcast_tensors: x* -> out* | =", [](Op& op, Builder& b) { return broadcast_all(b, op.inputs("x")); });
  r.add("meshgrid: inputs* -> out* | =", meshgrid);
  r.add("flip: x -> out | =", flip);
  r.add("reverse: x axis -> out | =: X @axis -> Out", flip);
  r.add("roll: x shifts -> out | =: X ShiftsTensor/@shifts -> Out", roll);
  r.add("repeat_interleave: x -> out", repeat_interleave);
  r.add(
      "repeat_interleave_with_tensor_index: x repeats -> out | repeat_interleave: X RepeatsTensor/@Repeats -> Out "
      "{axis=dim}",
      repeat_interleave);
  r.add("partial_concat: x* -> out | =", [](Op& op, Builder& b) { return b.concat(partial_columns(op, b), 1); });
  r.add("partial_sum: x* -> out | =", partial_sum);
}

}  // namespace nnferry::paddle

// Operators that pick elements, and set_value, which writes what a slice would pick.

#include <algorithm>
#include <limits>
#include <ranges>
#include <span>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// What a slice takes of one axis, in ONNX's terms. The bounds are 0-D.
struct Cut {
  std::int64_t axis;
  Value* start;
  Value* end;
  Value* step;
  bool is_dropped;  ///< It takes the one element at `start`, and the result lacks the axis.
};

Value* choose(Builder& b, Value* condition, Value* yes, Value* no) {
  if (!condition->constant) return b.where(condition, yes, no);
  return constant_ints(condition) == Ints{0} ? no : yes;
}

/// The cuts, from the last axis to the first.
std::vector<Cut> cuts_of(Op& op, Builder& b, Value* x, std::string_view steps_name, std::string_view dropped_name) {
  const Ints dropped = front_axes(op.ints(dropped_name), x);
  Value* starts = op.int_list("starts");
  Value* ends = op.int_list("ends");
  Value* steps = op.int_list(steps_name);
  std::vector<Cut> cuts;
  for (const std::int64_t axis : front_axes(op.ints("axes"), x)) {
    const std::int64_t i = std::ssize(cuts);
    Value* step = fixed_size(steps, 0) == 0 ? b.integer(1) : element_of(b, steps, i);
    Value* end = element_of(b, ends, i);
    if (op.is_legacy() && !is_never_negative(step)) {
      // Going backwards, Paddle 2 takes an end of -1 for "past the first element". Its slices get there no other way.
      Value* other = op.type() == "set_value" ? end : b.op("Max", {end, b.op("Neg", {b.size(x, axis)})});
      end = choose(b, b.op("Less", {step, b.integer(0)}),
                   choose(b, b.op("Equal", {end, b.integer(-1)}), b.integer(-kEnd), other), end);
    }
    Value* start = element_of(b, starts, i);
    if (!op.is_legacy() && !is_never_negative(step) && !is_never_negative(start) && constant_ints(start) != Ints{-1}) {
      // Going backwards from before the first element takes nothing, where ONNX would take that element.
      Value* is_outside = b.op("Less", {start, b.op("Neg", {b.size(x, axis)})});
      end = choose(b, b.op("And", {b.op("Less", {step, b.integer(0)}), is_outside}), b.integer(0), end);
    }
    // Python's None arrives as the largest int32.
    if (constant_ints(end).value_or(Ints{0}).front() >= std::numeric_limits<std::int32_t>::max() &&
        is_never_negative(step))
      end = b.integer(kEnd);
    cuts.push_back({axis, start, end, step, std::ranges::count(dropped, axis) > 0});
  }
  std::ranges::sort(cuts, std::greater(), &Cut::axis);
  return cuts;
}

Value* take(Builder& b, Value* x, const std::vector<Cut>& cuts) {
  Values starts;
  Values ends;
  Values steps;
  Ints axes;
  for (const Cut& cut : cuts | std::views::reverse) {
    const bool is_whole = constant_ints(cut.start) == Ints{0} && constant_ints(cut.step) == Ints{1} &&
                          constant_ints(cut.end).value_or(Ints{-1}).front() >= fixed_size(x, cut.axis).value_or(kEnd);
    if (cut.is_dropped || is_whole) continue;
    starts.push_back(cut.start);
    ends.push_back(cut.end);
    steps.push_back(cut.step);
    axes.push_back(cut.axis);
  }
  Value* step_list = b.int_list(steps);
  if (!axes.empty())
    x = b.op("Slice", {x, b.int_list(starts), b.int_list(ends), b.ints(axes),
                       constant_ints(step_list) == Ints(axes.size(), 1) ? nullptr : step_list});
  for (const Cut& cut : cuts) x = cut.is_dropped ? b.gather(x, cut.start, cut.axis) : x;
  return x;
}

Value* slice(Op& op, Builder& b) {
  op.ignore({"infer_flags"});
  Value* x = op.input("input");
  if (x->type.kind != Type::Kind::Sequence) return take(b, x, cuts_of(op, b, x, "strides", "decrease_axis"));
  op.ignore({"axes", "ends", "decrease_axis"});
  if (op.declared("out").is_tensor()) return array_element(b, x, b.as_scalar(op.int_list("starts")));
  return array_part(b, x, op.integer("starts"), op.integer("ends"));
}

/// `value` with the axes of `x`. It broadcasts against the slice as Python shows it, without the dropped axes and with
/// new ones.
Value* lined_up(Builder& b, Value* value, const Value* x, const Ints& dropped, const Ints& added) {
  Ints new_axes;
  std::int64_t shown = 0;
  auto next = added.begin();
  for (std::int64_t axis = 0; axis <= rank_of(x); ++axis) {
    for (; next != added.end() && (*next <= axis || axis == rank_of(x)); ++next) new_axes.push_back(shown++);
    shown += axis < rank_of(x) && std::ranges::count(dropped, axis) == 0 ? 1 : 0;
  }
  if (is_single(value)) return b.as_scalar(value);
  value = with_rank(b, b.squeeze(value, iota(rank_of(value) - shown)), shown);
  return b.unsqueeze(b.squeeze(value, new_axes), dropped);
}

/// Writes axis by axis: the part that the first cut takes gets the others, and is then put back.
Value* write(Builder& b, Value* x, Value* value, std::span<const Cut> cuts) {
  if (cuts.empty()) return b.op("Expand", {value, b.shape(x)});
  const Cut& cut = cuts.front();
  const Cut along{0, cut.start, cut.end, cut.step, false};
  Value* positions = cut.is_dropped ? b.int_list({cut.start}) : take(b, b.range(b.size(x, cut.axis)), {along});
  Value* sizes = b.concat({b.shape(x, 0, cut.axis), b.shape(positions), b.shape(x, cut.axis + 1)});
  Value* part = cuts.size() == 1 ? b.op("Expand", {value, sizes})
                                 : write(b, b.gather(x, positions, cut.axis), value, cuts.subspan(1));
  Value* indices = b.op("Expand", {b.with_trailing_axes(positions, rank_of(x) - cut.axis - 1), sizes});
  return b.op("ScatterElements", {x, indices, part}, {{"axis", cut.axis}});
}

Value* set_value(Op& op, Builder& b) {
  op.ignore({"dtype"});
  Value* x = op.input("x");
  const Ints dims = op.ints("shape");
  Value* value = op.optional_input("tensor");
  const Tensor listed = listed_values(op, dtype_of(x), value != nullptr ? Ints{0} : dims);
  value = value != nullptr ? b.cast(value, dtype_of(x)) : b.constant(listed);
  const std::vector<Cut> cuts = cuts_of(op, b, x, "steps", "decrease_axes");
  if (std::ranges::adjacent_find(cuts, {}, &Cut::axis) != cuts.end()) fail("it cuts an axis twice");
  return write(b, x, lined_up(b, value, x, front_axes(op.ints("decrease_axes"), x), op.ints("none_axes")), cuts);
}

Value* crop(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* like = op.optional_input("Y");
  Value* sizes = op.int_list("shape");
  if (like != nullptr) sizes = b.shape(like);
  Value* starts = op.int_list("offsets");
  if (fixed_size(starts, 0) == 0) starts = b.ints(Ints(rank_of(x), 0));
  return b.op("Slice",
              {x, starts, b.where(b.op("Less", {sizes, b.integer(0)}), b.integer(kEnd), b.add(starts, sizes))});
}

/// Indices of shape [n, 1] count as a vector.
Value* gather(Op& op, Builder& b) {
  op.ignore({"overwrite"});
  Value* index = op.input("index");
  const bool is_column = rank_of(index) == 2 && fixed_size(index, 1).value_or(1) == 1;
  return b.gather(op.input("x"), is_column ? b.squeeze(index, {1}) : index, op.integer("axis", 0));
}

Value* gather_nd(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* index = b.cast(op.input("index"), DType::Int64);
  if (fixed_size(index, -1) == 0) return b.op("Expand", {x, b.concat({b.shape(index, 0, -1), b.shape(x)})});
  return b.op("GatherND", {x, index});
}

Value* masked_select(Op& op, Builder& b) {
  Values both{op.input("x"), op.input("mask")};
  if (dims_of(both[0]) != dims_of(both[1])) both = broadcast_all(b, both);
  return b.op("Compress", {b.flatten(both[0]), b.flatten(both[1])}, {{"axis", 0}});
}

Value* multiplex(Op& op, Builder& b) {
  Value* choices = b.cast(b.flatten(op.input("index")), DType::Int64);
  return b.op("GatherND", {b.stack(op.inputs("inputs")), b.stack({choices, b.range(b.size(choices, 0))}, 1)});
}

/// Follows each beam of a search back from its last step.
Value* gather_tree(Op& op, Builder& b) {
  Value* ids = op.input("ids");
  Value* parents = b.cast(op.input("parents"), DType::Int64);
  Value* steps = b.size(ids, 0);
  const auto turn = [&](Value* counter, const Values& carried) {
    Value* step = b.int_list({b.sub(b.sub(steps, 1), counter)});
    const auto follow = [&](Value* table) {
      return b.op("GatherElements", {b.gather(table, step), carried[0]}, {{"axis", 2}});
    };
    return Builder::Turn{{follow(parents), b.concat({follow(ids), carried[1]})}};
  };
  Value* beams = b.op("Expand", {b.range(b.size(ids, 2)), b.concat({b.ints({1}), b.shape(ids, 1)})});
  return b.loop(steps, nullptr, {beams, b.slice(ids, 0, 0, 0, 1)}, turn).back();
}

}  // namespace

void add_indexing_ops(Converters& r) {
  r.add("gather_tree: ids parents -> out | =: Ids Parents -> Out", gather_tree);
  const std::string bounds = "StartsTensor/StartsTensorList/@starts EndsTensor/EndsTensorList/@ends";
  r.add("slice: input starts ends -> out | =: Input " + bounds + " -> Out", slice);
  r.add("strided_slice: input starts ends strides -> out | =: Input " + bounds +
            " StridesTensor/StridesTensorList/@strides -> Out",
        slice);
  r.add("set_value: x starts ends steps -> out", set_value);
  r.add("set_value_with_tensor: x tensor starts ends steps -> out | set_value: Input ValueTensor " + bounds +
            " StepsTensorList/@steps -> Out",
        set_value);
  r.add(
      "crop: x shape offsets -> out | crop_tensor: X ShapeTensor/Shape/@shape OffsetsTensor/Offsets/@offsets -> Out | "
      "=: X @shape Offsets/@offsets -> Out",
      crop);
  r.add("gather: x index axis -> out | =: X Index Axis/@axis -> Out", gather);
  r.add("index_select: x index -> out | =: X Index -> Out {axis=dim}", gather);
  r.add("gather_nd: x index -> out | =: X Index -> Out", gather_nd);
  const auto take_along = [](Op& op, Builder& b) {
    return b.op("GatherElements", {op.input("x"), op.input("index")}, {{"axis", op.integer("axis", 1)}});
  };
  r.add("take_along_axis: x index -> out | =: Input Index -> Result {axis=Axis}", take_along);
  r.add("index_sample: x index -> out | =: X Index -> Out", take_along);
  r.add("masked_select: x mask -> out | =: X Mask -> Y", masked_select);
  r.add("nonzero: condition -> out | where_index: Condition -> Out",
        [](Op& op, Builder& b) { return b.transpose(b.op("NonZero", {op.input("condition")}), {1, 0}); });
  r.add("multiplex: inputs* index -> out | =: X Ids -> Out", multiplex);
}

}  // namespace nnferry::paddle

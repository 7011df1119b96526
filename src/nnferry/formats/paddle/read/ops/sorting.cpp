// Operators that order or search.

#include <algorithm>
#include <limits>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Convert position_of(const char* name) {
  return [=](Op& op, Builder& b) {
    Value* x = op.input("x");
    const bool keeps = op.flag("keepdims");
    const std::int64_t axis = op.integer("axis", 0);
    const bool flattens = op.flag("flatten") || rank_of(x) == 0;
    Value* found = b.op(name, {flattens ? b.flatten(x) : x},
                        {{"axis", flattens ? 0 : axis}, {"keepdims", std::int64_t{keeps && !flattens}}});
    return b.cast(keeps ? with_rank(b, found, rank_of(x)) : found, op.dtype("dtype", DType::Int64));
  };
}

/// Lets `compute` see a 0-D operand as a vector.
Values on_vectors(Builder& b, Value* x, const std::function<Values(Value*)>& compute) {
  if (rank_of(x) > 0) return compute(x);
  Values results = compute(b.flatten(x));
  for (Value*& result : results) result = b.as_scalar(result);
  return results;
}

Values argsort(Op& op, Builder& b) {
  op.ignore({"stable"});
  return on_vectors(b, op.input("x"),
                    [&](Value* x) { return sorted(b, x, op.axis("axis", x, -1), op.flag("descending")); });
}

Values top_k(Op& op, Builder& b) {
  op.ignore({"sorted"});  // Without it, any order will do.
  return on_vectors(b, op.input("x"), [&](Value* x) {
    return b.ops("TopK", {x, b.int_list({op.scalar("k", DType::Int64, 1)})},
                 {{"axis", op.integer("axis", -1)}, {"largest", op.integer("largest", 1)}}, 2);
  });
}

Values kth_value(Op& op, Builder& b) {
  return on_vectors(b, op.input("x"), [&](Value* x) {
    const std::int64_t axis = op.axis("axis", x, -1);
    Values results = b.ops("TopK", {x, b.ints({op.integer("k", 1)})}, {{"axis", axis}, {"largest", 0}}, 2);
    for (Value*& result : results) result = b.gather(result, op.flag("keepdim") ? b.ints({-1}) : b.integer(-1), axis);
    return results;
  });
}

/// Of an even number, it is the mean of the middle two or else the lower. A NaN among them makes it NaN.
Results median(Op& op, Builder& b) {
  Value* x = op.input("x");
  Ints axes = op.ints("axis");
  axes = axes.empty() || rank_of(x) == 0 ? iota(rank_of(x)) : front_axes(axes, x);
  Ints order = iota(rank_of(x));
  const auto first = std::ranges::stable_partition(order, [&](std::int64_t axis) {
                       return std::ranges::count(axes, axis) == 0;
                     }).begin();
  const std::int64_t kept = first - order.begin();
  Value* rows = b.flatten(b.transpose(x, order), kept);
  const Values ordered = sorted(b, rows, kept);
  const auto middle = [&](Value* from, double before) {
    return b.gather(from, b.div(b.sub(b.size(rows, kept), before), 2), kept);
  };
  const bool averages = op.text("mode", "avg") == "avg";
  Value* value = middle(ordered[0], 1);
  if (averages) value = b.mul(b.add(as_real(b, value), as_real(b, middle(ordered[0], 0))), 0.5);
  Value* index = averages ? nullptr : middle(ordered[1], 1);
  if (is_float(dtype_of(x))) {
    Value* is_nan = b.op("IsNaN", {rows});
    Value* has_nan = b.reduce("ReduceMax", is_nan, {kept});
    value = b.where(has_nan, b.scalar_like(value, std::numeric_limits<double>::quiet_NaN()), value);
    if (!averages)
      index =
          b.where(has_nan, b.op("ArgMax", {b.cast(is_nan, DType::Int32)}, {{"axis", kept}, {"keepdims", 0}}), index);
  }
  if (!op.flag("keepdim")) return {value, index};
  return {b.unsqueeze(value, axes), averages ? nullptr : b.unsqueeze(index, axes)};
}

/// Without `is_sorted` it is Paddle 1's operator, which keeps the order of appearance.
Values unique(Op& op, Builder& b) {
  op.ignore({"return_index", "return_inverse", "return_counts"});
  const Ints axis = op.ints("axis");
  Attributes attributes{{"sorted", std::int64_t{op.flag("is_sorted")}}};
  if (!axis.empty()) attributes.set("axis", axis.front());
  Values results = b.ops("Unique", {axis.empty() ? b.flatten(op.input("x")) : op.input("x")}, attributes, 4);
  for (std::size_t i = 1; i < results.size(); ++i) results[i] = b.cast(results[i], op.dtype("dtype", DType::Int64));
  return results;
}

Value* search_sorted(Op& op, Builder& b) {
  const Values both = promote(b, {op.input("sorted_sequence"), op.input("values")});
  Value* edges = rank_of(both[0]) > 1 ? b.unsqueeze(both[0], {-2}) : both[0];
  // Asked this way round, a NaN belongs at the end.
  Value* is_after = b.op(op.flag("right") ? "Greater" : "GreaterOrEqual", {edges, b.unsqueeze(both[1], {-1})});
  Value* before = b.reduce("ReduceSum", b.cast(b.op("Not", {is_after}), DType::Int64), {-1});
  return b.cast(before, op.flag("out_int32") ? DType::Int32 : DType::Int64);
}

}  // namespace

void add_sorting_ops(Converters& r) {
  r.add("argmax: x axis -> out | arg_max: X @axis -> Out", position_of("ArgMax"));
  r.add("argmin: x axis -> out | arg_min: X @axis -> Out", position_of("ArgMin"));
  r.add("argsort: x -> out indices | =: X -> Out Indices", argsort);
  r.add("topk: x k -> out indices | top_k_v2: X K/@k -> Out Indices | top_k: X K/@k -> Out Indices", top_k);
  r.add("kthvalue: x -> out indices | =: X -> Out Indices", kth_value);
  r.add("median: x -> out medians", median);
  r.add(
      "unique: x -> out indices inverse counts | =: X -> Out Indices Index Counts | unique_with_counts: X -> Out - "
      "Index Count",
      unique);
  r.add("searchsorted: sorted_sequence values -> out | =: SortedSequence Values -> Out", search_sorted);
}

}  // namespace nnferry::paddle

// Operators that write at computed positions.

#include <algorithm>
#include <set>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Value* scatter_nd(Builder& b, Value* x, Value* index, Value* updates, bool adds) {
  return b.op("ScatterND", {x, b.cast(index, DType::Int64), updates},
              adds ? Attributes{{"reduction", "add"}} : Attributes());
}

/// The position of the last occurrence of each distinct row. ONNX leaves it open which of several writes wins.
Value* last_occurrences(Builder& b, Value* rows) {
  const Values ordered = sorted(b, rows, 0);
  Value* following = b.slice(b.concat({ordered[0], b.ints({-1})}), 0, 1, kEnd);
  return b.op("Compress", {ordered[1], b.op("Not", {b.op("Equal", {ordered[0], following})})}, {{"axis", 0}});
}

/// Without `overwrite`, the rows are zeroed and then summed into.
Value* scatter(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* rows = b.flatten(b.cast(op.input("index"), DType::Int64));
  Value* updates = b.slice(with_rank(b, op.input("updates"), rank_of(x)), 0, b.integer(0), b.size(rows, 0));
  const bool overwrites = op.flag("overwrite", true);
  if (!is_never_negative(rows)) rows = b.op("Mod", {rows, b.size(x, 0)});
  const std::optional<Ints> known = constant_ints(rows);
  if (is_single(rows) || (known && std::set(known->begin(), known->end()).size() == known->size()))
    return scatter_nd(b, x, b.unsqueeze(rows, {1}), updates, false);
  if (overwrites) {
    Value* winners = last_occurrences(b, rows);
    return scatter_nd(b, x, b.unsqueeze(b.gather(rows, winners), {1}), b.gather(updates, winners), false);
  }
  Value* index = b.unsqueeze(rows, {1});
  return scatter_nd(b, scatter_nd(b, x, index, filled_like(b, updates, 0), false), index, updates, true);
}

Value* scatter_nd_add(Op& op, Builder& b) {
  Value* index = op.input("index");
  Value* updates = op.input("updates");
  if (fixed_size(index, -1) == 0) return b.add(op.input("x"), b.reduce("ReduceSum", updates, iota(rank_of(index) - 1)));
  return scatter_nd(b, op.input("x"), index, updates, true);
}

Value* index_put(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* value = b.cast(op.input("value"), dtype_of(x));
  const bool adds = op.flag("accumulate");
  const Values given = op.inputs("indices");
  if (given.size() == 1 && dtype_of(given[0]) == DType::Bool && is_single(value)) {
    value = b.as_scalar(value);
    return b.where(b.with_trailing_axes(given[0], rank_of(x) - rank_of(given[0])), adds ? b.add(x, value) : value, x);
  }
  Values indices;
  for (Value* index : given) {
    if (dtype_of(index) != DType::Bool) {
      indices.push_back(b.cast(index, DType::Int64));
      continue;
    }
    Value* positions = b.op("NonZero", {index});
    for (std::int64_t axis = 0; axis < rank_of(index); ++axis) indices.push_back(b.gather(positions, b.integer(axis)));
  }
  indices = broadcast_all(b, indices);
  Value* sizes = b.concat({b.shape(indices.front()), b.shape(x, std::ssize(indices))});
  value = b.squeeze(value, iota(rank_of(value) - fixed_size(sizes, 0).value_or(rank_of(value))));
  return scatter_nd(b, x, b.stack(indices, -1), b.op("Expand", {value, sizes}), adds);
}

Value* index_add(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t axis = op.axis("axis", x, 0);
  Value* value = op.input("add_value");
  Value* index = b.op("Expand", {b.with_trailing_axes(op.input("index"), rank_of(x) - axis - 1), b.shape(value)});
  return b.op("ScatterElements", {x, index, value}, {{"axis", axis}, {"reduction", "add"}});
}

Value* put_along_axis(Op& op, Builder& b) {
  Value* x = op.input("arr");
  Value* index = op.input("indices");
  Value* values = b.cast(op.input("values"), dtype_of(x));
  if (dims_of(values) != dims_of(index)) {
    values = is_single(values) ? b.op("Expand", {values, b.shape(index)})
                               : b.op("Slice", {values, b.ints(Ints(rank_of(index), 0)), b.shape(index)});
  }
  const auto put = [&, axis = op.axis("axis", x, 0)](Value* into, Value* updates, const char* reduction) {
    return b.op("ScatterElements", {into, index, updates}, {{"axis", axis}, {"reduction", reduction}});
  };
  const std::string reduce = op.text("reduce", "assign");
  const bool includes_self = op.flag("include_self", true);
  const auto start = [&](Value* neutral) { return includes_self ? x : put(x, neutral, "none"); };
  if (reduce == "assign") return put(x, values, "none");
  if (reduce == "mul" || reduce == "multiply") return put(start(filled_like(b, values, 1)), values, "mul");
  if (reduce == "amax" || reduce == "amin") return put(start(values), values, reduce == "amax" ? "max" : "min");
  Value* sums = put(start(filled_like(b, values, 0)), values, "add");
  if (reduce == "add") return sums;
  if (reduce != "mean" || !is_float(dtype_of(x)))
    fail("its reduction '{}' of {} has no converter", printable(reduce), name_of(dtype_of(x)));
  Value* counts = put(filled_like(b, x, includes_self ? 1 : 0), filled_like(b, values, 1), "add");
  return b.div(sums, b.op("Max", {counts, b.scalar_like(x, 1)}));
}

Value* masked_fill(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* value = b.cast(op.input("value"), dtype_of(x));
  return b.where(b.cast(op.input("mask"), DType::Bool), is_single(value) ? b.as_scalar(value) : value, x);
}

Value* bincount(Op& op, Builder& b) {
  Value* x = b.cast(op.input("x"), DType::Int64);
  Value* weights = op.optional_input("weights");
  if (weights != nullptr && dtype_of(weights) != DType::Float32) weights = b.cast(weights, DType::Float64);
  if (weights == nullptr) weights = filled_like(b, x, 1);
  Value* bins =
      b.reduce("ReduceMax", b.concat({b.add(x, 1), b.int_list({op.scalar("minlength", DType::Int64, 0)})}), {0}, true);
  return b.op("ScatterElements", {b.full(bins, b.scalar_like(weights, 0)), x, weights}, {{"reduction", "add"}});
}

}  // namespace

void add_scattering_ops(Converters& r) {
  r.add("bincount: x weights? minlength -> out | =: X Weights @minlength -> Out", bincount);
  r.add("scatter: x index updates -> out | =: X Ids Updates -> Out", scatter);
  r.add("scatter_nd_add: x index updates -> out | =: X Index Updates -> Out", scatter_nd_add);
  r.add("index_put: x indices* value -> out | =: x indices value -> out", index_put);
  r.add("index_add: x index add_value -> out | =: X Index AddValue -> Out", index_add);
  r.add(
      "put_along_axis: arr indices values -> out | =: Input Index Value -> Result {axis=Axis reduce=Reduce "
      "include_self=Include_self}",
      put_along_axis);
  r.add("masked_fill: x mask value -> out", masked_fill);
}

}  // namespace nnferry::paddle

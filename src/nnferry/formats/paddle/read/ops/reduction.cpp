// Reductions, norms and running totals.

#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// What a reduction works along.
struct Along {
  Builder* b;
  Ints axes;
  bool keeps;

  /// No axes mean all of them.
  Along(Op& op, Builder& net, const Value* x)
      : b(&net), axes(op.ints("axis")), keeps(op.flag("keepdim") || op.flag("keep_dim")) {
    op.ignore({"in_dtype"});
    const bool is_all = op.flag("reduce_all");
    if (op.flag("asvector") || is_all || axes.empty() || rank_of(x) == 0) axes = iota(rank_of(x));
    op.ignore({"keep_dim"});
  }

  Value* operator()(std::string_view name, Value* x) const { return b->reduce(name, x, axes, keeps); }
};

/// A legacy reduction may cast its operand first.
Value* operand(Op& op, Builder& b) { return b.cast(op.input("x"), op.dtype("out_dtype", dtype_of(op.input("x")))); }

Convert plain(const char* name) {
  return [=](Op& op, Builder& b) {
    Value* x = operand(op, b);
    return Along(op, b, x)(name, x);
  };
}

Convert logical(const char* name) {
  return [=](Op& op, Builder& b) {
    Value* x = b.cast(operand(op, b), DType::Bool);
    return Along(op, b, x)(name, x);
  };
}

Value* sum(Op& op, Builder& b) {
  Value* x = op.input("x");
  const DType own = dtype_of(x);
  const bool is_widened =
      own == DType::Bool || own == DType::Int32 || (!op.is_legacy() && op.declared("out").dtype == DType::Int64);
  if (op.type() == "nansum" && is_float(own)) x = b.where(b.op("IsNaN", {x}), b.scalar(own, 0), x);
  return Along(op, b, x)("ReduceSum", b.cast(x, op.dtype("dtype", is_widened ? DType::Int64 : own)));
}

Value* count_of(Builder& b, Value* x, const Ints& axes) {
  Value* count = b.integer(1);
  for (const std::int64_t axis : axes) count = b.mul(count, b.size(x, axis));
  return b.cast(count, dtype_of(x));
}

Value* mean(Op& op, Builder& b) {
  Value* x = operand(op, b);
  const Along along(op, b, x);
  return is_float(dtype_of(x)) ? along("ReduceMean", x) : b.div(along("ReduceSum", x), count_of(b, x, along.axes));
}

Value* variance(Op& op, Builder& b) {
  op.ignore({"unbiased"});
  Value* x = op.input("x");
  const Along along(op, b, x);
  Value* deviations = b.sub(x, b.reduce("ReduceMean", x, along.axes, true));
  Value* freedom = b.op("Max", {b.sub(count_of(b, x, along.axes), op.real("correction", 1)), b.scalar_like(x, 0)});
  return b.div(along("ReduceSum", b.mul(deviations, deviations)), freedom);
}

Value* norm_of(Builder& b, Value* x, double order, const Along& along) {
  if (order == 0) return along("ReduceSum", b.cast(b.cast(x, DType::Bool), dtype_of(x)));
  if (order == 2 && !along.axes.empty()) return along("ReduceL2", x);
  Value* sizes = b.op("Abs", {x});
  if (std::isinf(order)) return along(order > 0 ? "ReduceMax" : "ReduceMin", sizes);
  if (order == 1) return along("ReduceSum", sizes);
  return b.op("Pow", {along("ReduceSum", b.op("Pow", {sizes, b.scalar_like(x, order)})), b.scalar_like(x, 1 / order)});
}

Value* p_norm(Op& op, Builder& b) {
  op.ignore({"epsilon"});  // Only its gradient uses it.
  Value* x = operand(op, b);
  return norm_of(b, x, op.real("porder", 2), Along(op, b, x));
}

Value* distance(Op& op, Builder& b) {
  Value* difference = b.sub(op.input("x"), op.input("y"));
  return norm_of(b, difference, op.real("p", 2), Along(op, b, difference));
}

Results normalize(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* length =
      b.op("Sqrt", {b.add(b.reduce("ReduceSumSquare", x, {op.integer("axis", 1)}, true), op.real("epsilon", 1e-10))});
  return {b.div(x, length), length};
}

Convert running(const char* name, const char* axis_name) {
  return [=](Op& op, Builder& b) {
    Value* given = op.input("x");
    const bool flattens = op.flag("flatten");
    Value* x = flattens || rank_of(given) == 0 ? b.flatten(given) : given;
    Value* axis = op.scalar(axis_name, DType::Int64, -1);
    Value* totals = b.op(name, {x, flattens ? b.integer(0) : axis},
                         {{"exclusive", op.integer("exclusive", 0)}, {"reverse", op.integer("reverse", 0)}});
    return rank_of(given) == 0 && !flattens ? b.as_scalar(totals) : totals;
  };
}

}  // namespace

void add_reduction_ops(Converters& r) {
  r.add("sum: x axis -> out | reduce_sum: X @dim -> Out {dtype=out_dtype}", sum);
  r.add("nansum: x -> out", sum);
  r.add("mean: x axis -> out | reduce_mean: X @dim -> Out", mean);
  r.add("mean_all: x -> out | mean", mean);
  r.add("max: x axis -> out | reduce_max: X @dim -> Out", plain("ReduceMax"));
  r.add("min: x axis -> out | reduce_min: X @dim -> Out", plain("ReduceMin"));
  r.add("prod: x axis -> out | reduce_prod: X @dim -> Out", plain("ReduceProd"));
  r.add("amax: x -> out | reduce_amax {axis=dim}", plain("ReduceMax"));
  r.add("amin: x -> out | reduce_amin {axis=dim}", plain("ReduceMin"));
  r.add("all: x -> out | reduce_all {axis=dim}", logical("ReduceMin"));
  r.add("any: x -> out | reduce_any {axis=dim}", logical("ReduceMax"));
  r.add("logsumexp: x -> out | =", plain("ReduceLogSumExp"));
  r.add("var: x -> out", variance);
  r.add("std: x -> out", [](Op& op, Builder& b) { return b.op("Sqrt", {variance(op, b)}); });
  r.add("p_norm: x -> out | =", p_norm);
  r.add("frobenius_norm: x axis -> out | =: X @dim -> Out", p_norm);
  r.add("dist: x y -> out | =", distance);
  r.add("squared_l2_norm: x -> out | =",
        [](Op& op, Builder& b) { return b.reduce("ReduceSumSquare", b.flatten(op.input("x")), {0}, true); });
  r.add("norm: x -> out norm | =: X -> Out Norm", normalize);
  r.add("cumsum: x axis -> out | =: X @axis -> Out", running("CumSum", "axis"));
  r.add("cumprod: x -> out | =", running("CumProd", "dim"));
}

}  // namespace nnferry::paddle

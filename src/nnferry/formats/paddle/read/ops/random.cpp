// Random numbers. They follow Paddle's distributions, but not its generator, so a seed is passed over.

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// Standard noise of the operator `name`.
Value* noise(Op& op, Builder& b, const char* name, Value* sizes, DType dtype) {
  op.ignore({"seed"});
  return b.op(name, {b.full(sizes, b.scalar(dtype, 0))});
}

Value* sizes_of(Op& op, Builder& b) { return op.has("input") ? sizes_with_batch(op, b) : op.int_list("shape"); }

Value* uniform(Op& op, Builder& b) {
  op.ignore({"diag_step", "diag_val"});
  if (op.integer("diag_num", 0) != 0) fail("it sets a diagonal, which has no converter");
  const DType dtype = op.dtype("dtype", DType::Float32);
  Value* low = op.scalar("min", dtype, -1);
  return b.add(b.mul(noise(op, b, "RandomUniformLike", sizes_of(op, b), dtype), b.sub(op.scalar("max", dtype, 1), low)),
               low);
}

Value* gaussian(Op& op, Builder& b) {
  return b.add(
      b.mul(noise(op, b, "RandomNormalLike", sizes_of(op, b), op.dtype("dtype", DType::Float32)), op.real("std", 1)),
      op.real("mean", 0));
}

Value* integers(Op& op, Builder& b) {
  const double low = op.real("low", 0);
  Value* draws = b.mul(noise(op, b, "RandomUniformLike", sizes_of(op, b), DType::Float64), op.real("high") - low);
  return b.cast(b.add(b.op("Floor", {draws}), low), op.dtype("dtype", DType::Int64));
}

Value* bernoulli(Op& op, Builder& b) {
  Value* chances = op.input("x");
  return b.cast(b.op("Less", {noise(op, b, "RandomUniformLike", b.shape(chances), dtype_of(chances)), chances}),
                dtype_of(chances));
}

/// The classes race, each at an exponential time over its weight. The first few are a draw without replacement.
Value* multinomial(Op& op, Builder& b) {
  Value* weights = op.input("x");
  Value* count = b.int_list({op.scalar("num_samples", DType::Int64, 1)});
  const bool replaces = op.flag("replacement");
  Value* sizes = replaces ? b.concat({b.shape(weights, 0, -1), count, b.shape(weights, -1)}) : b.shape(weights);
  Value* times = b.op("Neg", {b.op("Log", {noise(op, b, "RandomUniformLike", sizes, dtype_of(weights))})});
  if (replaces) return b.op("ArgMax", {b.div(b.unsqueeze(weights, {-2}), times)}, {{"axis", -1}, {"keepdims", 0}});
  return b.ops("TopK", {b.div(weights, times), count}, {}, 2)[1];
}

}  // namespace

void add_random_ops(Converters& r) {
  r.add("uniform: shape min max -> out | uniform_random: ShapeTensor/ShapeTensorList/@shape @min @max -> Out", uniform);
  r.add("uniform_random_batch_size_like: input -> out | =: Input -> Out", uniform);
  r.add("gaussian: shape -> out | gaussian_random: ShapeTensor/ShapeTensorList/@shape -> Out", gaussian);

  r.add("randint: shape -> out | =: ShapeTensor/ShapeTensorList/@shape -> Out", integers);
  r.add("bernoulli: x -> out | =", bernoulli);
  r.add("multinomial: x num_samples -> out | =: X @num_samples -> Out", multinomial);
}

}  // namespace nnferry::paddle

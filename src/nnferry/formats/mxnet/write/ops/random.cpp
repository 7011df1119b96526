// Random operators. MXNet has one generator, which `mx.random.seed` seeds, so a node's own seed has no effect.

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

/// Numbers from `uniform` or `normal` in their standard forms.
Sym draw(Op& op, std::string_view distribution, DType dtype, const Shape& shape) {
  op.ignore({"seed", "dtype"});
  const Sym like = expand(op.net().scalar(dtype, 0), shape);
  return op.net().apply(fmt::format("_random_{}_like", distribution), {like}, {}, dtype, shape);
}

Sym draw_result(Op& op, std::string_view distribution) {
  const Ints dims = op.ints("shape");
  return draw(op, distribution, op.result_dtype(), op.has(0) ? op.input().shape : Shape(dims.begin(), dims.end()));
}

void convert_normal(Op& op) { op.result((draw_result(op, "normal") * op.real("scale", 1)) + op.real("mean", 0)); }

void convert_uniform(Op& op) {
  const double low = op.real("low", 0);
  op.result((draw_result(op, "uniform") * (op.real("high", 1) - low)) + low);
}

void convert_bernoulli(Op& op) {
  const Sym chance = op.input();
  op.result(less(draw(op, "uniform", chance.dtype, chance.shape), chance));
}

/// The class at which the running sum of the probabilities passes a uniform number.
void convert_multinomial(Op& op) {
  const Sym logits = cast(op.input(), DType::Float64);
  if (logits.rank() != 2) fail("its input is no matrix");
  const Sym sums = unsqueeze(cumulative_sum(unary("exp", logits - reduce("max", logits, {1}, true)), 1), 1);
  const Sym drawn = draw(op, "uniform", logits.dtype, {logits.size(0), op.integer("sample_size", 1), 1});
  const Sym is_passed = less_or_equal(sums, drawn * reduce("max", sums, {2}, true));
  op.result(reduce("sum", cast(is_passed, DType::Int64), {2}, false));
}

void convert_dropout(Op& op) {
  op.ignore({"seed"});
  const Sym x = op.input();
  if (!op.has(2) || (op.known(2) && op.known_int(2, "training_mode") == 0)) {
    op.result(0, x);
    return op.result(1, expand(op.net().scalar(DType::UInt8, 1), x.shape));
  }
  const Sym ratio = where(op.scalar(2), op.has(1) ? cast(op.scalar(1), x.dtype) : as_tensor(0.5, x), 0);
  const Sym is_kept = greater_or_equal(draw(op, "uniform", x.dtype, x.shape), ratio);
  op.result(0, x * cast(is_kept, x.dtype) / (1 - ratio));
  op.result(1, is_kept);
}

}  // namespace

void add_random_ops(Converters& registry) {
  registry.add("RandomNormal", convert_normal);
  registry.add("RandomNormalLike", convert_normal);
  registry.add("RandomUniform", convert_uniform);
  registry.add("RandomUniformLike", convert_uniform);
  registry.add("Bernoulli", convert_bernoulli);
  registry.add("Multinomial", convert_multinomial);
  registry.add("Dropout", convert_dropout);
}

}  // namespace nnferry::mxnet::writing

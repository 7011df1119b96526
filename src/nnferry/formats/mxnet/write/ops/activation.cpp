// Activations. MXNet's `Activation` and `clip` are left alone: oneDNN's forms of them turn NaN into a number.

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

/// ONNX's function body for float16, which rounds after each step.
Sym half_softmax(const Sym& x, std::int64_t axis) {
  const auto rounded = [](const Sym& y) { return cast(cast(y, DType::Float16), y.dtype); };
  const Sym powers = rounded(unary("exp", rounded(x - reduce("max", x, {axis}, true))));
  return powers / rounded(reduce("sum", powers, {axis}, true));
}

void convert_softmax(Op& op) {
  constexpr std::int64_t kLargestHalf = 65504;  // The sum over a longer axis could overflow.
  const Sym x = op.input();
  const std::int64_t axis = normalize_axis(op.integer("axis", -1), x.rank());
  if (op.dtype() == DType::Float16 && x.size(axis).value().value_or(kLargestHalf) < kLargestHalf)
    return op.result(half_softmax(x, axis));
  // A temperature keeps it from oneDNN's kernel, which does not spread a NaN over its row.
  const Settings settings{{"axis", axis}, {"temperature", 1}};
  op.result(op.net().apply("softmax", {x}, settings, x.dtype, x.shape));
}

/// MXNet's own rounds the logarithm of a probability near 1 to zero.
void convert_log_softmax(Op& op) {
  const Sym x = op.input();
  const std::int64_t axis = op.integer("axis", -1);
  const Sym shifted = x - reduce("max", x, {axis}, true);
  const Sym is_largest = equal(shifted, 0);
  const Sym others = reduce("sum", where(is_largest, 0, unary("exp", shifted)), {axis}, true);
  const Sym ties = reduce("sum", cast(is_largest, x.dtype), {axis}, true) - 1;
  op.result(shifted - unary("log1p", others + ties));
}

/// Its function body would round the bias to the type of an integer input.
void convert_shrink(Op& op) {
  const Sym x = is_float(op.dtype()) ? op.input() : cast(op.input(), DType::Float64);
  const double bound = op.real("lambd", 0.5F);
  const double bias = op.real("bias", 0);
  const Sym above = where(greater(x, bound), x - bias, 0);
  op.result(where(less(x, -bound), x + bias, above));
}

void convert_hardmax(Op& op) {
  const Sym x = op.input();
  const std::int64_t axis = op.integer("axis", -1);
  op.result(equal(arg_extreme(x, axis, true), along(positions(op.net(), x.size(axis)), axis, x.rank())));
}

}  // namespace

void add_activation_ops(Converters& registry) {
  registry.add_unary("Relu", relu);
  registry.add_unary("Softplus", softplus);
  registry.add_binary("PRelu", [](const Sym& x, const Sym& slope) { return where(less(x, 0), x * slope, x); });
  registry.add("LeakyRelu", [](Op& op) {
    const Sym x = op.input();
    const double slope = op.real("alpha", 0.01F);
    op.result(slope > 0 && slope < 1 ? maximum(x, x * slope) : where(less(x, 0), x * slope, x));
  });
  registry.add("Elu", [](Op& op) { op.result(elu(op.input(), op.real("alpha", 1))); });
  registry.add("Celu", [](Op& op) {  // Its function body overflows in float16.
    const Sym x = op.input();
    const double alpha = op.real("alpha", 1);
    op.result(where(less(x, 0), unary("expm1", x / alpha) * alpha, x));
  });
  registry.add("Selu", [](Op& op) {
    op.result(elu(op.input(), op.real("alpha", 1.67326319F)) * op.real("gamma", 1.05070102F));
  });
  registry.add("Shrink", convert_shrink);
  registry.add("Softmax", convert_softmax);
  registry.add("LogSoftmax", convert_log_softmax);
  registry.add("Hardmax", convert_hardmax);
}

}  // namespace nnferry::mxnet::writing

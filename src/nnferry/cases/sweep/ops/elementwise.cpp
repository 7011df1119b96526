// Operators that work on each element by itself.

#include <algorithm>

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

void unary(Draw& d, const Fill& fill) { d.input(0, d.shape(0, 5), fill); }

void activation(Draw& d) {
  d.coefficients(d.is("LeakyRelu") || d.is("Elu") || d.is("Swish") || d.is("ThresholdedRelu") || d.is("HardSigmoid")
                     ? Floats{-0.5, 0, 0.1, 0.25, 0.5, 1, 1.5}
                     : Floats{0.1, 0.25, 0.5, 1, 1.5, 2});
  d.choice("approximate", {"none", "tanh"});
  const Ints dims = d.shape(d.is("GeGLU") || d.is("SwiGLU") ? 1 : 0, 4);
  d.input(0, dims, kAnything);
  d.input(1, dims);
}

void is_inf(Draw& d) {
  d.flag("detect_negative");
  d.flag("detect_positive");
  unary(d, kAnything);
}

/// Before opset 7 only the second input broadcasts, and only if it is told to.
Ints legacy_broadcast(Draw& d, const Ints& dims) {
  if (d.percent(30)) return dims;
  d.set("broadcast", 1);
  const std::int64_t start = d.between(0, std::ssize(dims));
  if (start == std::ssize(dims) || !d.maybe("axis", start)) return part(dims, start);
  return part(dims, start, d.between(start + 1, std::ssize(dims)));
}

void binary(Draw& d, const Fill& left, const Fill& right) {
  const Ints dims = d.shape(0, 5);
  d.input(0, d.has("broadcast") || d.percent(50) ? dims : d.broadcastable(dims), left);
  d.input(1, d.has("broadcast") ? legacy_broadcast(d, dims) : d.broadcastable(dims), right);
}

/// The least integer divided by -1 traps, so only floats get extreme values.
void division(Draw& d) {
  const bool is_real = is_float(d.dtype(0));
  if (is_real && (d.opset() < 28 || d.percent(50))) {
    d.set("fmod", 1);
  } else {
    d.flag("fmod");
  }
  binary(d, {-20, 20, false, false, is_real}, {-5, 5, false, true, is_real});
}

void power(Draw& d) {
  if (d.percent(60)) d.set_dtype(1, d.dtype(0));
  if (!is_float(d.dtype(0))) return binary(d, {-4, 4}, {0, 3, true});
  if (d.percent(50)) return binary(d, kPositive, {-3, 3});
  binary(d, kAnything, {-3, 3, d.percent(80)});
}

void shift(Draw& d) {
  d.choice("direction", {"LEFT", "RIGHT"});
  const int width = bit_width(d.dtype(0));
  binary(d, {-100, 100, true, false, true}, below(d.percent(80) ? width : width + 4));
}

void variadic(Draw& d) {
  const Ints dims = d.shape();
  const std::int64_t count = d.between(1, 4);
  const Fill fill = d.is("Mean") ? Fill{} : kAnything;
  for (std::int64_t slot = 0; slot < count; ++slot) d.input(slot, d.opset() < 8 ? dims : d.broadcastable(dims), fill);
}

void where(Draw& d) {
  const Ints dims = d.shape();
  for (const std::size_t slot : {0, 1, 2}) d.input(slot, d.broadcastable(dims), kAnything);
}

void clip(Draw& d) {
  d.input(0, d.shape(), kAnything);
  d.real("min", {-2, -0.5, 0, 1});
  d.real("max", {-1, 0, 1.5, 6});
  d.maybe_input(1, {}, {-3, 1});
  d.maybe_input(2, {}, {-1, 3});
}

void prelu(Draw& d) {
  const Ints dims = d.shape();
  d.input(0, dims, kAnything);
  d.input(1, d.opset() < 7 ? Ints(dims.empty() ? 0 : 1, 1) : d.broadcastable(dims), {-2, 2});
}

/// Only the forms that drop nothing.
void dropout(Draw& d) {
  d.input(0, d.shape(), kAnything);
  d.set("is_test", 1);
  d.real("ratio", {0, 0.25, 0.5});
  d.number("seed", 0, 100);
  const bool is_training = d.percent(30);
  if (is_narrow(d.dtype(1))) return;
  if (is_training || d.wants(1)) d.scalar(1, is_training ? 0 : d.pick({0.0, 0.25, 0.5}));
  if (is_training || d.wants(2)) d.scalar(2, is_training ? 1 : 0);
}

/// A float that an integer type cannot hold has no defined value in it.
Fill castable(Draw& d, DType from, DType to) {
  if (to == DType::Float8E8M0) return {0.25, 100};
  if (is_integer(to) && !is_integer(from)) {
    const double most = std::min(100, (1 << std::min(bit_width(to) - 1, 8)) - 1);
    return {is_unsigned(to) ? 0 : -most, most};
  }
  const double most = d.pick({2.0, 8.0, 600.0, 70000.0});
  return {-most, most, to == DType::Bool && d.percent(50), false, true};
}

void cast(Draw& d) {
  const DType from = d.dtype(0, true);
  const DType to = d.output_dtype(0, true);
  if (d.opset() < 6) {
    d.require(to == DType::Float32 || to == DType::Int32);
    d.set("to", std::string(to == DType::Float32 ? "FLOAT" : "INT32"));
  } else {
    d.set_type("to", to);
  }
  if (is_narrow(to) && is_float(to)) d.flag("saturate");
  if (to == DType::Float8E8M0) d.choice("round_mode", {"up", "down", "nearest"});
  const Ints dims = d.shape();
  if (from == DType::String) {
    Strings texts(element_count(dims));
    for (std::string& text : texts)
      text = is_float(to) ? d.pick({"0.5", "-3", "1e2", "2.5E-1", "NaN", "-INF", "+inf"}) : d.pick({"0", "1", "100"});
    d.input(0, Tensor(dims, std::move(texts)));
  } else {
    d.input(0, dims, castable(d, from, to));
  }
  d.input(1, d.shape(0, 2), kPositive);
}

void bit_cast(Draw& d) {
  const DType from = d.dtype(0, true);
  const DType to = d.output_dtype(0, true);
  d.require(bit_width(from) == bit_width(to) && (to != DType::Bool || from == to));
  d.set_type("to", to);
  d.input(0, d.shape(), {-100, 100});
}

}  // namespace

void add_elementwise_ops(Recipes& registry) {
  registry.add(
      "Abs Asinh Atan BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor HardSwish IsNaN Mish Neg Not Reciprocal "
      "Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Tanh",
      [](Draw& d) { unary(d, kAnything); });
  registry.add("Acos Asin Atanh Tan", [](Draw& d) { unary(d, {-1.125, 1.125, false, false, !d.is("Tan")}); });
  registry.add("Acosh Log Log1p Sqrt", [](Draw& d) { unary(d, {-1, 9, false, false, true}); });
  registry.add("Celu Elu GeGLU Gelu HardSigmoid LeakyRelu Selu Shrink SwiGLU Swish ThresholdedRelu", activation);
  registry.add("IsInf", is_inf);
  registry.add("Add And BitwiseAnd BitwiseOr BitwiseXor Mul Or Sub Xor",
               [](Draw& d) { binary(d, kAnything, kAnything); });
  registry.add("Equal Greater GreaterOrEqual Less LessOrEqual", [](Draw& d) {
    const Fill fill{-2, 2, d.percent(60), false, true};
    binary(d, fill, fill);
  });
  registry.add("Div Mod", division);
  registry.add("Pow", power);
  registry.add("BitShift", shift);
  registry.add("Max Mean Min Sum", variadic);
  registry.add("Where", where);
  registry.add("Clip", clip);
  registry.add("PRelu", prelu);
  registry.add("Dropout", dropout);
  registry.add("Cast CastLike", cast);
  registry.add("BitCast", bit_cast);
}

}  // namespace nnferry::cases::sweep

// Arithmetic, element by element.

#include <cmath>
#include <numbers>

#include "nnferry/build/arithmetic.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

using Binary = std::function<Value*(Builder&, Value*, Value*)>;

Convert binary(const Binary& compute) {
  return [=](Op& op, Builder& b) {
    const auto [x, y] = binary_operands(op, b);
    return compute(b, x, y);
  };
}

/// `logical` is what the operator does to booleans.
Convert arithmetic(const char* name, const char* logical) {
  return binary(
      [=](Builder& b, Value* x, Value* y) { return b.op(dtype_of(x) == DType::Bool ? logical : name, {x, y}); });
}

Convert of_reals(const std::function<Value*(Builder&, Value*)>& compute) {
  return [=](Op& op, Builder& b) { return compute(b, as_real(b, op.input("x"))); };
}

Convert of_reals(const char* name) {
  return of_reals([=](Builder& b, Value* x) { return b.op(name, {x}); });
}

/// The result of rounding an integer has the type that the file records.
Convert rounding(const std::function<Value*(Op&, Builder&, Value*)>& compute) {
  return [=](Op& op, Builder& b) {
    Value* x = op.input("x");
    if (is_float(dtype_of(x))) return compute(op, b, x);
    if (op.integer("decimals", 0) < 0) fail("it rounds integers to tens");
    return is_float(op.declared("out").dtype) ? b.cast(x, op.declared("out").dtype) : x;
  };
}

Value* is_negative(Builder& b, Value* x) { return b.op("Less", {x, b.scalar_like(x, 0)}); }
Value* is_zero(Builder& b, Value* x) { return b.op("Equal", {x, b.scalar_like(x, 0)}); }
Value* truncate(Builder& b, Value* x) { return truncated({b, x}).value(); }
Value* remainder(Builder& b, Value* x, Value* y) { return floor_remainder({b, x}, {b, y}).value(); }

Value* floor_divide(Builder& b, Value* x, Value* y) {
  if (!is_float(dtype_of(x))) return floor_quotient({b, x}, {b, y}).value();
  Value* rest = b.op("Mod", {x, y}, {{"fmod", 1}});
  Value* is_opposed = is_negative(b, b.mul(b.op("Sign", {rest}), y));
  Value* quotient = b.sub(b.op("Round", {b.div(b.sub(x, rest), y)}), b.cast(is_opposed, dtype_of(x)));
  return b.where(is_zero(b, y), b.div(x, y), quotient);
}

Value* divide(Op& op, Builder& b) {
  const auto [x, y] = binary_operands(op, b);
  const DType result = op.declared("out").dtype;
  if (op.is_legacy() || is_float(dtype_of(x)) || !is_float(result)) return b.div(x, y);
  return b.div(b.cast(x, result), b.cast(y, result));
}

/// The larger or smaller, unless that is NaN and the other is not.
Convert ignoring_nan(const char* name) {
  return binary([=](Builder& b, Value* x, Value* y) {
    if (!is_float(dtype_of(x))) return b.op(name, {x, y});
    return b.op(name, {b.where(b.op("IsNaN", {x}), y, x), b.where(b.op("IsNaN", {y}), x, y)});
  });
}

Value* heaviside(Builder& b, Value* x, Value* y) {
  return b.where(is_zero(b, x), y, b.cast(b.op("Greater", {x, b.scalar_like(x, 0)}), dtype_of(x)));
}

Value* copy_sign(Builder& b, Value* x, Value* y) {
  Value* size = b.op("Abs", {x});
  return b.where(has_sign_bit({b, y}).value(), b.op("Neg", {size}), size);
}

Value* angle_of(Builder& b, Value* y, Value* x) {
  const DType dtype = is_float(dtype_of(x)) ? dtype_of(x) : DType::Float64;
  return arc_tangent(Term(b, y).cast(dtype), Term(b, x).cast(dtype)).value();
}

/// Near zero, a second term puts back what rounding took from 1 + x.
Value* log_one_plus(Builder& b, Value* x) {
  Value* sum = b.add(x, 1);
  Value* log = b.op("Log", {sum});
  return b.where(b.op("Less", {b.op("Abs", {x}), b.scalar_like(x, 0.5)}),
                 b.add(log, b.div(b.sub(x, b.sub(sum, 1)), sum)), log);
}

Value* exp_minus_one(Builder& b, Value* x) { return b.mul(b.op("Tanh", {b.mul(x, 0.5)}), b.add(b.op("Exp", {x}), 1)); }

/// Paddle 2 sends halves away from zero, and Paddle 3 to the even neighbour.
Value* round(Op& op, Builder& b, Value* x) {
  const std::int64_t decimals = op.integer("decimals", 0);
  const double scale = std::pow(10.0, std::abs(static_cast<double>(decimals)));
  x = decimals < 0 ? b.div(x, scale) : b.mul(x, scale);
  Value* whole = op.is_legacy() ? rounded_away({b, x}).value() : b.op("Round", {x});
  return decimals < 0 ? b.mul(whole, scale) : b.div(whole, scale);
}

/// The factor and the bias take the type of `x`, even where that is an integer.
Value* scale(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* factor = op.scalar("scale", dtype_of(x), 1);
  const auto times = [&](Value* y) { return constant_floats(factor) == Floats{1} ? y : b.mul(y, factor); };
  Value* bias = op.scalar("bias", dtype_of(x), 0);
  const auto plus = [&](Value* y) { return constant_floats(bias) == Floats{0} ? y : b.add(y, bias); };
  return op.flag("bias_after_scale", true) ? plus(times(x)) : times(plus(x));
}

Value* power(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* exponent = op.scalar("y", dtype_of(x), 1);
  if (Value* given = op.optional_input("FactorTensor")) exponent = b.cast(b.as_scalar(given), dtype_of(x));
  return b.op("Pow", {x, exponent});
}

Value* clip(Op& op, Builder& b) {
  Value* x = op.input("x");
  const auto bound = [&](std::string_view name) { return op.has(name) ? op.scalar(name, dtype_of(x)) : nullptr; };
  return b.op("Clip", {x, bound("min"), bound("max")});
}

Value* add_all(Op& op, Builder& b) {
  const Values terms = promote(b, op.inputs("inputs"));
  Value* sum = terms.front();
  for (std::size_t i = 1; i < terms.size(); ++i) sum = b.add(sum, terms[i]);
  return sum;
}

Value* absolute(Op& op, Builder& b) {
  Value* parts = op.complex_input("x");
  return parts != nullptr ? b.reduce("ReduceL2", parts, {-1}) : b.op("Abs", {op.input("x")});
}

Value* interpolate(Op& op, Builder& b) {
  const Values all = promote(b, {op.input("x"), op.input("y"), op.input("weight")});
  return b.add(all[0], b.mul(all[2], b.sub(all[1], all[0])));
}

}  // namespace

void add_elementwise_ops(Converters& r) {
  r.add("add: x y -> out | elementwise_add", arithmetic("Add", "Or"));
  r.add("subtract: x y -> out | elementwise_sub | minus", arithmetic("Sub", "Xor"));
  r.add("multiply: x y -> out | elementwise_mul", arithmetic("Mul", "And"));
  r.add("maximum: x y -> out | elementwise_max", arithmetic("Max", "Or"));
  r.add("minimum: x y -> out | elementwise_min", arithmetic("Min", "And"));
  r.add("elementwise_pow: x y -> out | =", arithmetic("Pow", "Pow"));
  r.add("divide: x y -> out | elementwise_div", divide);
  r.add("floor_divide: x y -> out | elementwise_floordiv", binary(floor_divide));
  r.add("trunc_divide: x y -> out", binary([](Builder& b, Value* x, Value* y) {
          return is_float(dtype_of(x)) ? truncate(b, b.div(x, y)) : b.div(x, y);
        }));
  r.add("remainder: x y -> out | elementwise_mod", binary(remainder));
  r.add("fmax: x y -> out | elementwise_fmax", ignoring_nan("Max"));
  r.add("fmin: x y -> out | elementwise_fmin", ignoring_nan("Min"));
  r.add("heaviside: x y -> out | elementwise_heaviside", binary(heaviside));
  r.add("copysign: x y -> out", binary(copy_sign));
  r.add("atan2: x y -> out | =: X1 X2 -> Out", binary(angle_of));
  r.add("add_n: inputs* -> out | sum", add_all);
  r.add("lerp: x y weight -> out | =: X Y Weight -> Out", interpolate);
  r.add("scale: x scale -> out | =: X ScaleTensor/@scale -> Out", scale);
  r.add("pow: x -> out | = {y=factor}", power);
  r.add("clip: x min max -> out | =: X Min/@min Max/@max -> Out", clip);
  r.add("increment: x -> out | = {value=step}",
        [](Op& op, Builder& b) { return b.add(op.input("x"), op.real("value", 1)); });

  for (const char* name : {"Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cos", "Cosh", "Erf", "Exp", "Log",
                           "Reciprocal", "Sin", "Sinh", "Sqrt", "Tan", "Tanh"})
    r.add(fmt::format("{:c}{}: x -> out | =", static_cast<char>(*name - 'A' + 'a'), std::string_view(name).substr(1)),
          of_reals(name));
  r.add("rsqrt: x -> out | =", of_reals([](Builder& b, Value* x) { return b.op("Reciprocal", {b.op("Sqrt", {x})}); }));
  r.add("log2: x -> out | =",
        of_reals([](Builder& b, Value* x) { return b.div(b.op("Log", {x}), std::numbers::ln2); }));
  r.add("log10: x -> out | =",
        of_reals([](Builder& b, Value* x) { return b.div(b.op("Log", {x}), std::numbers::ln10); }));
  r.add("log1p: x -> out | =", of_reals(log_one_plus));
  r.add("expm1: x -> out | =", of_reals(exp_minus_one));
  r.add("abs: x -> out | =", absolute);
  r.add("sign: x -> out | =", [](Op& op, Builder& b) { return b.op("Sign", {op.input("x")}); });
  r.add("square: x -> out | =", [](Op& op, Builder& b) { return b.mul(op.input("x"), op.input("x")); });
  r.add("floor: x -> out | =", rounding([](Op& /*op*/, Builder& b, Value* x) { return b.op("Floor", {x}); }));
  r.add("ceil: x -> out | =", rounding([](Op& /*op*/, Builder& b, Value* x) { return b.op("Ceil", {x}); }));
  r.add("trunc: x -> out | =", rounding([](Op& /*op*/, Builder& b, Value* x) { return truncate(b, x); }));
  r.add("round: x -> out | =", rounding(round));
  r.add("rint: x -> out", rounding(round));
}

}  // namespace nnferry::paddle

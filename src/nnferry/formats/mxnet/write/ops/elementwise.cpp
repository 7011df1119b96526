// Arithmetic, comparisons, logic and casts.

#include <array>
#include <limits>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Converter variadic(Sym (*combine)(const Sym&, const Sym&), bool averages = false) {
  return [=](Op& op) {
    Sym y = op.input(0);
    const std::size_t count = op.node().inputs().size();
    for (std::size_t slot = 1; slot < count; ++slot) y = combine(y, op.input(slot));
    op.result(averages ? y / static_cast<double>(count) : y);
  };
}

/// By repeated squaring, for a result that a double does not hold. Its exponent is then below 64.
Sym whole_power(Sym base, Sym exponent) {
  Sym result = as_tensor(1, base);
  for (int bit = 0; bit < 6; ++bit) {
    const Sym half = exponent / 2;
    result = where(unequal(half * 2, exponent), result * base, result);
    base = base * base;
    exponent = half;
  }
  return result;
}

void convert_pow(Op& op) {
  const Sym base = op.input(0);
  const Sym exponent = op.input(1);
  const std::optional<Tensor> known = op.known(1);
  if (known && known->size() == 1 && known->rank() <= base.rank() && known->floats().front() == 2)
    return op.result(base * base);
  if (base.dtype == exponent.dtype && is_float(base.dtype)) return op.result(power(base, exponent));
  const Sym real = power(cast(base, DType::Float64), cast(exponent, DType::Float64));
  if (base.dtype != DType::Int64 || !is_integer(exponent.dtype)) return op.result(real);
  op.result(where(less(absolute(real), 0x1p53), cast(real, base.dtype), whole_power(base, cast(exponent, base.dtype))));
}

Sym sign(const Sym& x) {
  const Sym y = cast(greater(x, 0), x.dtype) - cast(less(x, 0), x.dtype);
  return is_float(x.dtype) ? where(equal(x, x), y, x) : y;
}

void convert_clip(Op& op) {
  Sym x = op.input();
  if (op.has(1)) x = maximum(x, op.scalar(1));
  op.result(op.has(2) ? minimum(x, op.scalar(2)) : x);
}

void convert_is_inf(Op& op) {
  const Sym x = op.input();
  const double nothing = std::numeric_limits<double>::quiet_NaN();
  const Sym is_highest = equal(x, op.flag("detect_positive", true) ? kInfinity : nothing);
  op.result(is_highest + equal(x, op.flag("detect_negative", true) ? -kInfinity : nothing));
}

void convert_cast(Op& op) {
  op.ignore({"to", "saturate", "round_mode"});  // The last two are for 8-bit floats, which are refused.
  const Sym x = op.input();
  op.result(op.node().output()->type.dtype == DType::Bool ? unequal(x, 0) : x);
}

Sym bitwise(std::string_view name, const Sym& a, const Sym& b) {
  const Sym wide = expand(a, b.shape);
  return a.net->apply(name, {wide, expand(b, a.shape)}, {}, a.dtype, wide.shape);
}

Sym bitwise_or(const Sym& a, const Sym& b) { return bitwise("_npi_bitwise_or", a, b); }
Sym bitwise_xor(const Sym& a, const Sym& b) { return bitwise("_npi_bitwise_xor", a, b); }

void convert_bit_shift(Op& op) {
  const bool is_left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  const Sym x = cast(op.input(0), DType::Int64);
  const Sym given = cast(op.input(1), DType::Int64);
  const Sym count = where(less(given, 0), 64, minimum(given, 64));
  Ints powers(65);
  for (int bit = 0; bit < 64; ++bit) powers[bit] = static_cast<std::int64_t>(std::uint64_t{1} << bit);
  const Sym table = op.net().constant(Tensor::of(powers));
  if (is_left) return op.result(x * take(table, count, 0));
  // The complement of a negative number shifts as a positive one does.
  const Sym is_negative = less(x, 0);
  const Sym shifted =
      where(is_negative, -1 - x, x) / take(table, minimum(count, 62), 0) * cast(less(count, 63), x.dtype);
  op.result(where(is_negative, -1 - shifted, shifted));
}

}  // namespace

void add_elementwise_ops(Converters& registry) {
  using X = const Sym&;
  constexpr std::array<std::pair<std::string_view, std::string_view>, 20> kFunctions{
      {{"Acos", "arccos"},   {"Acosh", "arccosh"}, {"Asin", "arcsin"}, {"Asinh", "arcsinh"}, {"Atan", "arctan"},
       {"Atanh", "arctanh"}, {"Ceil", "ceil"},     {"Cos", "cos"},     {"Cosh", "cosh"},     {"Exp", "exp"},
       {"Expm1", "expm1"},   {"Floor", "floor"},   {"Log", "log"},     {"Log1p", "log1p"},   {"Sigmoid", "sigmoid"},
       {"Sin", "sin"},       {"Sinh", "sinh"},     {"Sqrt", "sqrt"},   {"Tan", "tan"},       {"Tanh", "tanh"}}};
  for (const auto& [onnx, mxnet] : kFunctions)
    registry.add(onnx, [name = mxnet](Op& op) { op.result(unary(name, op.input())); });
  registry.add_unary("Erf", [](X x) { return unary("erf", is_float(x.dtype) ? x : cast(x, DType::Float64)); });
  registry.add_unary("Abs", absolute);
  registry.add_unary("Neg", [](X x) { return -x; });
  registry.add_unary("Reciprocal", [](X x) { return 1 / x; });
  registry.add_unary("Round", round_to_even);
  registry.add_unary("Sign", sign);
  registry.add_unary("IsNaN", [](X x) { return unequal(x, x); });
  registry.add("IsInf", convert_is_inf);
  registry.add("Cast", convert_cast);
  registry.add("Clip", convert_clip);

  registry.add_binary("Add", [](X a, X b) { return a + b; });
  registry.add_binary("Sub", [](X a, X b) { return a - b; });
  registry.add_binary("Mul", [](X a, X b) { return a * b; });
  registry.add_binary("Div", [](X a, X b) { return a / b; });
  registry.add("Pow", convert_pow);
  registry.add("Mod", [](Op& op) {
    const Sym a = op.input(0);
    op.result((op.flag("fmod") ? truncated_mod : floored_mod)(a, op.input(1)));
  });
  registry.add("Sum", variadic([](X a, X b) { return a + b; }));
  registry.add("Mean", variadic([](X a, X b) { return a + b; }, true));
  registry.add("Max", variadic(maximum));
  registry.add("Min", variadic(minimum));

  registry.add_binary("Equal", equal);
  registry.add_binary("Less", less);
  registry.add_binary("LessOrEqual", less_or_equal);
  registry.add_binary("Greater", greater);
  registry.add_binary("GreaterOrEqual", greater_or_equal);
  registry.add("Where", [](Op& op) {
    const Syms operands{op.input(0), op.input(1), op.input(2)};
    op.result(where(operands[0], operands[1], operands[2]));
  });

  registry.add_unary("Not", [](X x) { return 1 - x; });
  registry.add_binary("And", minimum);
  registry.add_binary("Or", maximum);
  registry.add_binary("Xor", unequal);
  registry.add_unary("BitwiseNot", [](X x) { return (is_unsigned(x.dtype) ? 255 : -1) - x; });
  registry.add_binary("BitwiseOr", bitwise_or);
  registry.add_binary("BitwiseXor", bitwise_xor);
  registry.add_binary("BitwiseAnd", [](X a, X b) { return bitwise_or(a, b) - bitwise_xor(a, b); });
  registry.add("BitShift", convert_bit_shift);
}

}  // namespace nnferry::mxnet::writing

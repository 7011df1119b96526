// Elementwise array functions. Those of small constants are worked out at once, so that tables of indices cost no
// nodes.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/mxnet/write/arrays.h"
#include "nnferry/graph/views.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kMostBroadcastAxes = 5;

/// Whether a double is a value of the type, and sums and products of two such are exact or properly rounded.
bool is_safe(double number, DType dtype) {
  if (is_float(dtype)) return true;
  const double bound = std::ldexp(1.0, std::min(bit_width(dtype) - 1, 26));
  return std::abs(number) < bound && (number >= 0 || !is_unsigned(dtype));
}

/// The elements of a small constant, broadcast to `dims`.
std::optional<Floats> numbers_of(const Sym& x, const Ints& dims) {
  if (!x.constant) return std::nullopt;
  const Floats own = x.constant->floats();
  if (!std::ranges::all_of(own, [&](double number) { return is_safe(number, x.dtype); })) return std::nullopt;
  Floats numbers;
  for (const std::int64_t index : broadcast_indices(x.constant->dims(), dims)) numbers.push_back(own[index]);
  return numbers;
}

using Formula = double (*)(double, double, double);

std::optional<Sym> evaluate(const Syms& operands, DType dtype, const Shape& shape, Formula formula) {
  const bool are_constant = std::ranges::all_of(operands, [](const Sym& x) { return x.constant.has_value(); });
  if (formula == nullptr || !are_constant) return std::nullopt;
  const Ints dims = fixed(shape);
  if (element_count(dims) > Net::kSmall) return std::nullopt;
  std::vector<Floats> columns;
  for (const Sym& x : operands) {
    std::optional<Floats> numbers = numbers_of(x, dims);
    if (!numbers) return std::nullopt;
    columns.push_back(*std::move(numbers));
  }
  columns.resize(3, columns.front());
  Floats results;
  for (std::size_t i = 0; i < columns[0].size(); ++i) {
    const double result = formula(columns[0][i], columns[1][i], columns[2][i]);
    if (!is_safe(result, dtype)) return std::nullopt;
    results.push_back(is_float(dtype) ? result : std::trunc(result));
  }
  return operands.front().net->constant(Tensor::from_floats(dtype, dims, results));
}

/// The number, if MXNet can take `x` as a setting of a node whose other operand is `other`.
std::optional<double> setting_for(const Sym& x, const Sym& other) {
  if (!x.constant || x.constant->size() != 1 || x.rank() > std::max<std::int64_t>(other.rank(), 1)) return std::nullopt;
  const double number = x.constant->floats().front();
  return is_spellable(number, x.dtype) ? std::optional(number) : std::nullopt;
}

struct Binary {
  std::string_view op;
  std::string_view with_number;  ///< The operator for a number on the right.
  std::string_view after_number;
  Formula formula = nullptr;
  std::optional<double> neutral;  ///< The number on the right that changes nothing.
};

Sym binary(const Binary& kind, const Sym& left, const Sym& right) {
  Sym a = as_tensor(left, right);
  Sym b = as_tensor(right, left);
  if (a.dtype != b.dtype) fail("its operands are {} and {}", name_of(a.dtype), name_of(b.dtype));
  Net& net = *a.net;
  const Shape shape = broadcast_shape(net, a.shape, b.shape);
  if (std::optional<Sym> known = evaluate({a, b}, a.dtype, shape, kind.formula)) return *std::move(known);
  if (const std::optional<double> number = setting_for(b, a)) {
    if (number == kind.neutral) return reshape(a, shape);
    return net.apply(kind.with_number, {a}, {{"scalar", *number}}, a.dtype, shape);
  }
  if (const std::optional<double> number = setting_for(a, b))
    return net.apply(kind.after_number, {b}, {{"scalar", *number}}, a.dtype, shape);
  if (std::ssize(shape) > kMostBroadcastAxes) {
    const Shape own = a.shape;
    a = expand(a, b.shape);
    b = expand(b, own);
  }
  // Never `elemwise_add`, which oneDNN's fusion with a convolution miscomputes.
  return net.apply(kind.op, {a, b}, {}, a.dtype, shape);
}

Sym compare(const Binary& kind, const Sym& a, const Sym& b) { return cast(binary(kind, a, b), DType::UInt8); }

}  // namespace

bool is_spellable(double number, DType dtype) {
  if (number == 0) return !std::signbit(number);
  // MXNet's own parser gets the last digit of a double wrong, which rounding to float32 hides.
  if (dtype == DType::Float32) return std::abs(number) >= 1e-30 && std::abs(number) <= 1e30;
  return std::abs(number) < 0x1p31 && number == std::trunc(number);
}

Sym as_tensor(const Sym& x, const Sym& like) { return x.net != nullptr ? x : like.net->scalar(like.dtype, x.number); }

Sym cast(const Sym& x, DType to) {
  if (x.dtype == to) return x;
  if (to != DType::Bool && to != DType::Float16 && x.dtype != DType::Bool) {
    if (std::optional<Sym> known = evaluate({x}, to, x.shape, [](double a, double, double) { return a; })) {
      known->name = x.name;
      return *std::move(known);
    }
  }
  if (x.is_foldable() && is_float(x.dtype) && is_float(to)) return x.viewed(view::cast(*x.constant, to), name_of(to));
  return x.net->apply("Cast", {x}, {{"dtype", to}}, to, x.shape);
}

Sym unary(std::string_view op, const Sym& x) {
  if (!is_float(x.dtype)) fail("MXNet computes {} only of floats", op);
  Formula formula = nullptr;
  if (op == "floor") formula = [](double a, double, double) { return std::floor(a); };
  if (op == "abs") formula = [](double a, double, double) { return std::abs(a); };
  if (std::optional<Sym> known = evaluate({x}, x.dtype, x.shape, formula)) return *std::move(known);
  // oneDNN would fuse these into the layer before them, and its own forms lose NaNs.
  const bool would_fuse =
      x.net->is_made_by(x, "FullyConnected") && (op == "sqrt" || op == "exp" || op == "square" || op == "abs");
  const Sym apart = would_fuse ? x.net->apply("Cast", {x}, {{"dtype", x.dtype}}, x.dtype, x.shape) : x;
  return x.net->apply(op, {apart}, {}, x.dtype, x.shape);
}

Sym operator-(const Sym& x) { return is_float(x.dtype) ? x * -1 : 0 - x; }

Sym operator+(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return x + y; };
  const std::optional<double> neutral = is_integer(a.dtype) ? std::optional(0.0) : std::nullopt;
  return binary({"broadcast_add", "_plus_scalar", "_plus_scalar", formula, neutral}, a, b);
}

Sym operator-(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return x - y; };
  return binary({"broadcast_sub", "_minus_scalar", "_rminus_scalar", formula, 0}, a, b);
}

Sym operator*(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return x * y; };
  return binary({"broadcast_mul", "_mul_scalar", "_mul_scalar", formula, 1}, a, b);
}

Sym operator/(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return x / y; };
  return binary({"broadcast_div", "_div_scalar", "_rdiv_scalar", formula, 1}, a, b);
}

Sym truncated_mod(const Sym& a, const Sym& divisor) {
  const Sym b = as_tensor(divisor, a);
  if (is_integer(a.dtype)) {
    // The most negative number divided by -1 would kill the process.
    const Sym safe = is_unsigned(a.dtype) ? b : where(equal(b, -1), 1, b);
    return a - (a / safe * safe);
  }
  const Sym rest = binary({"broadcast_mod", "_mod_scalar", "_rmod_scalar"}, absolute(a), absolute(b));
  const Sym is_negative = maximum(less(a, 0), less(1 / a, 0));
  return where(equal(b, 0), std::numeric_limits<double>::quiet_NaN(), where(is_negative, -rest, rest));
}

Sym floored_mod(const Sym& a, const Sym& divisor) {
  const Sym b = as_tensor(divisor, a);
  Sym rest = truncated_mod(a, b);
  if (is_unsigned(a.dtype)) return rest;
  const Sym signed_rest = where(unequal(less(rest, 0), less(b, 0)), rest + b, rest);
  return where(equal(rest, 0), is_float(a.dtype) ? where(less(b, 0), -0.0, as_tensor(0, a)) : rest, signed_rest);
}

Sym power(const Sym& a, const Sym& b) {
  return binary({"broadcast_power", "_power_scalar", "_rpower_scalar", nullptr, 1}, a, b);
}

Sym absolute(const Sym& x) {
  if (is_unsigned(x.dtype)) return x;
  return is_float(x.dtype) ? unary("abs", x) : maximum(x, -x);  // MXNet's own goes through a double.
}

Sym round_to_even(const Sym& x) { return unary("_npi_around", x); }

Sym relu(const Sym& x) { return is_float(x.dtype) ? unary("relu", x) : maximum(x, 0); }

Sym softplus(const Sym& x) { return relu(x) + unary("log1p", unary("exp", -absolute(x))); }

Sym elu(const Sym& x, double alpha) { return where(less(x, 0), unary("expm1", x) * alpha, x); }

Sym maximum(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return std::isnan(x) || x > y ? x : y; };
  return binary({"broadcast_maximum", "_maximum_scalar", "_maximum_scalar", formula}, a, b);
}

Sym minimum(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) { return std::isnan(x) || x < y ? x : y; };
  return binary({"broadcast_minimum", "_minimum_scalar", "_minimum_scalar", formula}, a, b);
}

Sym clamp(const Sym& x, const Sym& low, const Sym& high) { return minimum(maximum(x, low), high); }

Sym equal(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) -> double { return x == y; };
  return compare({"broadcast_equal", "_equal_scalar", "_equal_scalar", formula}, a, b);
}

Sym unequal(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) -> double { return x != y; };
  return compare({"broadcast_not_equal", "_not_equal_scalar", "_not_equal_scalar", formula}, a, b);
}

Sym less(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) -> double { return x < y; };
  return compare({"broadcast_lesser", "_lesser_scalar", "_greater_scalar", formula}, a, b);
}

Sym less_or_equal(const Sym& a, const Sym& b) {
  const auto formula = [](double x, double y, double) -> double { return x <= y; };
  return compare({"broadcast_lesser_equal", "_lesser_equal_scalar", "_greater_equal_scalar", formula}, a, b);
}

Sym greater(const Sym& a, const Sym& b) { return less(b, a); }
Sym greater_or_equal(const Sym& a, const Sym& b) { return less_or_equal(b, a); }

Sym where(const Sym& condition, const Sym& yes, const Sym& no) {
  Net& net = *condition.net;
  Syms operands{condition, as_tensor(yes, no), as_tensor(no, yes)};
  const DType dtype = operands[1].dtype;
  if (operands[2].dtype != dtype) fail("its operands are {} and {}", name_of(dtype), name_of(operands[2].dtype));
  Shape shape;
  for (const Sym& x : operands) shape = broadcast_shape(net, shape, x.shape);
  const auto formula = [](double is_yes, double a, double b) { return is_yes != 0 ? a : b; };
  if (std::optional<Sym> known = evaluate(operands, dtype, shape, formula)) return *std::move(known);
  if (std::ssize(shape) <= kMostBroadcastAxes) return net.apply("_npi_where", operands, {}, dtype, shape);
  for (Sym& x : operands) x = expand(x, shape);
  return net.apply("where", operands, {}, dtype, shape);
}

}  // namespace nnferry::mxnet::writing

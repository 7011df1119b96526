#include <algorithm>
#include <cctype>
#include <cmath>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/graph/questions.h"

namespace nnferry::pytorch {
namespace {

using enum Elements;

auto infix(std::string_view symbol) {
  return [symbol](Op& op) {
    const Exprs x = op.operands({0, 1});
    op.result(py::binary(x[0], symbol, x[1]));
  };
}

/// The TorchScript exporter cannot combine a tensor with a Python bool.
auto logical(std::string_view symbol) {
  return [symbol](Op& op) {
    const Exprs x = op.operands({0, 1});
    for (const std::size_t slot : {0, 1}) {
      if (x[slot].kind() != Expr::Kind::Literal || x[slot].text() != (symbol == "&" ? "True" : "False")) continue;
      op.result(x[1 - slot]);
      return;
    }
    op.result(py::binary(op.input(0), symbol, op.input(1)));
  };
}

auto comparison(std::string_view symbol, std::string_view function) {
  return [=](Op& op) {
    if (op.node().input(0) == op.node().input(1)) {  // Linters take `x == x` for a slip.
      op.result(torch(function, {op.input(0), op.input(1)}));
    } else {
      infix(symbol)(op);
    }
  };
}

bool is_uint64(const Op& op) { return op.type().dtype == DType::UInt64; }

void convert_div(Op& op) {
  if (is_uint64(op)) {
    op.result(helper("divide_unsigned", op.inputs()));
  } else if (is_integer(op.dtype())) {
    op.result(torch("div", {op.input(0), op.operands({0, 1})[1], kw("rounding_mode", py::str("trunc"))}));
  } else {
    // PyTorch divides a number by a tensor through the reciprocal, which rounds twice.
    const Exprs x = op.operands({0, 1});
    const bool is_number = x[0].kind() == Expr::Kind::Literal || op.number(0);
    op.result(is_number && op.constant_floats(0) != Floats{1} ? torch("div", x) : x[0] / x[1]);
  }
}

void convert_mod(Op& op) {
  const bool truncates = op.flag("fmod");
  if (is_uint64(op)) {
    op.result(op.input(0) - (helper("divide_unsigned", op.inputs()) * op.input(1)));
  } else if (!truncates && is_float(op.dtype())) {
    op.result(helper("floor_modulo", op.inputs()));
  } else {
    const Expr divisor = op.operands({0, 1})[1];
    op.result(truncates ? torch("fmod", {op.input(0), divisor}) : py::binary(op.input(0), "%", divisor));
  }
}

void convert_pow(Op& op) {
  if (!is_float(op.dtype(0))) {
    op.result(helper("integer_power", op.inputs()));
    return;
  }
  const std::optional<Floats> fixed = op.constant_floats(1);
  if (fixed && fixed->size() == 1 && op.rank(1) <= op.rank(0).value_or(0)) {
    const double exponent = fixed->front();
    const bool is_whole = std::abs(exponent) < 1e6 && exponent == std::trunc(exponent);
    op.result(py::binary(op.input(0), "**", is_whole ? Expr(static_cast<std::int64_t>(exponent)) : op.scalar(1)));
  } else if (op.dtype(1) == op.dtype(0)) {
    infix("**")(op);
  } else {
    op.result(helper("mixed_power", op.inputs()));
  }
}

/// Combines any number of inputs, one statement at a time.
template <typename Combine>
Expr fold_inputs(Op& op, Combine combine) {
  Expr total = op.input(0);
  for (std::size_t slot = 1; slot < op.node().inputs().size(); ++slot) total = op.local(combine(total, op.input(slot)));
  return total;
}

auto extreme(std::string_view function, std::string_view bound) {
  return [=](Op& op) {
    for (const std::size_t slot : {1, 0}) {
      if (op.node().inputs().size() == 2 && op.number(slot) && !op.number(1 - slot) &&
          op.rank(slot) <= op.rank(1 - slot).value_or(0)) {
        op.result(op.input(1 - slot).method("clamp", {kw(bound, op.scalar(slot))}));
        return;
      }
    }
    op.result(fold_inputs(op, [&](const Expr& a, const Expr& b) { return torch(function, {a, b}); }));
  };
}

void convert_clip(Op& op) {
  if (is_trainable(op.dtype()) && constant_number(op.node().input(1)) == 0 && constant_number(op.node().input(2)) == 6)
    return op.result(functional("relu6", {op.input()}));
  const auto is_number = [&](std::size_t slot) { return !op.has(slot) || op.number(slot); };
  const bool takes_numbers = is_number(1) && is_number(2);
  const auto bound = [&](std::string_view name, std::size_t slot) {
    if (!op.has(slot) || takes_numbers) return kw_unless(!op.has(slot), name, op.scalar(slot));
    return kw(name, op.rank(slot) == 0 ? op.input(slot) : op.input(slot).method("squeeze"));
  };
  op.result(op.has(1) || op.has(2) ? op.input().method("clamp", {bound("min", 1), bound("max", 2)}) : op.input());
}

void convert_where(Op& op) {
  const auto is_number = [&](std::size_t slot) {
    return op.number(slot) && op.rank(slot) <= std::max(op.rank(0).value_or(0), op.rank(3 - slot).value_or(0));
  };
  if (is_trainable(op.dtype(1)) && op.number(1) && op.number(2) && std::max(op.rank(1), op.rank(2)) <= op.rank(0)) {
    const Expr rest = torch("full_like", {op.input(0), op.scalar(2), kw("dtype", op.dtype_of(op.dtype(1)))});
    op.result(rest.method("masked_fill", {op.input(0), op.scalar(1)}));
    return;
  }
  // One side stays a tensor, to give the result its type.
  const Expr yes = is_number(1) && !is_number(2) ? op.scalar(1) : op.input(1);
  op.result(torch("where", {op.input(0), yes, is_number(2) ? op.scalar(2) : op.input(2)}));
}

void convert_is_inf(Op& op) {
  const bool positive = op.flag("detect_positive", true);
  const bool negative = op.flag("detect_negative", true);
  if (positive || negative) {
    op.result(torch(positive && negative ? "isinf" : (positive ? "isposinf" : "isneginf"), {op.input()}));
  } else {
    op.result(torch("zeros_like", {op.input(), kw("dtype", op.dtype_of(DType::Bool))}));
  }
}

void convert_bit_shift(Op& op) {
  const bool is_left = op.choice("direction", {"LEFT", "RIGHT"}) == "LEFT";
  op.result(helper(is_left ? "shift_left" : "shift_right", {op.input(0), op.input(1), bit_width(op.type().dtype),
                                                            kw_unless(is_left || !is_uint64(op), "unsigned", true)}));
}

void convert_sign(Op& op) {
  if (is_unsigned(op.type().dtype)) {
    op.result(py::binary(op.input(), "!=", 0).method("to", {op.dtype_of(op.dtype())}));
  } else {
    op.result(is_float(op.dtype()) ? helper("sign", {op.input()}) : torch("sign", {op.input()}));
  }
}

}  // namespace

void add_arithmetic_ops(Converters& registry) {
  for (const std::string_view name :
       {"Acos",  "Acosh", "Asin",  "Asinh",      "Atan",  "Atanh",   "Ceil", "Cos",  "Cosh", "Erf", "Exp", "Expm1",
        "Floor", "Log",   "Log1p", "Reciprocal", "Round", "Sigmoid", "Sin",  "Sinh", "Sqrt", "Tan", "Tanh"}) {
    std::string function(name);
    function[0] = static_cast<char>(std::tolower(function[0]));
    registry.add(name, [function](Op& op) { op.result(torch(function, {op.input()})); });
  }
  registry.add("Abs", [](Op& op) { op.result(is_unsigned(op.dtype()) ? op.input() : torch("abs", {op.input()})); });
  registry.add("Neg", [](Op& op) { op.result(-op.input()); });
  registry.add("Sign", convert_sign, Computed);
  registry.add("IsNaN", [](Op& op) { op.result(torch("isnan", {op.input()})); }, Moved);
  registry.add("IsInf", convert_is_inf, Moved);

  registry.add("Add", infix("+"), Computed);
  registry.add("Sub", infix("-"), Computed);
  registry.add("Mul", infix("*"), Computed);
  registry.add("Div", convert_div, Computed);
  registry.add("Mod", convert_mod, Computed);
  registry.add("Pow", convert_pow);
  registry.add("Sum", [](Op& op) { op.result(fold_inputs(op, std::plus<Expr>())); });
  registry.add("Mean", [](Op& op) { op.result(fold_inputs(op, std::plus<Expr>()) / op.node().inputs().size()); });
  registry.add("Max", extreme("maximum", "min"), Ordered);
  registry.add("Min", extreme("minimum", "max"), Ordered);
  registry.add("Clip", convert_clip, Ordered);

  registry.add("Equal", comparison("==", "eq"), Moved);
  registry.add("Less", comparison("<", "lt"), Ordered);
  registry.add("LessOrEqual", comparison("<=", "le"), Ordered);
  registry.add("Greater", comparison(">", "gt"), Ordered);
  registry.add("GreaterOrEqual", comparison(">=", "ge"), Ordered);
  registry.add("Where", convert_where, Moved);

  for (const auto& [name, symbol] : {std::pair("And", "&"), std::pair("Or", "|"), std::pair("Xor", "^")}) {
    registry.add(name, logical(symbol));
    registry.add(std::string("Bitwise") + name, infix(symbol), Computed);
  }
  for (const std::string_view name : {"Not", "BitwiseNot"})
    registry.add(name, [](Op& op) { op.result(py::unary("~", op.input())); }, Computed);
  registry.add("BitShift", convert_bit_shift, Computed);
}

}  // namespace nnferry::pytorch

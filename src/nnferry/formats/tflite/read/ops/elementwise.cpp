#include <algorithm>
#include <cmath>

#include "nnferry/build/arithmetic.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/tables.h"

namespace nnferry::tflite {
namespace {

using Unary = std::function<Term(const Term&)>;
using Binary = std::function<Term(const Term&, const Term&)>;

Term floor_divide(const Term& x, const Term& y) {
  return is_float(x.dtype()) ? (x / y).apply("Floor") : floor_quotient(x, y);
}

/// The count is kept within the type's bits, and the sign stays.
Term shift_right(const Term& x, const Term& counts) {
  Ints powers = iota(std::min(bit_width(x.dtype()), 32));
  for (std::int64_t& power : powers) power = std::int64_t{1} << power;
  const Term wide = counts.cast(DType::Int64);
  const Term count = minimum(maximum(wide, wide.scalar(0)), wide.scalar(static_cast<double>(powers.size() - 1)));
  return floor_quotient(x.cast(DType::Int64), call("Gather", {ints_of(x.builder(), powers), count}));
}

void convert_sum(Op& op) {
  const Terms terms = op.inputs();
  Term sum = terms.front();
  for (std::size_t i = 1; i < terms.size(); ++i) sum = sum + terms[i];
  op.result(sum);
}

/// The first version lines a list of conditions up with the first axis.
void convert_select(Op& op) {
  const bool picks_rows = op.operation().type == "SELECT" && op.dims(0).size() == 1 && op.dims(1).size() > 1;
  if (picks_rows) op.keep_plain();
  const Terms all = op.inputs();
  if (all.size() != 3) fail("it needs three operands");
  const Term condition = picks_rows ? all[0].with_trailing_axes(all[1].rank() - 1) : all[0];
  if (all[1].dtype() != DType::Bool) return op.result(where(condition, all[1], all[2]));
  const Term chosen = condition & all[1];
  op.result(chosen | (~condition & all[2]));
}

void convert_prelu(Op& op) {
  const Term x = op.input(0);
  Term slope = op.input(1);
  if (slope.rank() == x.rank() && slope.rank() > 1 && slope.size(0).known() == 1 && slope.value()->constant)
    slope = {op.builder(), op.builder().reshaped(*slope.value(), *static_values({dims_of(slope.value()).begin() + 1,
                                                                                 dims_of(slope.value()).end()}))};
  op.result(call("PRelu", {x, slope}));
}

void convert_gelu(Op& op) {
  op.result(op.input().apply("Gelu", op.flag("approximate") ? Attributes{{"approximate", "tanh"}} : Attributes()));
}

void convert_sigmoid(Op& op) {
  const bool is_tanh = op.operation().type == "TANH";
  op.result(uses_tables(op) ? tabulated_sigmoid(op.input(), is_tanh) : op.input().apply(is_tanh ? "Tanh" : "Sigmoid"));
}

/// Counts the boundaries that are not above an element.
void convert_bucketize(Op& op) {
  const Term x = op.input();
  const Term real = is_float(x.dtype()) ? x : x.cast(DType::Float32);
  const Term boundaries = real.vector(op.attribute<Floats>("boundaries").value_or(Floats()));
  op.result((real.unsqueeze({-1}) >= boundaries).cast(DType::Int32).reduce("ReduceSum", {-1}, false));
}

/// It casts levels as they are, and takes the real part of a complex number.
void convert_cast(Op& op) {
  const DType to = op.result_info().dtype;
  if (op.held(0).imaginary != nullptr && to != DType::Complex64) op.take_any_operand();
  const Term x = op.stored(0);
  if (to != DType::Complex64) return op.result({.value = x.cast(to).value(), .is_first = op.is_first()});
  const Term real = x.cast(DType::Float32);
  op.result({.value = real.value(), .is_first = op.is_first(), .imaginary = real.filled(real.sizes(), 0).value()});
}

void convert_bitcast(Op& op) {
  const Term x = op.stored(0);
  const DType to = op.result_info().dtype;
  if (bit_width(x.dtype()) != bit_width(to)) fail("it changes the width of its elements");
  op.result(is_integer(x.dtype()) && is_integer(to) ? x.cast(to)
                                                    : x.apply("BitCast", {{"to", static_cast<std::int64_t>(to)}}));
}

}  // namespace

void add_elementwise_ops(Converters& r) {
  const auto unary = [&](std::string_view names, const Unary& compute) {
    r.add(names, [=](Op& op) { op.result(compute(op.input())); }, Layout::Any);
  };
  const auto binary = [&](std::string_view names, const Binary& compute) {
    const auto convert = [=](Op& op) {
      const Term x = op.input(0);
      op.result(op.activated(compute(x, op.input(1))));
    };
    r.add(names, convert, Layout::Any);
  };
  using Pairs = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& [names, onnx] : Pairs{{"ABS", "Abs"},
                                         {"CEIL", "Ceil"},
                                         {"COS", "Cos"},
                                         {"ELU", "Elu"},

                                         {"FLOOR", "Floor"},
                                         {"HARD_SWISH", "HardSwish"},

                                         {"LOGICAL_NOT", "Not"},

                                         {"NEG", "Neg"},
                                         {"RELU", "Relu"},
                                         {"ROUND", "Round"},
                                         {"SIGN", "Sign"},
                                         {"SIN", "Sin"},
                                         {"SQRT", "Sqrt"}})
    unary(names, [name = onnx](const Term& x) { return x.apply(name); });
  for (const auto& [names, onnx] : Pairs{{"ADD STABLEHLO_ADD", "Add"},
                                         {"SUB", "Sub"},
                                         {"MUL STABLEHLO_MULTIPLY", "Mul"},
                                         {"DIV", "Div"},
                                         {"POW", "Pow"},
                                         {"MAXIMUM STABLEHLO_MAXIMUM", "Max"},
                                         {"MINIMUM STABLEHLO_MINIMUM", "Min"},
                                         {"EQUAL", "Equal"},
                                         {"LESS", "Less"},
                                         {"LESS_EQUAL", "LessOrEqual"},
                                         {"GREATER", "Greater"},
                                         {"GREATER_EQUAL", "GreaterOrEqual"},
                                         {"LOGICAL_AND", "And"},
                                         {"LOGICAL_OR", "Or"},
                                         {"BITWISE_XOR", "BitwiseXor"}})
    binary(names, [name = onnx](const Term& x, const Term& y) { return call(name, {x, y}); });
  unary("RELU6", [](const Term& x) { return x.clip(x.scalar(0), x.scalar(6)); });
  unary("RELU_0_TO_1", [](const Term& x) { return x.clip(x.scalar(0), x.scalar(1)); });
  unary("RELU_N1_TO_1", [](const Term& x) { return x.clip(x.scalar(-1), x.scalar(1)); });

  const auto with_table = [&](std::string_view names, const Unary& compute, double (*function)(double)) {
    r.add(
        names, [=](Op& op) { op.result(uses_tables(op) ? tabulated(op, function) : compute(op.input())); },
        Layout::Any);
  };
  with_table("EXP", [](const Term& x) { return x.apply("Exp"); }, [](double x) { return std::exp(x); });
  with_table("LOG", [](const Term& x) { return x.apply("Log"); }, [](double x) { return x > 0 ? std::log(x) : -1e30; });
  with_table(
      "RSQRT", [](const Term& x) { return x.apply("Sqrt").apply("Reciprocal"); },
      [](double x) { return x > 0 ? 1 / std::sqrt(x) : 1e30; });
  r.add("LOGISTIC TANH", convert_sigmoid, Layout::Any);

  unary("SQUARE", [](const Term& x) { return x * x; });
  unary("ZEROS_LIKE", [](const Term& x) {
    return Term(x.builder(), x.builder().full(x.apply("Shape").value(), x.scalar(0).value()));
  });
  binary("NOT_EQUAL", [](const Term& x, const Term& y) { return ~equal(x, y); });
  binary("SQUARED_DIFFERENCE", [](const Term& x, const Term& y) {
    const Term gap = x - y;
    return gap * gap;
  });
  binary("FLOOR_DIV", floor_divide);
  binary("FLOOR_MOD", floor_remainder);
  binary("ATAN2", arc_tangent);
  binary("RIGHT_SHIFT", shift_right);
  r.add(
      "LEAKY_RELU", [](Op& op) { op.result(op.input().apply("LeakyRelu", {{"alpha", op.real("alpha", 0)}})); },
      Layout::Any);
  r.add("CAST", convert_cast, Layout::Any);
  r.add("BITCAST", convert_bitcast, Layout::Any, Elements::Moved);
  r.add("ADD_N", convert_sum, Layout::Any);
  r.add("SELECT SELECT_V2", convert_select, Layout::Any);
  r.add("PRELU", convert_prelu, Layout::Any);
  r.add("GELU", convert_gelu, Layout::Any);
  r.add("BUCKETIZE", convert_bucketize, Layout::Any);
}

}  // namespace nnferry::tflite

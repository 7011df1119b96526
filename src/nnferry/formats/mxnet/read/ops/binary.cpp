#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

using Function = Term (*)(const Term&, const Term&);

/// With the divisor's sign, and 0 for a divisor of 0.
Term modulo(const Term& a, const Term& b) {
  const Term is_zero = equal(b, b.scalar(0));
  if (!is_float(a.dtype())) return call("Mod", {a, b + is_zero.cast(b.dtype())});
  const Term rest = call("Mod", {a, b}, {{"fmod", 1}});
  const Term has_other_sign = ((rest < 0) & (b > 0)) | ((rest > 0) & (b < 0));
  return where(is_zero, a.scalar(0), where(has_other_sign, rest + b, rest));
}

Term power(const Term& a, const Term& b) {
  if (is_float(a.dtype())) return call("Pow", {a, b});
  // MXNet raises integers in float32.
  return call("Pow", {a.cast(DType::Float32), b.cast(DType::Float32)}).cast(a.dtype());
}

/// Scaled, so that the squares cannot overflow.
Term hypotenuse(const Term& a, const Term& b) {
  const Term larger = maximum(a.apply("Abs"), b.apply("Abs"));
  const Term smaller = minimum(a.apply("Abs"), b.apply("Abs"));
  const Term ratio = where(equal(smaller, larger), a.scalar(1), smaller / larger);
  return larger * (ratio * ratio + 1).apply("Sqrt");
}

Term logical(std::string_view op, const Term& a, const Term& b) {
  return call(op, {a.cast(DType::Bool), b.cast(DType::Bool)});
}

/// The names of one function's operators: on equal shapes, broadcasting, with a number, and with a number first.
struct Family {
  std::string_view elementwise;
  std::string_view broadcast;
  std::string_view scalar;
  std::string_view reversed;
  Function function;
};

void convert_pair(Op& op, Function function) {
  const Term a = op.input(0);
  // A weight is cast to the type of what it meets.
  const DType dtype = a.value()->constant ? op.input(1).dtype() : a.dtype();
  const Term b = op.input(1).value()->constant ? op.input(1).cast(dtype) : op.input(1);
  op.result(function(a.cast(dtype), b).cast(dtype));
}

void convert_with_number(Op& op, Function function, bool is_reversed) {
  // Gluon's numpy front end says when the number is no integer. Otherwise it is truncated to meet integers.
  const bool widens = !op.flag("is_int", true) && !is_float(op.input().dtype());
  const Term x = widens ? op.input().cast(DType::Float64) : op.input();
  const Term number = x.scalar(op.real("scalar", 1));
  const Term y = is_reversed ? function(number, x) : function(x, number);
  op.result(y.dtype() == DType::Bool ? y.cast(op.input().dtype()) : y);
}

void convert_add_n(Op& op) {
  op.ignore({"num_args"});
  Term sum;
  for (const Term& input : op.inputs()) sum = sum ? sum + input : input;
  op.result(sum);
}

/// A 1-D condition chooses rows.
void convert_where(Op& op) {
  const Term condition = op.input(0).cast(DType::Bool);
  op.result(where(condition.with_trailing_axes(op.input(1).rank() - condition.rank()), op.input(1), op.input(2)));
}

void relate_where(Relations& node) {
  for (const Slot slot : {1, 2}) {
    node.same_shape(slot, kResult);
    node.same_type(slot, kResult);
  }
  node.likely_same_rank(0, kResult);
}

void convert_amp_multicast(Op& op) {
  op.ignore({"num_outputs"});
  const auto width = [](const Term& x) { return bit_width(x.dtype()); };
  const Term model =
      op.flag("cast_narrow") ? std::ranges::min(op.inputs(), {}, width) : std::ranges::max(op.inputs(), {}, width);
  for (const Term& input : op.inputs()) {
    if (!is_float(input.dtype())) fail("it is given {}", name_of(input.dtype()));
    op.result(input.cast(model.dtype()), fmt::format("output{}", op.results().size()));
  }
}

}  // namespace

void add_binary_ops(Converters& registry) {
  using T = const Term&;
  const std::vector<Family> families{
      {"elemwise_add _add _plus _Plus", "broadcast_add broadcast_plus", "_plus_scalar _PlusScalar", "",
       [](T a, T b) { return a + b; }},
      {"elemwise_sub _sub _minus _Minus", "broadcast_sub broadcast_minus", "_minus_scalar _MinusScalar",
       "_rminus_scalar _RMinusScalar", [](T a, T b) { return a - b; }},
      {"elemwise_mul _mul _Mul", "broadcast_mul", "_mul_scalar _MulScalar", "", [](T a, T b) { return a * b; }},
      {"elemwise_div _div _Div", "broadcast_div", "_div_scalar _DivScalar", "_rdiv_scalar _RDivScalar",
       [](T a, T b) { return a / b; }},
      {"_mod _Mod", "broadcast_mod", "_mod_scalar _ModScalar", "_rmod_scalar _RModScalar", modulo},
      {"_power _Power", "broadcast_power", "_power_scalar _PowerScalar", "_rpower_scalar _RPowerScalar", power},
      {"_maximum _Maximum", "broadcast_maximum", "_maximum_scalar _MaximumScalar", "", maximum},
      {"_minimum _Minimum", "broadcast_minimum", "_minimum_scalar _MinimumScalar", "", minimum},
      {"_hypot _Hypot", "broadcast_hypot", "_hypot_scalar _HypotScalar", "", hypotenuse},
      {"_equal _Equal", "broadcast_equal", "_equal_scalar _EqualScalar", "", equal},
      {"_not_equal _Not_Equal", "broadcast_not_equal", "_not_equal_scalar _NotEqualScalar", "",
       [](T a, T b) { return ~equal(a, b); }},
      {"_greater _Greater", "broadcast_greater", "_greater_scalar _GreaterScalar", "", [](T a, T b) { return a > b; }},
      {"_greater_equal _Greater_Equal", "broadcast_greater_equal", "_greater_equal_scalar _GreaterEqualScalar", "",
       [](T a, T b) { return a >= b; }},
      {"_lesser _Lesser", "broadcast_lesser", "_lesser_scalar _LesserScalar", "", [](T a, T b) { return a < b; }},
      {"_lesser_equal _Lesser_Equal", "broadcast_lesser_equal", "_lesser_equal_scalar _LesserEqualScalar", "",
       [](T a, T b) { return call("LessOrEqual", {a, b}); }},
      {"_logical_and _Logical_And", "broadcast_logical_and", "_logical_and_scalar _LogicalAndScalar", "",
       [](T a, T b) { return logical("And", a, b); }},
      {"_logical_or _Logical_Or", "broadcast_logical_or", "_logical_or_scalar _LogicalOrScalar", "",
       [](T a, T b) { return logical("Or", a, b); }},
      {"_logical_xor _Logical_Xor", "broadcast_logical_xor", "_logical_xor_scalar _LogicalXorScalar", "",
       [](T a, T b) { return logical("Xor", a, b); }},
  };
  for (const Family& family : families) {
    const Function function = family.function;
    const auto on_pair = [function](Op& op) { convert_pair(op, function); };
    registry.add_elementwise(family.elementwise, on_pair);
    registry.add(family.broadcast, on_pair, broadcasts);
    registry.add_elementwise(family.scalar, [function](Op& op) { convert_with_number(op, function, false); });
    if (family.reversed.empty()) continue;
    registry.add_elementwise(family.reversed, [function](Op& op) { convert_with_number(op, function, true); });
  }
  registry.add_elementwise("add_n ElementWiseSum", convert_add_n);
  registry.add("where", convert_where, relate_where, "de");
  registry.add("amp_multicast", convert_amp_multicast, [](Relations& node) {
    for (const Slot input : node.inputs()) {
      if (!node.stored_dims(input)) node.likely_same_rank(input, kResult);
    }
  });
}

}  // namespace nnferry::mxnet::reading

// Comparisons, and operations on booleans and bits.

#include <algorithm>
#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// Whether it is a constant whose neighbours in its type are farther off than Paddle's margin for equality.
bool is_coarse(const Value* x) {
  const std::optional<Floats> numbers = is_single(x) ? constant_floats(x) : std::nullopt;
  return numbers && dtype_of(x) == DType::Float32 && std::abs(numbers->front()) >= 0.5;
}

/// Paddle 2 takes float32 and float64 numbers for equal if they differ by less than 1e-8.
Value* equal(Op& op, Builder& b) {
  const auto [x, y] = binary_operands(op, b);
  Value* same = b.op("Equal", {x, y});
  if (!op.is_legacy() || !is_float(dtype_of(x)) || bit_width(dtype_of(x)) < 32 || is_coarse(x) || is_coarse(y))
    return same;
  return b.op("Or", {same, b.op("Less", {b.op("Abs", {b.sub(x, y)}), b.scalar_like(x, 1e-8)})});
}

Convert ordering(const char* name) {
  return [=](Op& op, Builder& b) {
    const auto [x, y] = binary_operands(op, b);
    const DType dtype = dtype_of(x) == DType::Bool ? DType::Int32 : dtype_of(x);
    return b.op(name, {b.cast(x, dtype), b.cast(y, dtype)});
  };
}

Convert logical(const char* name) {
  return [=](Op& op, Builder& b) {
    return b.op(name, {b.cast(op.input("x"), DType::Bool), b.cast(op.input("y"), DType::Bool)});
  };
}

Convert bitwise(const char* name) {
  return [=](Op& op, Builder& b) {
    const Values operands = promote(b, op.has("y") ? Values{op.input("x"), op.input("y")} : Values{op.input("x")});
    return b.op(fmt::format("{}{}", dtype_of(operands[0]) == DType::Bool ? "" : "Bitwise", name), operands);
  };
}

Value* test(Builder& b, const char* name, Value* x) {
  return is_float(dtype_of(x)) ? b.op(name, {x}) : b.full(b.shape(x), b.scalar(DType::Bool, 0));
}

Value* is_finite(Builder& b, Value* x) { return b.op("Not", {b.op("Or", {test(b, "IsNaN", x), test(b, "IsInf", x)})}); }
Value* all_of(Builder& b, Value* truths) { return b.reduce("ReduceMin", truths, iota(rank_of(truths))); }

Value* is_close(Op& op, Builder& b) {
  const auto [x, y] = binary_operands(op, b);
  const auto margin = [&, dtype = dtype_of(x)](std::string_view name, double fallback) {
    // The legacy format has them as text, unless they are tensors.
    const std::string text = op.is_legacy() ? op.text(name) : "";
    return text.empty() ? op.scalar(name, dtype, fallback) : b.scalar(dtype, std::strtod(text.c_str(), nullptr));
  };
  Value* bound = b.add(b.mul(b.op("Abs", {y}), margin("rtol", 1e-5)), margin("atol", 1e-8));
  Value* close = b.op("Or", {b.op("Equal", {x, y}), b.op("LessOrEqual", {b.op("Abs", {b.sub(x, y)}), bound})});
  return op.flag("equal_nan") ? b.op("Or", {close, b.op("And", {test(b, "IsNaN", x), test(b, "IsNaN", y)})}) : close;
}

Value* equal_all(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* y = op.input("y");
  const auto no = [&] { return Values{b.scalar(DType::Bool, 0)}; };
  if (rank_of(x) != rank_of(y)) return no().front();
  const auto yes = [&] { return Values{all_of(b, equal(op, b))}; };
  op.ignore({"axis"});
  return dims_of(x) == dims_of(y) ? yes().front()
                                  : b.branch(all_of(b, b.op("Equal", {b.shape(x), b.shape(y)})), yes, no).front();
}

Value* where(Op& op, Builder& b) {
  const Values sides = promote(b, {op.input("x"), op.input("y")});
  return b.where(b.cast(op.input("condition"), DType::Bool), sides[0], sides[1]);
}

}  // namespace

void add_logic_ops(Converters& r) {
  r.add("equal: x y -> out | =", equal);
  r.add("not_equal: x y -> out | =", [](Op& op, Builder& b) { return b.op("Not", {equal(op, b)}); });
  r.add("less_than: x y -> out | =", ordering("Less"));
  r.add("less_equal: x y -> out | =", ordering("LessOrEqual"));
  r.add("greater_than: x y -> out | =", ordering("Greater"));
  r.add("greater_equal: x y -> out | =", ordering("GreaterOrEqual"));
  r.add("logical_and: x y -> out | =", logical("And"));
  r.add("logical_or: x y -> out | =", logical("Or"));
  r.add("logical_xor: x y -> out | =", logical("Xor"));
  r.add("logical_not: x -> out | =",
        [](Op& op, Builder& b) { return b.op("Not", {b.cast(op.input("x"), DType::Bool)}); });
  r.add("bitwise_and: x y -> out | =", bitwise("And"));
  r.add("bitwise_or: x y -> out | =", bitwise("Or"));
  r.add("bitwise_xor: x y -> out | =", bitwise("Xor"));
  r.add("bitwise_not: x -> out | =", bitwise("Not"));
  r.add("isnan: x -> out | isnan_v2", [](Op& op, Builder& b) { return test(b, "IsNaN", op.input("x")); });
  r.add("isinf: x -> out | isinf_v2", [](Op& op, Builder& b) { return test(b, "IsInf", op.input("x")); });
  r.add("isfinite: x -> out | isfinite_v2", [](Op& op, Builder& b) { return is_finite(b, op.input("x")); });
  // The first versions of these answer once for the whole tensor.
  for (const auto& [name, onnx] : {std::pair("isnan", "IsNaN"), std::pair("isinf", "IsInf")}) {
    r.add_legacy(fmt::format("{}: X -> Out", name), [onnx = onnx](Op& op, Builder& b) {
      return b.reduce("ReduceMax", b.flatten(test(b, onnx, op.input("X"))), {0}, true);
    });
  }
  r.add("isclose: x y rtol atol -> out | =: Input Other Rtol/@rtol Atol/@atol -> Out", is_close);
  r.add("allclose: x y rtol atol -> out | =: Input Other Rtol/@rtol Atol/@atol -> Out",
        [](Op& op, Builder& b) { return all_of(b, is_close(op, b)); });
  r.add("equal_all: x y -> out | =", equal_all);
  r.add("is_empty: x -> out | =",
        [](Op& op, Builder& b) { return b.op("Equal", {b.op("Size", {op.input("x")}), b.integer(0)}); });
  r.add("where: condition x y -> out | =: Condition X Y -> Out", where);
}

}  // namespace nnferry::paddle

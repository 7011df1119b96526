#include <cmath>
#include <numbers>

#include "nnferry/build/arithmetic.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

using Function = Term (*)(const Term&);

Term one_over(const Term& x) { return x.apply("Reciprocal"); }

/// Unlike ONNX's Sign, it takes NaN to 0.
Term sign(const Term& x) { return (x > 0).cast(x.dtype()) - (x < 0).cast(x.dtype()); }

/// Halves go down.
Term nearest(const Term& x) {
  const Term below = x.apply("Floor");
  return where(x - below > 0.5, x.apply("Ceil"), below);
}

/// Dividing by the step that 1 + x really took undoes its rounding, so that a tiny x keeps its digits.
Term log_one_plus(const Term& x) {
  const Term step = (x + 1) - 1;
  const Term plain = (x + 1).apply("Log");
  return where(equal(step, x.scalar(0)), x, where(x < 1, plain * (x / step), plain));
}

/// By e^x - 1 = tanh(x/2) (e^x + 1), which subtracts nothing.
Term exp_minus_one(const Term& x) { return (x * 0.5).apply("Tanh") * (x.apply("Exp") + 1); }

Term cube_root(const Term& x) { return x.apply("Sign") * call("Pow", {x.apply("Abs"), x.scalar(1.0 / 3)}); }

Term relu(const Term& x) { return is_float(x.dtype()) ? x.apply("Relu") : maximum(x, x.scalar(0)); }

void convert_cast(Op& op) {
  if (!op.text("dtype")) fail("it lacks the setting dtype");
  op.result(op.input().cast(op.dtype_setting("dtype", DType::Float32)));
}

/// It leaves all but float32 and the narrower floats as they are.
void convert_amp_cast(Op& op) {
  const Term x = op.input();
  const DType dtype = op.dtype_setting("dtype", x.dtype());
  op.result(is_float(x.dtype()) && x.dtype() != DType::Float64 ? x.cast(dtype) : x);
}

void convert_clip(Op& op) {
  const Term x = op.input();
  const double low = op.real("a_min");
  const double high = op.real("a_max");
  if (low > high) {
    op.result(where(x > high, x.scalar(high), x.scalar(low)));
  } else {
    op.result(x.clip(std::isinf(low) && low < 0 ? Term() : x.scalar(low),
                     std::isinf(high) && high > 0 ? Term() : x.scalar(high)));
  }
}

void convert_smooth_l1(Op& op) {
  const Term x = op.input();
  const double square = std::pow(op.real("scalar", 1), 2);
  op.result(where(x.apply("Abs") > 1 / square, x.apply("Abs") - 0.5 / square, x * x * (0.5 * square)));
}

void convert_div_sqrt_dim(Op& op) {
  const Term x = op.input();
  op.result(x / x.size(-1).scalar_like(x).apply("Sqrt"));
}

}  // namespace

void add_unary_ops(Converters& registry) {
  const auto add = [&](std::string_view names, Function function) {
    registry.add_elementwise(names, [function](Op& op) { op.result(function(op.input())); });
  };
  // Integers are whole already.
  const auto add_rounding = [&](std::string_view names, Function function) {
    registry.add_elementwise(
        names, [function](Op& op) { op.result(is_float(op.input().dtype()) ? function(op.input()) : op.input()); });
  };
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const Pair& pair : {Pair{"abs", "Abs"},     {"negative", "Neg"},      {"exp", "Exp"},
                           {"log", "Log"},         {"sqrt", "Sqrt"},         {"sin", "Sin"},
                           {"cos", "Cos"},         {"tan", "Tan"},           {"arcsin", "Asin"},
                           {"arccos", "Acos"},     {"arctan", "Atan"},       {"sinh", "Sinh"},
                           {"cosh", "Cosh"},       {"tanh", "Tanh"},         {"arcsinh", "Asinh"},
                           {"arccosh", "Acosh"},   {"arctanh", "Atanh"},     {"erf", "Erf"},
                           {"sigmoid", "Sigmoid"}, {"softsign", "Softsign"}, {"reciprocal", "Reciprocal"}}) {
    registry.add_elementwise(pair.first, [onnx = pair.second](Op& op) { op.result(op.input().apply(onnx)); });
  }
  add("_copy identity", [](const Term& x) { return x; });
  add("relu", relu);
  add("sign", sign);
  add("square", [](const Term& x) { return x * x; });
  add("rsqrt", [](const Term& x) { return one_over(x.apply("Sqrt")); });
  add("cbrt", cube_root);
  add("rcbrt", [](const Term& x) { return one_over(cube_root(x)); });
  add("log2", [](const Term& x) { return x.apply("Log") / std::numbers::ln2; });
  add("log10", [](const Term& x) { return x.apply("Log") / std::numbers::ln10; });
  add("log1p", log_one_plus);
  add("expm1", exp_minus_one);
  add("degrees", [](const Term& x) { return x * (180 / std::numbers::pi); });
  add("radians", [](const Term& x) { return x * (std::numbers::pi / 180); });
  add("logical_not", [](const Term& x) { return (~x.cast(DType::Bool)).cast(x.dtype()); });
  add_rounding("floor", [](const Term& x) { return x.apply("Floor"); });
  add_rounding("ceil", [](const Term& x) { return x.apply("Ceil"); });
  add_rounding("trunc", truncated);
  add_rounding("fix", truncated);
  add_rounding("round", rounded_away);
  add_rounding("rint", nearest);
  registry.add_elementwise("clip", convert_clip);
  registry.add_elementwise("smooth_l1", convert_smooth_l1);
  registry.add_elementwise("_contrib_div_sqrt_dim", convert_div_sqrt_dim);
  const auto relate_cast = [](Relations& node) {
    node.same_shape(0, kResult);
    node.has_type(kResult, node.dtype_setting("dtype", DType::Undefined));
  };
  registry.add("Cast cast", convert_cast, relate_cast, "e");
  registry.add("amp_cast", convert_amp_cast, relate_cast, "e");
}

}  // namespace nnferry::mxnet::reading

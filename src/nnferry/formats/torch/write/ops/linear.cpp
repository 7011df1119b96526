#include <algorithm>

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/ops/shared/quantized_layers.h"

namespace nnferry::pytorch {
namespace {

using Layout = LayerTensor::Layout;

Expr scaled(const Expr& x, double factor) { return factor == 1 ? x : py::float32(factor) * x; }

/// Whether each result is a single product.
bool is_outer_product(const Op& op) {
  return op.node().is("MatMul") && op.rank(0) > 1 && op.rank(1) > 1 && op.dim(0, -1) == 1 && op.dim(1, -2) == 1;
}

Expr matmul(Op& op, const Expr& a, const Expr& b) {
  if (is_integer(op.dtype())) return helper("multiply_integers", {a, b});
  if (!op.emitter().precision().is_exact_product(op.node())) return py::binary(a, "@", b);
  return is_outer_product(op) ? a * b : op.product(py::name("torch").attr("matmul"), {a, b});
}

/// A layer for the weight in slot 1. It takes the bias too, if `with_bias` is set and that is one number per output.
std::optional<Expr> linear_layer(Op& op, bool is_transposed, bool& with_bias) {
  if (op.constant(1) == nullptr || op.rank(1) != 2) return std::nullopt;
  const Value* weight = op.node().input(1);
  const std::int64_t outputs = op.constant(1)->dims()[is_transposed ? 0 : 1];
  const std::int64_t inputs = op.constant(1)->dims()[is_transposed ? 1 : 0];
  const bool keeps_layout = !is_transposed && weight->role != Role::Unstated;
  std::vector<LayerTensor> tensors{
      {"weight", weight, is_transposed || keeps_layout ? Layout::AsIs : Layout::Transposed}};

  const Tensor* bias = op.constant(2);
  with_bias =
      with_bias && bias != nullptr && bias->size() == outputs && (bias->rank() == 0 || bias->dims().back() == outputs);
  if (std::optional<Expr> layer = quantized_layer(op, "linear", "Linear", {inputs, outputs}, with_bias)) return layer;
  if (!op.is_weight(1)) return std::nullopt;
  with_bias = with_bias && op.is_weight(2);
  if (with_bias && bias->rank() == 1) tensors.push_back({"bias", op.node().input(2)});
  if (with_bias && bias->rank() != 1)
    tensors.push_back({"bias", op.node().input(2), Layout::Other, bias->reshaped({outputs})});
  const Exprs arguments{inputs, outputs, kw_unless(with_bias, "bias", false), op.layer_dtype(1)};
  return op.layer("linear", keeps_layout ? helper("TransposedLinear", arguments) : py::nn("Linear", arguments),
                  tensors);
}

void convert_gemm(Op& op) {
  const double alpha = op.real("alpha", 1);
  const double beta = op.real("beta", 1);
  const bool is_transposed = op.flag("transB");
  Expr x = op.input(0);
  if (op.flag("transA")) x = op.known_rank() > 1 ? x.attr("mT") : x;

  bool has_added_bias = alpha == 1 && beta == 1;
  Expr y;
  if (const std::optional<Expr> layer = linear_layer(op, is_transposed, has_added_bias)) {
    y = layer->call({x});
  } else {
    has_added_bias = false;
    y = matmul(op, x, is_transposed ? op.input(1).attr("T") : op.input(1));
  }
  const bool adds = op.has(2) && !has_added_bias && beta != 0;
  if (is_integer(op.dtype()) && (alpha != 1 || (adds && beta != 1))) {
    op.result(helper("scale_integers", {y, py::float32(alpha), adds ? op.input(2) : Expr(), py::float32(beta)}));
  } else {
    op.result(adds ? scaled(y, alpha) + scaled(op.input(2), beta) : scaled(y, alpha));
  }
}

void convert_matmul(Op& op) {
  std::vector<LayerTensor> tensors = quantizer_tensors(op, "input_grid", "input.");
  if (tensors.empty()) return op.result(matmul(op, op.input(0), op.input(1)));
  std::ranges::move(quantizer_tensors(op, "other_grid", "other."), std::back_inserter(tensors));
  std::ranges::move(quantizer_tensors(op, "output_grid", "output."), std::back_inserter(tensors));
  const Expr constructor =
      helper("QuantizedMatMul", {kw_unless(op.node().attributes.has("output_grid"), "rounds", false)});
  op.result(op.emitter().state().side_layer("matmul", constructor, tensors).call({op.input(0), op.input(1)}));
}

void convert_einsum(Op& op) {
  Exprs arguments = op.inputs();
  std::string equation = op.attribute<std::string>("equation").value_or("");
  std::erase(equation, ' ');
  arguments.insert(arguments.begin(), py::str(equation));
  op.result(is_integer(op.dtype()) ? helper("integer_einsum", arguments)
                                   : op.product(py::name("torch").attr("einsum"), arguments));
}

}  // namespace

void add_linear_ops(Converters& registry) {
  registry.add("Gemm", convert_gemm, Elements::Computed);
  registry.add("MatMul", convert_matmul, Elements::Computed);
  registry.add("Einsum", convert_einsum, Elements::Computed);
  registry.add("Det", [](Op& op) { op.result(helper("determinant", {op.input()})); });
}

}  // namespace nnferry::pytorch

#include "nnferry/torch/op.h"
#include "nnferry/torch/state.h"

namespace nnferry::pytorch {
namespace {

using Layout = LayerTensor::Layout;

Expr scaled(const Expr& x, double factor) { return factor == 1 ? x : py::float32(factor) * x; }

/// A layer for the weight in slot 1. It takes the bias too, if `with_bias` is set and that is one number per output.
std::optional<Expr> linear_layer(Op& op, bool is_transposed, bool& with_bias) {
  if (!op.is_weight(1) || op.rank(1) != 2) return std::nullopt;
  const Value* weight = op.node().input(1);
  const std::int64_t outputs = op.constant(1)->dims()[is_transposed ? 0 : 1];
  const std::int64_t inputs = op.constant(1)->dims()[is_transposed ? 1 : 0];
  const bool keeps_layout = !is_transposed && weight->role != Role::Unstated;
  std::vector<LayerTensor> tensors{
      {"weight", weight, is_transposed || keeps_layout ? Layout::AsIs : Layout::Transposed}};

  const Tensor* bias = op.constant(2);
  with_bias =
      with_bias && op.is_weight(2) && bias->size() == outputs && (bias->rank() == 0 || bias->dims().back() == outputs);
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
    y = py::binary(x, "@", is_transposed ? op.input(1).attr("T") : op.input(1));
  }
  const bool is_scaled = alpha != 1 || (op.has(2) && beta != 1);
  const auto real = [&](const Expr& value) {
    return is_scaled && is_integer(op.dtype()) ? value.method("double") : value;
  };
  y = scaled(real(y), alpha);
  if (op.has(2) && !has_added_bias && beta != 0) y = y + scaled(real(op.input(2)), beta);
  op.result(is_scaled && is_integer(op.dtype()) ? y.method("to", {op.dtype_of(op.dtype())}) : y);
}

void convert_einsum(Op& op) {
  Exprs arguments = op.inputs();
  // PyTorch widens an operand that it sums by itself, and then cannot multiply it with the others.
  const bool is_widened = is_integer(op.dtype()) && op.dtype() != DType::Int64;
  for (Expr& operand : arguments) operand = is_widened ? operand.method("long") : operand;
  std::string equation = op.attribute<std::string>("equation").value_or("");
  std::erase(equation, ' ');
  arguments.insert(arguments.begin(), py::str(equation));
  const Expr y = torch("einsum", arguments);
  op.result(is_widened ? y.method("to", {op.dtype_of(op.dtype())}) : y);
}

}  // namespace

void add_linear_ops(Registry& registry) {
  registry.add("Gemm", convert_gemm, Elements::Computed);
  registry.add("MatMul", [](Op& op) { op.result(py::binary(op.input(0), "@", op.input(1))); }, Elements::Computed);
  registry.add("Einsum", convert_einsum, Elements::Computed);
  registry.add("Det", [](Op& op) {
    const bool is_narrow = bit_width(op.dtype()) < 32;
    const Expr y = torch("det", {is_narrow ? op.input().method("float") : op.input()});
    op.result(is_narrow ? y.method("to", {op.dtype_of(op.dtype())}) : y);
  });
}

}  // namespace nnferry::pytorch

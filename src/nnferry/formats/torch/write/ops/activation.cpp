#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"

namespace nnferry::pytorch {
namespace {

auto plain(std::string_view function) {
  return [function](Op& op) { op.result(functional(function, {op.input()})); };
}

auto with_alpha(std::string_view function, float fallback) {
  return [=](Op& op) {
    const double alpha = op.real("alpha", fallback);
    op.result(functional(function, {op.input(), py::float32(alpha)}));
  };
}

void convert_gelu(Op& op) {
  const bool is_tanh = op.choice("approximate", {"none", "tanh"}) == "tanh";
  // F.gelu keeps few digits of its tail. That matters only where it gates a value of any size, as in GeGLU.
  const Node* user = op.node().output()->sole_user();
  const bool is_gate = user != nullptr && user->is("Mul") && !is_tanh;
  op.result(is_gate ? helper("gelu_gate", {op.input()})
                    : functional("gelu", {op.input(), kw_unless(!is_tanh, "approximate", py::str("tanh"))}));
}

void convert_hard_sigmoid(Op& op) {
  const double alpha = op.real("alpha", 0.2F);
  const double beta = op.real("beta", 0.5F);
  if (beta != 0.5) return op.result(((op.input() * py::float32(alpha)) + py::float32(beta)).method("clamp", {0, 1}));
  // Paddle's sixth is 0.1666667, which differs only by rounding.
  const bool is_native = alpha == 1.0F / 6 || alpha == 0.1666667F;
  op.result(functional("hardsigmoid", {is_native ? op.input() : py::float32(6 * alpha) * op.input()}));
}

void convert_selu(Op& op) {
  const Expr alpha = py::float32(op.real("alpha", 1.67326319217681884765625F));
  op.result(py::float32(op.real("gamma", 1.05070102214813232421875F)) * functional("elu", {op.input(), alpha}));
}

void convert_swish(Op& op) {
  const double alpha = op.real("alpha", 1);
  op.result(alpha == 1 ? functional("silu", {op.input()})
                       : op.input() * torch("sigmoid", {py::float32(alpha) * op.input()}));
}

/// Whether the slope is one number, or one for each channel, as `nn.PReLU` has it.
bool is_per_channel(const Op& op) {
  const Ints& dims = op.constant(1)->dims();
  if (!op.rank() || op.rank() < op.rank(1)) return false;
  const std::int64_t count = op.constant(1)->size();
  const std::int64_t channel_axis = std::ssize(dims) - op.known_rank() + 1;
  return count == 1 || (op.rank() >= 2 && channel_axis >= 0 && dims[channel_axis] == count && op.dim(0, 1) == count);
}

void convert_prelu(Op& op) {
  if (op.is_weight(1) && is_per_channel(op)) {
    const Tensor& slope = *op.constant(1);
    LayerTensor weight{"weight", op.node().input(1)};
    if (slope.rank() != 1)
      weight = {"weight", weight.value, LayerTensor::Layout::Other, slope.reshaped({slope.size()})};
    if (const std::optional<Expr> layer =
            op.layer("prelu", py::nn("PReLU", {slope.size(), op.layer_dtype(1)}), {weight})) {
      op.result(layer->call({op.input()}));
      return;
    }
  }
  const bool is_never_negative = is_unsigned(op.dtype());
  op.result(is_never_negative ? op.input()
                              : torch("where", {py::binary(op.input(), "<", 0), op.input() * op.input(1), op.input()}));
}

void convert_dropout(Op& op) {
  op.ignore({"seed"});
  const std::optional<Floats> ratio = op.has(1) ? op.constant_floats(1) : Floats{0.5};
  const bool never_trains = !op.has(2) || op.constant_ints(2) == Ints{0};
  if (!never_trains) {
    op.results(helper("dropout", {op.input(), op.has(1) ? op.scalar(1) : 0.5, op.scalar(2)}), 2);
    return;
  }
  // In eval mode this does nothing, as in ONNX. It drops again when the module is trained.
  const bool is_layer =
      ratio && ratio->size() == 1 && ratio->front() > 0 && ratio->front() < 1 && is_trainable(op.dtype());
  const std::optional<Expr> layer =
      is_layer ? op.layer("dropout", py::nn("Dropout", {py::float32(ratio->front())}), {}) : std::nullopt;
  op.result(layer ? layer->call({op.input()}) : op.input());
  op.result(1, torch("ones_like", {op.input(), kw("dtype", op.dtype_of(DType::Bool))}));
}

void convert_shrink(Op& op) {
  op.result(helper("shrink", {op.input(), py::float32(op.real("lambd", 0.5F)), py::float32(op.real("bias", 0))}));
}

}  // namespace

void add_activation_ops(Converters& registry) {
  registry.add("Relu", plain("relu"));
  registry.add("HardSwish", plain("hardswish"));
  registry.add("Mish", plain("mish"));
  registry.add("Softplus", plain("softplus"));
  registry.add("Softsign", plain("softsign"));
  registry.add("Celu", with_alpha("celu", 1));
  registry.add("Elu", with_alpha("elu", 1));
  registry.add("LeakyRelu", with_alpha("leaky_relu", 0.01F));
  registry.add("Gelu", convert_gelu);
  registry.add("HardSigmoid", convert_hard_sigmoid);
  registry.add("Selu", convert_selu);
  registry.add("Swish", convert_swish);
  registry.add("PRelu", convert_prelu);
  registry.add("Shrink", convert_shrink);
  registry.add("ThresholdedRelu", [](Op& op) {
    op.result(torch("where", {py::binary(op.input(), ">", py::float32(op.real("alpha", 1))), op.input(), 0}));
  });
  registry.add("Softmax",
               [](Op& op) { op.result(functional("softmax", {op.input(), kw("dim", op.integer("axis", -1))})); });
  registry.add("LogSoftmax", [](Op& op) { op.result(helper("log_softmax", {op.input(), op.integer("axis", -1)})); });
  registry.add("Hardmax", [](Op& op) { op.result(helper("hardmax", {op.input(), op.integer("axis", -1)})); });
  registry.add("Dropout", convert_dropout);
}

}  // namespace nnferry::pytorch

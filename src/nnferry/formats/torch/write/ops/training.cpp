// Losses, and single steps of optimizers.

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

/// PyTorch's losses have no gradient for the classes' weights, and their sums overflow in 16 bits.
bool has_native_loss(const Op& op) {
  return bit_width(op.dtype()) >= 32 && (!op.has(2) || (op.constant(2) != nullptr && !op.is_weight(2)));
}

Exprs loss_arguments(Op& op, const Expr& scores) {
  const std::string reduction = op.choice("reduction", {"mean", "sum", "none"});
  const std::optional<std::int64_t> ignored = op.attribute<std::int64_t>("ignore_index");
  return {scores, op.dtype(1) == DType::Int64 ? op.input(1) : op.input(1).method("long"),
          kw_unless(!op.has(2), "weight", op.input(2)), kw_unless(!ignored, "ignore_index", ignored.value_or(0)),
          kw_unless(reduction == "mean", "reduction", py::str(reduction))};
}

Expr likelihood_loss(Op& op, const Expr& log_probabilities) {
  const Exprs arguments = loss_arguments(op, log_probabilities);
  return has_native_loss(op) ? functional("nll_loss", arguments) : helper("likelihood_loss", arguments);
}

void convert_cross_entropy_loss(Op& op) {
  // `F.cross_entropy` rounds a small loss to zero.
  const Expr log_probabilities = op.local(helper("log_softmax", {op.input(), 1}));
  op.result(likelihood_loss(op, log_probabilities));
  op.result(1, log_probabilities);
}

/// After the rate and the step's number, the inputs are all tensors, all their gradients, then each kind of state.
/// The outputs are the same without the gradients.
void convert_optimizer(Op& op, std::string_view step, std::size_t state_kinds, const Exprs& options) {
  const std::size_t count = (op.node().inputs().size() - 2) / (state_kinds + 2);
  if (op.node().inputs().size() != 2 + (count * (state_kinds + 2)) ||
      op.node().outputs().size() != count * (state_kinds + 1)) {
    fail("each tensor needs {} inputs and {} outputs", state_kinds + 2, state_kinds + 1);
  }
  const Expr rate = op.rank(0) == 0 ? op.input(0) : op.input(0).method("reshape", {py::tuple({})});
  const Expr number = op.scalar(1);
  for (std::size_t i = 0; i < count; ++i) {
    Exprs arguments{rate, number};
    for (std::size_t kind = 0; kind < state_kinds + 2; ++kind) arguments.push_back(op.input(2 + (kind * count) + i));
    arguments.insert(arguments.end(), options.begin(), options.end());
    for (std::size_t kind = 0; const Expr& part : op.unpack(helper(step, arguments), state_kinds + 1))
      op.result((kind++ * count) + i, part);
  }
}

Expr option(Op& op, std::string_view name, float fallback = 0) {
  return kw(name, py::float32(op.real(name, fallback)));
}

void convert_adagrad(Op& op) {
  convert_optimizer(op, "adagrad_step", 1,
                    {option(op, "decay_factor"), option(op, "epsilon", 1e-6F), option(op, "norm_coefficient")});
}

void convert_adam(Op& op) {
  // All digits: one minus these is far smaller than they are.
  convert_optimizer(
      op, "adam_step", 2,
      {kw("alpha", op.real("alpha", 0.9F)), kw("beta", op.real("beta", 0.999F)), option(op, "epsilon", 1e-6F),
       option(op, "norm_coefficient"), option(op, "norm_coefficient_post")});
}

void convert_momentum(Op& op) {
  convert_optimizer(op, "momentum_step", 1,
                    {option(op, "alpha"), option(op, "beta"), option(op, "norm_coefficient"),
                     kw("nesterov", op.choice("mode", {"standard", "nesterov"}) == "nesterov")});
}

}  // namespace

void add_training_ops(Converters& registry) {
  registry.add("NegativeLogLikelihoodLoss", [](Op& op) { op.result(likelihood_loss(op, op.input())); });
  registry.add("SoftmaxCrossEntropyLoss", convert_cross_entropy_loss);
  registry.add("ai.onnx.preview.training::Adagrad", convert_adagrad);
  registry.add("ai.onnx.preview.training::Adam", convert_adam);
  registry.add("ai.onnx.preview.training::Momentum", convert_momentum);
}

}  // namespace nnferry::pytorch

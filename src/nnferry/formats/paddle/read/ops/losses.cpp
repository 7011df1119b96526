#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

constexpr std::int64_t kIgnored = -100;

Value* at_least(Builder& b, Value* x, double bound) { return b.op("Max", {x, b.scalar_like(x, bound)}); }

Value* one_minus(Builder& b, Value* x) { return b.sub(b.scalar_like(x, 1), x); }

/// `label` has the rank of `logs`: it holds one class along `axis`, or a share for each if it is soft.
Value* cross_entropy(Op& op, Builder& b, Value* logs, std::int64_t axis) {
  Value* label = op.input("label");
  const std::int64_t ignored = op.integer("ignore_index", kIgnored);
  if (op.flag("soft_label")) return b.op("Neg", {b.reduce("ReduceSum", b.mul(logs, label), {axis}, true)});
  label = b.cast(label, DType::Int64);
  Value* is_ignored = b.op("Equal", {label, b.integer(ignored)});
  Value* picked = b.op("GatherElements", {logs, b.where(is_ignored, b.integer(0), label)}, {{"axis", axis}});
  return b.where(is_ignored, b.scalar_like(logs, 0), b.op("Neg", {picked}));
}

/// Paddle takes the logarithm of 0 for -1e20.
Value* tolerant_log(Builder& b, Value* x) {
  constexpr double kLowest = -1e20;
  return at_least(b, b.op("Log", {x}), kLowest);
}

Results convert_softmax_cross_entropy(Op& op, Builder& b) {
  op.ignore({"numeric_stable_mode"});
  Value* x = op.input("input");
  const std::int64_t axis = op.axis("axis", x, -1);
  Value* shares = x;
  if (op.flag("use_softmax", true)) {
    // Paddle's kernel lets no logit fall more than this below the largest.
    constexpr double kFloor = -64;
    Value* shifted = at_least(b, b.sub(x, b.reduce("ReduceMax", x, {axis}, true)), kFloor);
    shares = b.op("Softmax", {shifted}, {{"axis", axis}});
  }
  return {shares, cross_entropy(op, b, tolerant_log(b, shares), axis)};
}

Results convert_cross_entropy(Op& op, Builder& b) {
  Value* x = op.input("x");
  return cross_entropy(op, b, tolerant_log(b, x), rank_of(x) - 1);
}

Results convert_sigmoid_cross_entropy(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* label = op.input("label");
  Value* softplus = b.op("Softplus", {b.op("Neg", {b.op("Abs", {x})})});
  Value* loss = b.add(b.sub(b.op("Relu", {x}), b.mul(x, label)), softplus);
  Value* is_ignored = b.op("Equal", {b.cast(label, DType::Int64), b.integer(op.integer("ignore_index", kIgnored))});
  loss = b.where(is_ignored, b.scalar_like(x, 0), loss);
  if (!op.flag("normalize")) return loss;
  constexpr double kLeastCount = 1e-5;
  Value* count = b.reduce("ReduceSum", b.cast(b.op("Not", {is_ignored}), dtype_of(x)), iota(rank_of(label)));
  return b.div(loss, at_least(b, count, kLeastCount));
}

/// The cross entropy of two classes, from the logarithms of their shares.
Value* binary_loss(Builder& b, Value* label, Value* log_yes, Value* log_no) {
  return b.sub(b.mul(b.sub(label, 1.0), log_no), b.mul(label, log_yes));
}

Results convert_bce_loss(Op& op, Builder& b) {
  constexpr double kLowestLog = -100;
  Value* x = op.input("input");
  const auto log = [&](Value* share) { return at_least(b, b.op("Log", {share}), kLowestLog); };
  return binary_loss(b, op.input("label"), log(x), log(one_minus(b, x)));
}

Results convert_log_loss(Op& op, Builder& b) {
  Value* x = op.input("input");
  const auto log = [&](Value* share) { return b.op("Log", {b.add(share, op.real("epsilon"))}); };
  return binary_loss(b, op.input("label"), log(x), log(one_minus(b, x)));
}

Results convert_huber_loss(Op& op, Builder& b) {
  Value* residual = b.sub(op.input("label"), op.input("input"));
  Value* distance = b.op("Abs", {residual});
  Value* near = b.op("Min", {distance, op.scalar("delta", dtype_of(distance))});
  return {b.mul(near, b.sub(distance, b.mul(near, 0.5))), residual};
}

Results convert_kldiv_loss(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* label = op.input("label");
  Value* zero = b.scalar_like(x, 0);
  Value* loss = op.flag("log_target")
                    ? b.mul(b.op("Exp", {label}), b.sub(label, x))
                    : b.where(b.op("LessOrEqual", {label, zero}), zero, b.mul(label, b.sub(b.op("Log", {label}), x)));
  const std::string reduction = op.text("reduction", "mean");
  if (reduction == "none") return loss;
  loss = b.reduce(reduction == "mean" ? "ReduceMean" : "ReduceSum", loss, iota(rank_of(loss)));
  return reduction == "batchmean" ? b.div(loss, b.cast(b.size(x, 0), dtype_of(x))) : loss;
}

Results convert_nll_loss(Op& op, Builder& b) {
  Value* x = op.input("input");
  Value* label = op.input("label");
  Value* zero = b.scalar_like(x, 0);
  Value* is_ignored = b.op("Equal", {label, b.integer(op.integer("ignore_index", kIgnored))});
  label = b.where(is_ignored, b.integer(0), label);
  Value* weight = op.has("weight") ? b.gather(op.input("weight"), label) : b.scalar_like(x, 1);
  Value* picked = b.squeeze(b.op("GatherElements", {x, b.unsqueeze(label, {1})}, {{"axis", 1}}), {1});
  Value* loss = b.where(is_ignored, zero, b.op("Neg", {b.mul(picked, weight)}));
  const std::string reduction = op.text("reduction", "mean");
  if (reduction == "none") return loss;
  loss = b.reduce("ReduceSum", loss, iota(rank_of(loss)));
  Value* total = b.reduce("ReduceSum", b.where(is_ignored, zero, weight), iota(rank_of(label)));
  if (reduction == "mean") loss = b.where(b.op("Equal", {total, zero}), loss, b.div(loss, total));
  return {loss, total};
}

Results convert_label_smooth(Op& op, Builder& b) {
  Value* label = op.input("label");
  const double epsilon = op.real("epsilon", 0);
  Value* prior = op.has("prior_dist") ? b.flatten(op.input("prior_dist"))
                                      : b.op("Reciprocal", {b.cast(b.size(label, -1), dtype_of(label))});
  return b.add(b.mul(label, 1 - epsilon), b.mul(prior, epsilon));
}

}  // namespace

void add_losses_ops(Converters& r) {
  r.add(
      "cross_entropy_with_softmax: input label -> softmax loss | softmax_with_cross_entropy: Logits Label -> Softmax "
      "Loss",
      convert_softmax_cross_entropy);
  r.add_legacy("cross_entropy: x label -> y | =: X Label -> Y | cross_entropy2: X Label -> Y", convert_cross_entropy);
  r.add("sigmoid_cross_entropy_with_logits: x label pos_weight? -> out | =: X Label pos_weight -> Out",
        convert_sigmoid_cross_entropy);
  r.add("bce_loss: input label -> out | =: X Label -> Out", convert_bce_loss);
  r.add("log_loss: input label -> out | =: Predicted Labels -> Loss", convert_log_loss);
  r.add("huber_loss: input label -> out residual | =: X Y -> Out Residual", convert_huber_loss);
  r.add("kldiv_loss: x label -> out | =: X Target -> Loss", convert_kldiv_loss);
  r.add("nll_loss: input label weight? -> out total_weight | =: X Label Weight -> Out Total_weight", convert_nll_loss);
  r.add("label_smooth: label prior_dist? -> out | =: X PriorDist -> Out", convert_label_smooth);
}

}  // namespace nnferry::paddle

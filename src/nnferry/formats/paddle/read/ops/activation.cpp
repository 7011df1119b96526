#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

using Activation = std::function<Value*(Op&, Builder&, Value*)>;

Convert activation(const Activation& compute) {
  return [=](Op& op, Builder& b) { return compute(op, b, op.input("x")); };
}

Convert plain(const char* name) {
  return [=](Op& op, Builder& b) { return b.op(name, {op.input("x")}); };
}

/// An operator whose one setting ONNX calls `alpha`.
Convert with_alpha(const char* name, const char* setting, double fallback) {
  return [=](Op& op, Builder& b) { return b.op(name, {op.input("x")}, {{"alpha", op.real(setting, fallback)}}); };
}

Value* clamp(Builder& b, Value* x, double low, double high) {
  return b.op("Clip", {x, b.scalar_like(x, low), b.scalar_like(x, high)});
}
Value* exceeds(Builder& b, Value* x, double bound) { return b.op("Greater", {x, b.scalar_like(x, bound)}); }

/// Above the threshold Paddle takes softplus to be linear. From 20 up, only float64 can tell.
bool is_smooth(const Value* x, double threshold) { return threshold >= 20 && dtype_of(x) != DType::Float64; }

Value* softplus(Builder& b, Value* x, double beta, double threshold) {
  Value* scaled = b.mul(x, beta);
  Value* smooth = b.div(b.op("Softplus", {scaled}), beta);
  return is_smooth(x, threshold) ? smooth : b.where(exceeds(b, scaled, threshold), x, smooth);
}

Value* mish(Op& op, Builder& b, Value* x) {
  const double threshold = op.real("lambda", 20);
  return is_smooth(x, threshold) ? b.op("Mish", {x}) : b.mul(x, b.op("Tanh", {softplus(b, x, 1, threshold)}));
}

// Paddle ignores the settings that older programs give these three.
Value* relu6(Op& op, Builder& b, Value* x) {
  op.ignore({"threshold"});
  return clamp(b, x, 0, 6);
}

Value* swish(Op& op, Builder& b, Value* x) {
  op.ignore({"beta"});
  return b.mul(x, b.op("Sigmoid", {x}));
}

Value* hard_swish(Op& op, Builder& b, Value* x) {
  op.ignore({"threshold", "scale", "offset"});
  return b.op("HardSwish", {x});
}

Value* thresholded_relu(Op& op, Builder& b, Value* x) {
  return b.where(exceeds(b, x, op.real("threshold", 1)), x, b.scalar_like(x, op.real("value", 0)));
}

Convert shrink(bool is_soft) {
  return [=](Op& op, Builder& b) {
    const double threshold = op.real("threshold", 0.5);
    Value* x = op.input("x");
    if (is_soft || op.is_legacy())
      return b.op("Shrink", {x}, {{"lambd", threshold}, {"bias", is_soft ? threshold : 0.0}});
    // Paddle 3 keeps a number that is just at the threshold.
    return b.where(b.op("Less", {b.op("Abs", {x}), b.scalar_like(x, threshold)}), b.scalar_like(x, 0), x);
  };
}

Value* prelu(Op& op, Builder& b, Value* x) {
  const std::string mode = op.text("mode", "all");
  const bool is_channels_last = op.text("data_format", "NCHW").ends_with('C');
  Value* slope = op.input("alpha");
  if (mode == "element") return b.op("PRelu", {x, slope});
  if (mode != "all" && mode != "channel") fail("its mode '{}' has no converter", printable(mode));
  slope = rank_of(x) == 0 ? b.as_scalar(slope) : b.flatten(slope);
  return b.op("PRelu", {x, mode == "all" || is_channels_last ? slope : b.with_trailing_axes(slope, rank_of(x) - 2)});
}

Convert along_axis(const char* name) {
  return [=](Op& op, Builder& b) {
    op.ignore({"data_format"});
    Value* x = op.input("x");
    const Attributes axis{{"axis", op.integer("axis", -1)}};
    return x->type.rank() == 0 ? b.as_scalar(b.op(name, {b.flatten(x)}, axis)) : b.op(name, {x}, axis);
  };
}

Value* logit(Op& op, Builder& b, Value* x) {
  const double margin = op.real("eps", 1e-6);
  if (margin != 0) x = clamp(b, x, margin, 1 - margin);
  return b.op("Log", {b.div(x, b.sub(b.scalar_like(x, 1), x))});
}

Value* maxout(Op& op, Builder& b, Value* x) {
  const std::int64_t axis = op.axis("axis", x, 1);
  const std::int64_t groups = positive_integer(op, "groups");
  Value* halves = b.int_list({b.div(b.size(x, axis), b.integer(groups)), b.integer(groups)});
  return b.reduce("ReduceMax", b.reshape(x, b.concat({b.shape(x, 0, axis), halves, b.shape(x, axis + 1)})), {axis + 1});
}

Value* random_relu(Op& op, Builder& b, Value* x) {
  if (!op.flag("is_test")) fail("it is in training mode; export the model after model.eval()");
  return b.op("LeakyRelu", {x}, {{"alpha", (op.real("lower", 1.0 / 8) + op.real("upper", 1.0 / 3)) / 2}});
}

Value* swiglu(Op& op, Builder& b, Value* x) {
  Value* y = op.optional_input("y");
  const Values both = y != nullptr ? Values{x, y} : b.ops("Split", {x}, {{"axis", -1}, {"num_outputs", 2}}, 2);
  return b.mul(b.mul(both[0], b.op("Sigmoid", {both[0]})), both[1]);
}

}  // namespace

void add_activation_ops(Converters& r) {
  const auto add = [&](std::string_view signature, const Activation& compute) {
    r.add(signature, activation(compute));
  };
  r.add("relu: x -> out | =", plain("Relu"));
  r.add("softsign: x -> out | =", plain("Softsign"));
  r.add("leaky_relu: x -> out | = {negative_slope=alpha}", with_alpha("LeakyRelu", "negative_slope", 0.02));
  r.add("elu: x -> out | =", with_alpha("Elu", "alpha", 1));
  r.add("celu: x -> out | =", with_alpha("Celu", "alpha", 1));
  r.add("hardshrink: x -> out | hard_shrink", shrink(false));
  r.add("softshrink: x -> out | = {threshold=lambda}", shrink(true));
  r.add("softmax: x -> out | =", along_axis("Softmax"));
  r.add("log_softmax: x -> out | =", along_axis("LogSoftmax"));
  add("sigmoid: x -> out | =", [](Op& /*op*/, Builder& b, Value* x) { return b.op("Sigmoid", {as_real(b, x)}); });
  add("logsigmoid: x -> out | =",
      [](Op& /*op*/, Builder& b, Value* x) { return b.op("Neg", {b.op("Softplus", {b.op("Neg", {x})})}); });
  add("tanh_shrink: x -> out | =", [](Op& /*op*/, Builder& b, Value* x) { return b.sub(x, b.op("Tanh", {x})); });
  add("hardtanh: x -> out | brelu",
      [](Op& op, Builder& b, Value* x) { return clamp(b, x, op.real("t_min", 0), op.real("t_max", 24)); });
  add("softplus: x -> out | =",
      [](Op& op, Builder& b, Value* x) { return softplus(b, x, op.real("beta", 1), op.real("threshold", 20)); });
  add("soft_relu: x -> out | =", [](Op& op, Builder& b, Value* x) {
    return b.op("Softplus", {clamp(b, x, -op.real("threshold", 40), op.real("threshold", 40))});
  });
  add("stanh: x -> out | =", [](Op& op, Builder& b, Value* x) {
    return b.mul(b.op("Tanh", {b.mul(x, op.real("scale_a", 0.67))}), op.real("scale_b", 1.7159));
  });
  add("hardsigmoid: x -> out | hard_sigmoid", [](Op& op, Builder& b, Value* x) {
    return b.op("HardSigmoid", {x}, {{"alpha", op.real("slope", 0.2)}, {"beta", op.real("offset", 0.5)}});
  });
  add("selu: x -> out | =", [](Op& op, Builder& b, Value* x) {
    return b.op("Selu", {x},
                {{"alpha", op.real("alpha", 1.6732632423543772)}, {"gamma", op.real("scale", 1.0507009873554805)}});
  });
  add("gelu: x -> out | =", [](Op& op, Builder& b, Value* x) {
    return b.op("Gelu", {x}, {{"approximate", op.flag("approximate") ? "tanh" : "none"}});
  });
  add("relu6: x -> out | =", relu6);
  add("silu: x -> out | =", swish);
  add("swish: x -> out | =", swish);
  add("hardswish: x -> out | hard_swish", hard_swish);
  add("mish: x -> out | = {lambda=threshold}", mish);
  add("thresholded_relu: x -> out | =", thresholded_relu);
  add("prelu: x alpha -> out | =: X Alpha -> Out", prelu);
  add("logit: x -> out | =", logit);
  add("maxout: x -> out | =", maxout);
  add("rrelu: x -> out noise", random_relu);
  add("swiglu: x y? -> out", swiglu);
}

}  // namespace nnferry::paddle

#include <limits>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

Term softplus(const Term& x) { return x.apply("Softplus"); }

void convert_activation(Op& op) {
  const Term x = op.input();
  if (!op.text("act_type")) fail("it lacks the setting act_type");
  const std::string_view kind =
      op.choice("act_type", {"relu", "sigmoid", "tanh", "softrelu", "softsign", "log_sigmoid", "mish"});
  if (kind == "relu") return op.result(x.apply("Relu"));
  if (kind == "sigmoid") return op.result(x.apply("Sigmoid"));
  if (kind == "tanh") return op.result(x.apply("Tanh"));
  if (kind == "softrelu") return op.result(softplus(x));
  if (kind == "softsign") return op.result(x.apply("Softsign"));
  op.result(kind == "mish" ? x.apply("Mish") : softplus(x.apply("Neg")).apply("Neg"));
}

/// The slope's last axis goes with the channels.
Term prelu(Op& op) {
  const Term x = op.input();
  const Term slope = op.input(1).cast(x.dtype());
  if (slope.rank() > 2) fail("its slope has {} axes, but may have at most 2", slope.rank());
  if (x.rank() <= 2) return call("PRelu", {x, slope});
  const std::optional<Tensor>& stored = slope.value()->constant;
  if (!stored) return call("PRelu", {x, slope.with_trailing_axes(x.rank() - 2)});
  Ints dims = stored->dims();
  dims.insert(dims.end(), x.rank() - 2, 1);
  return call("PRelu", {x, stored_term(op.builder(), stored->reshaped(dims), slope.value()->name)});
}

void convert_leaky_relu(Op& op) {
  const Term x = op.input();
  const double slope = op.real("slope", 0.25);
  const double mean_slope = (op.real("lower_bound", 0.125) + op.real("upper_bound", 0.334)) / 2;
  const std::string_view kind = op.choice("act_type", {"leaky", "rrelu", "elu", "selu", "gelu", "prelu"});
  if (kind == "prelu") return op.result(prelu(op));
  if (kind == "elu") return op.result(x.apply("Elu", {{"alpha", slope}}));
  if (kind == "selu") return op.result(x.apply("Selu"));
  if (kind == "gelu") return op.result(x.apply("Gelu"));
  op.result(x.apply("LeakyRelu", {{"alpha", kind == "leaky" ? slope : mean_slope}}));
}

void relate_leaky_relu(Relations& node) {
  same_shape(node);
  node.same_type(1, kResult);
}

void convert_hard_sigmoid(Op& op) {
  op.result(op.input().apply("HardSigmoid", {{"alpha", op.real("alpha", 0.2)}, {"beta", op.real("beta", 0.5)}}));
}

/// With `use_length`, what lies beyond a row's length takes no part, and comes out as 0.
void convert_softmax(Op& op, std::string_view function, const Term& input) {
  const std::int64_t axis = op.integer("axis", -1);
  const DType dtype = op.dtype_setting("dtype", input.dtype());
  const Term wide = bit_width(dtype) > bit_width(input.dtype()) ? input.cast(dtype) : input;
  const Term x = wide / op.real("temperature", 1);
  if (!op.flag("use_length")) return op.result(x.apply(function, {{"axis", axis}}).cast(dtype));
  const Term positions = range_of(op.builder(), x.size(axis)).with_trailing_axes(x.rank() - 1 - x.axis(axis));
  const Term counts = positions < op.input(1).cast(DType::Int64).unsqueeze({x.axis(axis)});
  const Term masked = where(counts, x, x.scalar(-std::numeric_limits<double>::infinity()));
  op.result(where(counts, masked.apply(function, {{"axis", axis}}), x.scalar(0)).cast(dtype));
}

void relate_softmax(Relations& node) {
  same_shape(node);
  node.rank_differs(1, 0, 1);
  node.has_type(1, DType::Int32);
}

void convert_softmax_activation(Op& op) {
  const bool by_channel = op.choice("mode", {"instance", "channel"}) == "channel";
  op.result(op.input().apply("Softmax", {{"axis", by_channel ? 1 : -1}}));
}

void convert_softmax_output(Op& op) {
  op.ignore({"grad_scale", "ignore_label", "use_ignore", "normalization", "out_grad", "smooth_alpha"});
  const Term x = op.input();
  const bool by_last_axis = op.flag("preserve_shape");
  if (op.flag("multi_output")) return op.result(x.apply("Softmax", {{"axis", 1}}));
  if (by_last_axis || x.rank() == 2) return op.result(x.apply("Softmax", {{"axis", -1}}));
  op.result(x.apply("Flatten").apply("Softmax", {{"axis", 1}}).reshape(x.sizes()));
}

void convert_dropout(Op& op) {
  op.ignore({"axes"});
  if (op.real("p", 0.5) > 0 && op.text("mode") == "always") fail("mode=always drops elements at inference, too");
  op.choice("mode", {"training", "always"});
  op.result(op.input());
}

/// An operator whose settings only shape the gradient.
void convert_loss(Op& op) {
  op.ignore({"grad_scale", "valid_thresh", "normalization", "margin", "regularization_coefficient", "use_linear"});
  op.result(op.type() == "LogisticRegressionOutput" ? op.input().apply("Sigmoid") : op.input(),
            op.type() == "make_loss" ? "loss" : "");
}

}  // namespace

void add_activation_ops(Converters& registry) {
  registry.add_elementwise("Activation", convert_activation);
  registry.add("LeakyReLU", convert_leaky_relu, relate_leaky_relu, "dw");
  registry.add_elementwise("hard_sigmoid", convert_hard_sigmoid);
  registry.add("softmax", [](Op& op) { convert_softmax(op, "Softmax", op.input()); }, relate_softmax);
  registry.add("softmin", [](Op& op) { convert_softmax(op, "Softmax", op.input().apply("Neg")); }, relate_softmax);
  registry.add("log_softmax", [](Op& op) { convert_softmax(op, "LogSoftmax", op.input()); }, relate_softmax);
  registry.add("SoftmaxActivation", convert_softmax_activation, same_shape);
  registry.add("SoftmaxOutput Softmax", convert_softmax_output, same_shape, "d-");
  registry.add_elementwise("Dropout", convert_dropout);
  for (const char* name : {"LinearRegressionOutput", "MAERegressionOutput", "LogisticRegressionOutput", "SVMOutput"}) {
    registry.add(name, convert_loss, same_shape, "d-");
  }
  for (const char* names : {"MakeLoss", "make_loss", "BlockGrad stop_gradient"}) {
    registry.add_elementwise(names, convert_loss);
  }
}

}  // namespace nnferry::mxnet::reading

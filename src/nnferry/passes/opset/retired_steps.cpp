// The experimental operators that ONNX has removed. Where their definitions are vague, they mean what ONNX Runtime
// does.

#include <algorithm>
#include <limits>

#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// Computes the node's one output by standard operators. It takes each attribute that it understands.
using Definition = Value* (*)(Node&, Builder&);

/// These operators have no schema left, so the checks that one would make are here.
Rewrite defined_as(Definition define, std::size_t most_inputs = 1) {
  return [=](Node& node) {
    if (node.inputs().size() > most_inputs)
      fail("it has {} inputs, but takes at most {}", node.inputs().size(), most_inputs);
    if (node.outputs().size() != 1) fail("it has {} outputs, but needs 1", node.outputs().size());
    Builder b(node);
    Value* result = define(node, b);
    if (node.attributes.begin() != node.attributes.end())
      fail("the operator has no attribute {}", node.attributes.begin()->name);
    replace_node(node, {result});
  };
}

Value* float_input(const Node& node) {
  Value& x = node.required_input(0);
  if (x.type.kind != Type::Kind::Unknown && !(x.type.is_tensor() && is_trainable(x.type.dtype)))
    fail("it takes floats, not {}", x.type.to_string());
  return &x;
}

Value* image_input(const Node& node) {
  Value* x = float_input(node);
  if (x->type.rank().value_or(4) != 4) fail("it takes images with 4 axes, not {}", x->type.to_string());
  return x;
}

Value* times(Builder& b, Value* x, double factor, Value* like) {
  return factor == 1 ? x : b.mul(x, b.scalar_like(like, factor));
}

Value* scale(Node& node, Builder& b) {
  Value* x = float_input(node);
  return times(b, x, node.attributes.take<double>("scale").value_or(1), x);
}

Value* affine(Node& node, Builder& b) {
  Value* x = float_input(node);
  Value* scaled = times(b, x, node.attributes.take<double>("alpha").value_or(1), x);
  const double beta = node.attributes.take<double>("beta").value_or(0);
  return beta == 0 ? scaled : b.add(scaled, b.scalar_like(x, beta));
}

/// alpha * function(beta * x). Neither factor has a default.
Value* scaled_activation(Node& node, Builder& b, std::string_view function) {
  Value* x = float_input(node);
  const auto alpha = node.attributes.require<double>("alpha");
  const auto beta = node.attributes.require<double>("beta");
  node.attributes.erase("alpha");
  node.attributes.erase("beta");
  return times(b, b.op(function, {times(b, x, beta, x)}), alpha, x);
}

Value* image_scaler(Node& node, Builder& b) {
  Value* x = image_input(node);
  Value* scaled = scale(node, b);
  const Floats bias = node.attributes.take<Floats>("bias").value_or(Floats{});
  if (bias.empty()) return scaled;
  const std::int64_t count = std::ssize(bias);
  if (x->type.shape && (*x->type.shape)[1].value().value_or(count) != count)
    fail("its {} biases do not fit the channels of {}", count, x->type.to_string());
  return b.add(scaled, b.op("CastLike", {b.constant(Tensor::from_floats(DType::Float32, {count, 1, 1}, bias)), x}));
}

Value* crop(Node& node, Builder& b) {
  Value* x = image_input(node);
  const Ints border = node.attributes.take<Ints>("border").value_or(Ints{});  // Left, top, right, bottom.
  const Ints size = node.attributes.take<Ints>("scale").value_or(Ints{});     // Height, width.
  const auto is_bad = [](std::int64_t each) { return each < 0 || each > std::numeric_limits<std::int32_t>::max(); };
  if (border.size() != 4 || std::ranges::any_of(border, is_bad)) fail("its border needs 4 sizes");
  if ((!size.empty() && size.size() != 2) || std::ranges::any_of(size, is_bad)) fail("its scale needs 2 sizes");
  const Ints starts{border[1], border[0]};
  const auto end = [&](std::size_t axis, std::int64_t margin) {
    if (!size.empty()) return starts[axis] + size[axis];
    return margin == 0 ? std::numeric_limits<std::int64_t>::max() : -margin;
  };
  return b.op("Slice", {x, b.ints(starts), b.ints({end(0, border[3]), end(1, border[2])}), b.ints({2, 3})});
}

Value* dynamic_slice(Node& node, Builder& b) {
  return b.op("Slice", {&node.required_input(0), &node.required_input(1), &node.required_input(2), node.input(3)});
}

/// The shape that a fill makes: an attribute, or else its input's shape or elements, followed by `extra_shape`.
Value* fill_shape(Node& node, Builder& b) {
  const Ints shape = node.attributes.take<Ints>("shape").value_or(Ints{});
  const Ints extra = node.attributes.take<Ints>("extra_shape").value_or(Ints{});
  const bool input_is_shape = node.attributes.take<std::int64_t>("input_as_shape").value_or(0) != 0;
  const auto is_negative = [](std::int64_t size) { return size < 0; };
  if (std::ranges::any_of(shape, is_negative) || std::ranges::any_of(extra, is_negative)) fail("a size is negative");
  Value* input = node.input(0);
  if (input == nullptr) {
    if (input_is_shape || !extra.empty()) fail("input_as_shape and extra_shape need an input");
    return b.ints(shape);
  }
  if (!shape.empty()) fail("it has both an input and a shape");
  Value* sizes = input_is_shape ? b.cast(input, DType::Int64) : b.op("Shape", {input});
  return extra.empty() ? sizes : b.concat({sizes, b.ints(extra)});
}

Value* constant_fill(Node& node, Builder& b) {
  const DType dtype = dtype_from_code(node.attributes.take<std::int64_t>("dtype").value_or(1));
  if (!is_trainable(dtype) && dtype != DType::Int32 && dtype != DType::Int64 && dtype != DType::Bool)
    fail("it cannot make {}", name_of(dtype));
  const double number = node.attributes.take<double>("value").value_or(0);
  Value* shape = fill_shape(node, b);
  if (is_float(dtype)) return b.op("ConstantOfShape", {shape}, {{"value", Tensor::from_floats(dtype, {1}, {number})}});
  const double limit = dtype == DType::Int32 ? 0x1p31 : 0x1p63;
  if (!(number >= -limit && number < limit)) fail("its value does not fit {}", name_of(dtype));
  const auto whole = dtype == DType::Bool ? std::int64_t{number != 0} : static_cast<std::int64_t>(number);
  return b.op("ConstantOfShape", {shape}, {{"value", Tensor::from_ints(dtype, {1}, {whole})}});
}

Value* given_tensor_fill(Node& node, Builder& b) {
  const Floats values = node.attributes.take<Floats>("values").value_or(Floats{});
  const Value* input = node.input(0);
  const DType dtype = input != nullptr && is_trainable(input->type.dtype) ? input->type.dtype : DType::Float32;
  Value* flat = b.constant(Tensor::from_floats(dtype, {std::ssize(values)}, values));
  return b.op("Reshape", {flat, fill_shape(node, b)}, {{"allowzero", std::int64_t{1}}});
}

Value* mean_variance_normalization(Node& node, Builder& b) {
  Value* x = image_input(node);
  const bool is_global = node.attributes.take<std::int64_t>("across_channels").value_or(0) != 0;
  const Ints axes = is_global ? Ints{0, 1, 2, 3} : Ints{0, 2, 3};
  if (node.attributes.take<std::int64_t>("normalize_variance").value_or(1) == 0)
    return b.sub(x, b.op("ReduceMean", {x, b.ints(axes)}));
  return b.op("MeanVarianceNormalization", {x}, {{"axes", axes}, {"epsilon", 0.0}});
}

/// Caffe2's dense layer: both operands become matrices, and the input's leading axes come back.
Value* fully_connected(Node& node, Builder& b) {
  Value* x = float_input(node);
  const std::int64_t axis = node.attributes.take<std::int64_t>("axis").value_or(1);
  Value* rows = b.op("Flatten", {x}, {{"axis", axis}});
  Value* weight =
      b.op("Flatten", {&node.required_input(1)}, {{"axis", node.attributes.take<std::int64_t>("axis_w").value_or(1)}});
  Value* y = b.op("Gemm", {rows, weight, &node.required_input(2)}, {{"transB", 1}});
  Value* shape = b.concat({b.op("Shape", {x}, {{"end", axis}}), b.op("Shape", {y}, {{"start", 1}})});
  return b.op("Reshape", {y, shape}, {{"allowzero", 1}});
}

/// Caffe2's name for BatchNormalization.
Value* spatial_bn(Node& node, Builder& b) {
  if (node.attributes.take<std::int64_t>("is_test").value_or(1) == 0) fail("it is in training mode");
  if (node.attributes.take<std::int64_t>("spatial").value_or(1) == 0) fail("it is not spatial");
  for (const char* harmless : {"momentum", "consumed_inputs"}) node.attributes.erase(harmless);
  return b.op("BatchNormalization", node.inputs(),
              {{"epsilon", node.attributes.take<double>("epsilon").value_or(1e-5F)}});
}

}  // namespace

void add_retired_steps(StepTable& table) {
  table.retire("Affine", defined_as(affine));
  table.retire("ConstantFill", defined_as(constant_fill));
  table.retire("Crop", defined_as(crop));
  table.retire("DynamicSlice", defined_as(dynamic_slice, 4));
  table.retire("FC", defined_as(fully_connected, 3));
  table.retire("GivenTensorFill", defined_as(given_tensor_fill));
  table.retire("ImageScaler", defined_as(image_scaler));
  table.retire("ParametricSoftplus",
               defined_as([](Node& node, Builder& b) { return scaled_activation(node, b, "Softplus"); }));
  table.retire("Scale", defined_as(scale));
  table.retire("ScaledTanh", defined_as([](Node& node, Builder& b) { return scaled_activation(node, b, "Tanh"); }));
  table.retire("SpatialBN", defined_as(spatial_bn, 5));
  // This one became standard in another form. ThresholdedRelu did so unchanged, and needs no step.
  table.add("MeanVarianceNormalization", 9, defined_as(mean_variance_normalization));
}

}  // namespace nnferry::opset

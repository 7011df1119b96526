// ONNX Runtime's fused operators, taken apart into standard ones again.

#include <algorithm>
#include <utility>

#include "nnferry/analysis/microsoft.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// Builds the node's outputs. It takes each attribute that it knows off the node, and any that is left is a refusal.
using Unfuse = Values (*)(Builder&, Node&);

Rewrite replacing_by(Unfuse unfuse) {
  return [unfuse](Node& node) {
    microsoft::check(node);
    Builder b(node);
    const Values results = unfuse(b, node);
    for (const Attribute& attribute : node.attributes) fail("attribute {} is not supported", attribute.name);
    replace_node(node, results);
  };
}

bool take_flag(Node& node, std::string_view name) { return node.attributes.take<std::int64_t>(name).value_or(0) != 0; }

/// Takes those of these attributes that the node has.
Attributes take(Node& node, std::initializer_list<std::string_view> names) {
  Attributes taken;
  for (const std::string_view name : names) {
    if (const AttributeValue* value = node.attributes.find(name)) taken.set(name, *value);
    node.attributes.erase(name);
  }
  return taken;
}

Attributes along(std::int64_t axis) { return {{"axis", axis}}; }
Value* plus(Builder& b, Value* x, Value* bias) { return bias != nullptr ? b.add(x, bias) : x; }

Values split_evenly(Builder& b, Value* x, std::int64_t count) {
  const Attributes attributes{{"axis", std::int64_t{-1}}, {"num_outputs", count}};
  return b.node("Split", {x}, attributes, static_cast<std::size_t>(count)).outputs();
}

// Activations.

Values gelu(Builder& b, Node& node) { return {b.op("Gelu", {plus(b, node.input(0), node.input(1))})}; }

Values fast_gelu(Builder& b, Node& node) {
  return {b.op("Gelu", {plus(b, node.input(0), node.input(1))}, {{"approximate", std::string("tanh")}})};
}

Values quick_gelu(Builder& b, Node& node) {
  return {b.op("Swish", {node.input(0)}, {{"alpha", node.attributes.take<double>("alpha").value_or(1.702F)}})};
}

Values bias_split_gelu(Builder& b, Node& node) {
  const Values halves = split_evenly(b, plus(b, node.input(0), node.input(1)), 2);
  return {b.mul(halves[0], b.op("Gelu", {halves[1]}))};
}

// Normalization.

Attributes take_epsilon(Node& node) { return {{"epsilon", node.attributes.take<double>("epsilon").value_or(1e-12F)}}; }

/// The bias goes to the operand that is a product, with which it makes a linear layer.
Value* skip_sum(Builder& b, const Node& node, Value* bias) {
  const Node* skip = node.input(1)->producer();
  const Node* input = node.input(0)->producer();
  if (skip != nullptr && skip->is("MatMul") && (input == nullptr || !input->is("MatMul")))
    return b.add(node.input(0), plus(b, node.input(1), bias));
  return b.add(plus(b, node.input(0), bias), node.input(1));
}

Values skip_layer_norm(Builder& b, Node& node) {
  Value* sum = skip_sum(b, node, node.input(4));
  Values results = b.node("LayerNormalization", {sum, node.input(2), node.input(3)}, take_epsilon(node), 3).outputs();
  results.push_back(sum);
  return results;
}

Values skip_rms_norm(Builder& b, Node& node) {
  Value* sum = skip_sum(b, node, node.input(3));
  return {b.op("RMSNormalization", {sum, node.input(2)}, take_epsilon(node)), nullptr, nullptr, sum};
}

Values rms_norm(Builder& b, Node& node) {
  return {b.op("RMSNormalization", {node.input(0), node.input(1)}, take(node, {"axis", "epsilon", "stash_type"}))};
}

/// How many tokens of each row the mask keeps; zero without a mask.
Value* mask_index(Builder& b, Value* ids, Value* mask) {
  if (mask == nullptr) {
    return b.op("ConstantOfShape", {b.op("Shape", {ids}, {{"end", std::int64_t{1}}})},
                {{"value", Tensor::from_ints(DType::Int32, {1}, {0})}});
  }
  Value* kept = b.cast(b.op("Equal", {mask, b.scalar(DType::Int32, 1)}), DType::Int32);
  return b.op("ReduceSum", {kept, b.ints({1})}, {{"keepdims", std::int64_t{0}}});
}

Values embed_layer_norm(Builder& b, Node& node) {
  node.attributes.erase("mask_index_type");  // Only says whether the second output is meant to be read.
  if ((node.input(1) == nullptr) != (node.input(4) == nullptr))
    fail("segment_ids and segment_embedding must be given together");
  Value* ids = node.input(0);
  Value* positions = node.input(8);
  if (positions == nullptr) {
    Value* one = b.scalar(DType::Int64, 1);
    positions = b.op("Range", {b.scalar(DType::Int64, 0), b.op("Gather", {b.op("Shape", {ids}), one}), one});
  }
  Value* words = b.op("Gather", {node.input(2), ids});
  Value* sum = b.add(words, b.op("Gather", {node.input(3), positions}));
  if (node.input(1) != nullptr) sum = b.add(sum, b.op("Gather", {node.input(4), node.input(1)}));
  return {b.op("LayerNormalization", {sum, node.input(5), node.input(6)}, take_epsilon(node)),
          mask_index(b, ids, node.input(7)), sum};
}

// Products.

Values fused_conv(Builder& b, Node& node) {
  const std::string activation = node.attributes.take<std::string>("activation").value_or("");
  const Floats settings = node.attributes.take<Floats>("activation_params").value_or(Floats{});
  const auto setting = [&](std::size_t index) {
    if (index >= settings.size()) fail("activation_params is too short for {}", activation);
    return settings[index];
  };
  Value* x = node.input(0);
  const Attributes window = take(node, {"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
  Value* y = plus(b, b.op("Conv", {x, node.input(1), node.input(2)}, window), node.input(3));
  if (activation.empty()) return {y};
  if (activation == "Clip") return {b.op("Clip", {y, b.scalar_like(x, setting(0)), b.scalar_like(x, setting(1))})};
  if (activation == "LeakyRelu") return {b.op(activation, {y}, {{"alpha", setting(0)}})};
  if (activation == "HardSigmoid") return {b.op(activation, {y}, {{"alpha", setting(0)}, {"beta", setting(1)}})};
  if (std::ranges::count(Strings{"Relu", "Sigmoid", "Tanh", "HardSwish"}, activation) == 0)
    fail("the activation '{}' is not supported", printable(activation));
  return {b.op(activation, {y})};
}

Values fused_gemm(Builder& b, Node& node) {
  static const Strings kActivations{"Elu",     "HardSigmoid", "LeakyRelu", "Relu", "Selu",
                                    "Sigmoid", "Softplus",    "Softsign",  "Tanh", "ThresholdedRelu"};
  const std::string activation = node.attributes.take<std::string>("activation").value_or("");
  if (std::ranges::count(kActivations, activation) == 0)
    fail("the activation '{}' is not supported", printable(activation));
  Attributes settings;
  for (const std::string name : {"alpha", "beta", "gamma"}) {
    if (const std::optional<double> value = node.attributes.take<double>("activation_" + name))
      settings.set(name, *value);
  }
  const Attributes product = take(node, {"alpha", "beta", "transA", "transB"});
  return {b.op(activation, {b.op("Gemm", {node.input(0), node.input(1), node.input(2)}, product)}, settings)};
}

/// `moves_batch` takes the first axis for the rows of the matrices.
Value* arranged(Builder& b, Value* x, bool transposes, bool moves_batch) {
  if (!transposes && !moves_batch) return x;
  const std::optional<std::int64_t> rank = x->type.rank();
  if (!rank)
    fail("the rank of a transposed input is unknown; if a model input lacks a shape, give it one with --input");
  if (moves_batch && *rank < 3) fail("transBatchA and transBatchB need at least three axes");
  if (*rank < 2) return x;
  Ints order = iota(*rank);
  if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposes) std::iter_swap(order.end() - 2, order.end() - 1);
  return b.op("Transpose", {x}, {{"perm", order}});
}

Values fused_mat_mul(Builder& b, Node& node) {
  Value* left = arranged(b, node.input(0), take_flag(node, "transA"), take_flag(node, "transBatchA"));
  Value* right = arranged(b, node.input(1), take_flag(node, "transB"), take_flag(node, "transBatchB"));
  Value* y = b.op("MatMul", {left, right});
  const double alpha = node.attributes.take<double>("alpha").value_or(1);
  return {alpha == 1 ? y : b.mul(y, b.scalar_like(node.input(0), alpha))};
}

/// A linear layer, and MultiHeadAttention on its three parts.
Values attention(Builder& b, Node& node) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (take_flag(node, name)) fail("attribute {} is not supported", name);
  }
  node.attributes.erase("rotary_embedding_dim");  // Means nothing without do_rotary.
  const Ints widths = node.attributes.take<Ints>("qkv_hidden_sizes").value_or(Ints{});
  if (!widths.empty() && widths.size() != 3) fail("qkv_hidden_sizes does not have three entries");
  Value* qkv = plus(b, b.op("MatMul", {node.input(0), node.input(1)}), node.input(2));
  Values inputs =
      widths.empty() ? split_evenly(b, qkv, 3) : b.node("Split", {qkv, b.ints(widths)}, along(-1), 3).outputs();
  inputs.insert(inputs.end(), {nullptr, node.input(3), node.input(5)});
  if (node.input(4) != nullptr) {
    for (const double half : {0, 1}) inputs.push_back(b.op("Gather", {node.input(4), b.scalar(DType::Int64, half)}));
  }
  const Attributes settings = take(node, {"num_heads", "scale", "unidirectional", "mask_filter_value"});
  const Values results = b.node("com.microsoft::MultiHeadAttention", inputs, settings, 3).outputs();
  if (node.output(1) == nullptr) return {results[0]};
  const Values present{b.unsqueeze(results[1], {0}), b.unsqueeze(results[2], {0})};
  return {results[0], b.op("Concat", present, along(0))};
}

// Quantization.

/// An integer product as real numbers, given the scales of its two operands.
Value* rescaled(Builder& b, Value* product, Value* left_scale, Value* right_scale) {
  const auto as_float = [&](Value* x) { return b.cast(x, DType::Float32); };
  Value* real = as_float(product);
  return b.mul(real, b.mul(as_float(left_scale), as_float(right_scale)));
}

Values dynamic_quantize_mat_mul(Builder& b, Node& node) {
  const Values quantized = b.node("DynamicQuantizeLinear", {node.input(0)}, {}, 3).outputs();
  Value* product = b.op("MatMulInteger", {quantized[0], node.input(1), quantized[2], node.input(3)});
  return {plus(b, rescaled(b, product, quantized[1], node.input(2)), node.input(4))};
}

Values mat_mul_integer_to_float(Builder& b, Node& node) {
  Value* product = b.op("MatMulInteger", {node.input(0), node.input(1), node.input(4), node.input(5)});
  return {
      plus(b, b.op("CastLike", {rescaled(b, product, node.input(2), node.input(3)), node.input(2)}), node.input(6))};
}

Values q_gemm(Builder& b, Node& node) {
  if ((node.input(7) == nullptr) != (node.input(8) == nullptr)) fail("y_scale and y_zero_point must be given together");
  Value* left = arranged(b, node.input(0), take_flag(node, "transA"), false);
  Value* right = arranged(b, node.input(3), take_flag(node, "transB"), false);
  Value* product = plus(b, b.op("MatMulInteger", {left, right, node.input(2), node.input(5)}), node.input(6));
  Value* left_scale = b.mul(node.input(1), node.attributes.take<double>("alpha").value_or(1));
  Value* y = rescaled(b, product, left_scale, node.input(4));
  return {node.input(7) != nullptr ? b.op("QuantizeLinear", {y, node.input(7), node.input(8)}) : y};
}

Values standard_quantizer(Builder& b, Node& node) { return {b.op(node.op, node.inputs(), take(node, {"axis"}))}; }

/// The input in `slot` as real numbers. Its scale and its zero point follow it.
Value* dequantized(Builder& b, const Node& node, std::size_t slot) {
  return b.op("DequantizeLinear", {node.input(slot), node.input(slot + 1), node.input(slot + 2)});
}

/// `y` in the type of the first input, by the scale in `slot` and the zero point after it.
Value* requantized(Builder& b, const Node& node, Value* y, std::size_t slot) {
  if (node.input(slot + 1) != nullptr) return b.op("QuantizeLinear", {y, node.input(slot), node.input(slot + 1)});
  const auto dtype = static_cast<std::int64_t>(node.input(0)->type.dtype);
  return b.op("QuantizeLinear", {y, node.input(slot)}, {{"output_dtype", dtype}});
}

Values q_linear_binary(Builder& b, Node& node) {
  Value* y = b.op(node.op == "QLinearAdd" ? "Add" : "Mul", {dequantized(b, node, 0), dequantized(b, node, 3)});
  return {requantized(b, node, y, 6)};
}

Values q_linear_global_average_pool(Builder& b, Node& node) {
  Value* x = dequantized(b, node, 0);
  if (!take_flag(node, "channels_last")) return {requantized(b, node, b.op("GlobalAveragePool", {x}), 3)};
  const std::int64_t rank = node.input(0)->type.rank().value_or(0);
  if (rank < 3) fail("channels_last needs an input that is known to have at least three axes");
  Ints axes = iota(rank - 1);
  axes.erase(axes.begin());
  return {requantized(b, node, b.op("ReduceMean", {x, b.ints(axes)}), 3)};
}

}  // namespace

void add_microsoft_steps(StepTable& table) {
  const auto add = [&](const std::string& op, Unfuse unfuse) {
    table.retire("com.microsoft::" + op, replacing_by(unfuse));
  };
  add("Attention", attention);
  add("BiasGelu", gelu);
  add("BiasSplitGelu", bias_split_gelu);
  add("DequantizeLinear", standard_quantizer);
  add("DynamicQuantizeMatMul", dynamic_quantize_mat_mul);
  add("EmbedLayerNormalization", embed_layer_norm);
  add("FastGelu", fast_gelu);
  add("FusedConv", fused_conv);
  add("FusedGemm", fused_gemm);
  add("FusedMatMul", fused_mat_mul);
  add("Gelu", gelu);
  add("MatMulIntegerToFloat", mat_mul_integer_to_float);
  add("QGemm", q_gemm);
  add("QLinearAdd", q_linear_binary);
  add("QLinearGlobalAveragePool", q_linear_global_average_pool);
  add("QLinearMul", q_linear_binary);
  add("QuantizeLinear", standard_quantizer);
  add("QuickGelu", quick_gelu);
  add("SkipLayerNormalization", skip_layer_norm);
  add("SkipSimplifiedLayerNormalization", skip_rms_norm);
  table.retire("SimplifiedLayerNormalization", replacing_by(rms_norm));  // ONNX Runtime puts it in the default domain.
}

}  // namespace nnferry::opset

// ONNX Runtime's fused operators, taken apart into standard ones again.

#include <algorithm>
#include <utility>

#include "nnferry/analysis/microsoft.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/opset/unfusing.h"

namespace nnferry::opset {
namespace {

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
  Values inputs = node.inputs();
  inputs.resize(9);
  return embed_and_normalize(b, node, inputs);
}

/// Also SkipGroupNorm, whose skip may have one number for each sample and channel.
Values group_norm(Builder& b, Node& node) {
  const bool is_last = node.attributes.take<std::int64_t>("channels_last").value_or(1) != 0;
  Value* skip = node.input(3);
  if (skip != nullptr && !is_last) fail("SkipGroupNorm is defined only with channels_last");
  if (skip != nullptr && rank_of(skip) == 2) skip = b.unsqueeze(skip, {1, 2});
  Value* sum = plus(b, plus(b, node.input(0), skip), node.input(4));
  sum->type = node.input(0)->type;
  const Attributes settings{{"num_groups", node.attributes.require<std::int64_t>("groups")},
                            {"epsilon", node.attributes.take<double>("epsilon").value_or(1e-5F)}};
  node.attributes.erase("groups");
  const bool activates = take_flag(node, "activation");
  const auto normalize = [&](Value* x) {
    Value* y = b.op("GroupNormalization",
                    {x, b.op("CastLike", {node.input(1), x}), b.op("CastLike", {node.input(2), x})}, settings);
    return activates ? b.op("Swish", {y}) : y;
  };
  return {with_channels_first(b, sum, is_last, normalize), sum};
}

/// Each run of as many features as the scale has is a row of its own.
Values gated_rms_norm(Builder& b, Node& node) {
  const std::string activation = node.attributes.take<std::string>("activation").value_or("silu");
  if (activation != "silu" && activation != "swish" && activation != "sigmoid")
    fail("the activation '{}' is not supported", printable(activation));
  Value* x = b.cast(node.input(0), DType::Float32);
  Value* rows = b.op("Reshape", {x, b.concat({b.ints({-1}), b.op("Shape", {node.input(1)})})});
  const Attributes settings{{"epsilon", node.attributes.take<double>("epsilon").value_or(1e-5F)}};
  Value* y = b.op("Reshape", {b.op("RMSNormalization", {rows, b.cast(node.input(1), DType::Float32)}, settings),
                              b.op("Shape", {x})});
  Value* gate = b.op(activation == "sigmoid" ? "Sigmoid" : "Swish", {b.cast(node.input(2), DType::Float32)});
  return {b.op("CastLike", {b.mul(y, gate), node.input(0)})};
}

// Products.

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

Values fused_mat_mul(Builder& b, Node& node) {
  Value* left = arranged(b, node.input(0), take_flag(node, "transA"), take_flag(node, "transBatchA"));
  Value* right = arranged(b, node.input(1), take_flag(node, "transB"), take_flag(node, "transBatchB"));
  Value* y = b.op("MatMul", {left, right});
  const double alpha = node.attributes.take<double>("alpha").value_or(1);
  return {alpha == 1 ? y : b.mul(y, b.scalar_like(node.input(0), alpha))};
}

Values attention(Builder& b, Node& node) {
  Value* qkv = plus(b, b.op("MatMul", {node.input(0), node.input(1)}), node.input(2));
  return attend(b, node, qkv, node.input(3), node.input(4), node.input(5));
}

Values gemm_fast_gelu(Builder& b, Node& node) {
  Value* y = plus(b, b.op("MatMul", {node.input(0), node.input(1)}), node.input(2));
  return {b.op("Gelu", {y}, {{"approximate", std::string("tanh")}})};
}

/// Its weight has its channels last too.
Values nhwc_conv(Builder& b, Node& node) {
  return {with_channels_first(b, node.input(0), true, [&](Value* x) {
    return b.op("Conv", {x, b.op("Transpose", {node.input(1)}, x->producer()->attributes), node.input(2)},
                take_window(node));
  })};
}

Values nhwc_max_pool(Builder& b, Node& node) {
  return {
      with_channels_first(b, node.input(0), true, [&](Value* x) { return b.op("MaxPool", {x}, take_window(node)); })};
}

Values bias_add(Builder& b, Node& node) { return {b.add(b.add(node.input(0), node.input(1)), node.input(2))}; }
Values gated_add(Builder& b, Node& node) { return {b.add(node.input(0), b.mul(node.input(1), node.input(2)))}; }

// Linear attention.

Values linear_attention_gate(Builder& b, Node& node) {
  Value* decay = b.mul(node.input(2), b.op("Softplus", {b.add(b.cast(node.input(0), DType::Float32), node.input(1))}));
  return {b.op("CastLike", {decay, node.input(0)}),
          node.input(3) != nullptr ? b.op("Sigmoid", {node.input(3)}) : nullptr};
}

/// ONNX has these too. It lacks only options for a cache that is shared, which must be off.
Values standard_twin(Builder& b, Node& node) {
  for (const std::string_view name :
       {"state_window", "state_update_capacity", "channels_last", "state_channels_last"}) {
    if (take_flag(node, name)) fail("attribute {} is not supported", name);
  }
  if (node.attributes.take<std::int64_t>("ndim").value_or(1) != 1) fail("only ndim = 1 is supported");
  const Attributes attributes =
      take(node, {"activation", "dilation", "chunk_size", "q_num_heads", "kv_num_heads", "scale", "update_rule"});
  return b.node(node.op, node.inputs(), attributes, 2).outputs();
}

}  // namespace

Values embed_and_normalize(Builder& b, Node& node, const Values& inputs) {
  node.attributes.erase("mask_index_type");  // Only says whether the second output is meant to be read.
  if ((inputs[1] == nullptr) != (inputs[4] == nullptr))
    fail("segment_ids and segment_embedding must be given together");
  Value* ids = inputs[0];
  Value* positions = inputs[8];
  if (positions == nullptr) {
    Value* one = b.scalar(DType::Int64, 1);
    positions = b.op("Range", {b.scalar(DType::Int64, 0), b.op("Gather", {b.op("Shape", {ids}), one}), one});
  }
  Value* words = b.op("Gather", {inputs[2], ids});
  Value* sum = b.add(words, b.op("Gather", {inputs[3], positions}));
  if (inputs[1] != nullptr) sum = b.add(sum, b.op("Gather", {inputs[4], inputs[1]}));
  return {b.op("LayerNormalization", {sum, inputs[5], inputs[6]}, take_epsilon(node)), mask_index(b, ids, inputs[7]),
          sum};
}

Values fused_conv(Builder& b, Node& node) {
  const std::string activation = node.attributes.take<std::string>("activation").value_or("");
  const Floats settings = node.attributes.take<Floats>("activation_params").value_or(Floats{});
  const auto setting = [&](std::size_t index) {
    if (index >= settings.size()) fail("activation_params is too short for {}", activation);
    return settings[index];
  };
  Value* x = node.input(0);
  const Attributes window = take_window(node);
  Value* y = plus(b, b.op("Conv", {x, node.input(1), node.input(2)}, window), node.input(3));
  if (activation.empty()) return {y};
  if (activation == "Clip") return {b.op("Clip", {y, b.scalar_like(x, setting(0)), b.scalar_like(x, setting(1))})};
  if (activation == "LeakyRelu") return {b.op(activation, {y}, {{"alpha", setting(0)}})};
  if (activation == "HardSigmoid") return {b.op(activation, {y}, {{"alpha", setting(0)}, {"beta", setting(1)}})};
  if (std::ranges::count(Strings{"Relu", "Sigmoid", "Tanh", "HardSwish"}, activation) == 0)
    fail("the activation '{}' is not supported", printable(activation));
  return {b.op(activation, {y})};
}

Values attend(Builder& b, Node& node, Value* qkv, Value* mask, Value* past, Value* score_bias) {
  for (const std::string_view name : {"do_rotary", "past_present_share_buffer"}) {
    if (take_flag(node, name)) fail("attribute {} is not supported", name);
  }
  node.attributes.erase("rotary_embedding_dim");  // Means nothing without do_rotary.
  const Ints widths = node.attributes.take<Ints>("qkv_hidden_sizes").value_or(Ints{});
  if (!widths.empty() && widths.size() != 3) fail("qkv_hidden_sizes does not have three entries");
  Values inputs =
      widths.empty() ? split_evenly(b, qkv, 3) : b.node("Split", {qkv, b.ints(widths)}, along(-1), 3).outputs();
  inputs.insert(inputs.end(), {nullptr, mask, score_bias});
  if (past != nullptr) {
    for (const double half : {0, 1}) inputs.push_back(b.op("Gather", {past, b.scalar(DType::Int64, half)}));
  }
  const Attributes settings = take(node, {"num_heads", "scale", "unidirectional", "mask_filter_value"});
  const Values results = b.node("com.microsoft::MultiHeadAttention", inputs, settings, 3).outputs();
  if (node.output(1) == nullptr) return {results[0]};
  const Values present{b.unsqueeze(results[1], {0}), b.unsqueeze(results[2], {0})};
  return {results[0], b.op("Concat", present, along(0))};
}

void add_microsoft_steps(StepTable& table) {
  const auto add = [&](const std::string& op, Unfuse unfuse) {
    table.retire("com.microsoft::" + op, replacing_by(unfuse));
  };
  add("Attention", attention);
  add("BiasAdd", bias_add);
  add("BiasGelu", gelu);
  add("BiasSplitGelu", bias_split_gelu);
  add("CausalConvWithState", standard_twin);
  add("EmbedLayerNormalization", embed_layer_norm);
  add("FastGelu", fast_gelu);
  add("FusedConv", fused_conv);
  add("FusedGemm", fused_gemm);
  add("FusedMatMul", fused_mat_mul);
  add("GatedAdd", gated_add);
  add("GatedRMSNorm", gated_rms_norm);
  add("Gelu", gelu);
  add("GemmFastGelu", gemm_fast_gelu);
  add("GroupNorm", group_norm);
  add("LinearAttention", standard_twin);
  add("LinearAttentionGate", linear_attention_gate);
  add("NhwcConv", nhwc_conv);
  add("NhwcMaxPool", nhwc_max_pool);
  add("QuickGelu", quick_gelu);
  add("SkipGroupNorm", group_norm);
  add("SkipLayerNormalization", skip_layer_norm);
  add("SkipSimplifiedLayerNormalization", skip_rms_norm);
  add("TransposeMatMul", fused_mat_mul);
  table.retire("SimplifiedLayerNormalization", replacing_by(rms_norm));  // ONNX Runtime puts it in the default domain.
}

}  // namespace nnferry::opset

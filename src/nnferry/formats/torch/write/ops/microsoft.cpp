// ONNX Runtime's own operators that would be long or slow as standard ones. Steps rewrite the rest.

#include <algorithm>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/recurrent.h"

namespace nnferry::pytorch {
namespace {

Expr optional_input(Op& op, std::string_view name, std::size_t slot) {
  return kw_unless(!op.has(slot), name, op.input(slot));
}

Expr real_option(Op& op, std::string_view name, std::string_view attribute, float fallback) {
  const double value = op.real(attribute, fallback);
  return kw_unless(value == fallback, name, py::float32(value));
}

/// ONNX Runtime takes these flags as set only when they are exactly 1.
bool is_one(Op& op, std::string_view attribute) { return op.integer(attribute, 0) == 1; }

void require_default(Op& op, std::string_view attribute, std::int64_t fallback) {
  const std::int64_t value = op.integer(attribute, fallback);
  if (value != fallback) fail("{} = {} is not supported", attribute, value);
}

/// An attention helper gives its result, and the keys and values so far.
void give_attention(Op& op, const Expr& call) {
  if (op.wants(1) || op.wants(2)) {
    op.results(call, 3);
  } else {
    op.result(call[0]);
  }
}

Expr past_option(Op& op, std::size_t slot) {
  return kw_unless(!op.has(slot), "past", py::tuple({op.input(slot), op.input(slot + 1)}));
}

void convert_multi_head_attention(Op& op) {
  give_attention(
      op, helper("multi_head_attention",
                 {op.input(0), op.input(1), op.input(2), kw("heads", op.integer("num_heads", 0)),
                  optional_input(op, "bias", 3), optional_input(op, "mask", 4), optional_input(op, "score_bias", 5),
                  past_option(op, 6), kw_unless(!is_one(op, "unidirectional"), "causal", true),
                  real_option(op, "scale", "scale", 0), real_option(op, "mask_value", "mask_filter_value", -10000)}));
}

void refuse_cache_variants(Op& op) {
  require_default(op, "sliding_window_cache", 0);
  require_default(op, "kv_cache_bit_width", 0);
  for (const std::string_view name : {"k_quant_type", "v_quant_type"}) {
    if (op.attribute<std::string>(name).value_or("NONE") != "NONE") fail("attribute {} is not supported", name);
  }
  // These concern only inputs and outputs that are refused.
  op.ignore({"qk_output", "q_norm_epsilon", "k_norm_epsilon"});
}

void convert_group_query_attention(Op& op) {
  refuse_cache_variants(op);
  const bool rotates = is_one(op, "do_rotary");
  if (rotates && !op.has(7)) fail("do_rotary needs cos_cache and sin_cache");
  const bool is_interleaved = is_one(op, "rotary_interleaved") && rotates;
  const std::int64_t window = op.integer("local_window_size", -1);
  const bool is_causal = op.flag("causal", true);
  if (window != -1 && (window <= 0 || !is_causal)) fail("local_window_size = {} is not supported here", window);
  const Expr sink = is_one(op, "smooth_softmax") && !op.has(11) ? kw("sink", 0.0) : optional_input(op, "sink", 11);
  Exprs arguments{op.input(0),
                  op.input(1),
                  op.input(2),
                  op.input(5),
                  op.scalar(6),
                  kw("heads", op.integer("num_heads", 0)),
                  kw("kv_heads", op.integer("kv_num_heads", 0)),
                  past_option(op, 3)};
  const double epsilon = op.real("qk_norm_epsilon", 1e-6F);
  if (op.has(14)) arguments.push_back(kw("norms", py::tuple({op.input(14), op.input(15), py::float32(epsilon)})));
  if (rotates) {
    arguments.insert(arguments.end(),
                     {kw("rotary", py::tuple({op.input(7), op.input(8)})), optional_input(op, "positions", 9),
                      kw_unless(!is_interleaved, "interleaved", true)});
  }
  arguments.insert(arguments.end(), {optional_input(op, "score_bias", 10), kw_unless(is_causal, "causal", false),
                                     kw_unless(window == -1, "window", window), real_option(op, "scale", "scale", 0),
                                     real_option(op, "softcap", "softcap", 0), sink});
  give_attention(op, helper("group_query_attention", arguments));
}

void convert_rotary_embedding(Op& op) {
  require_default(op, "is_packed_batching", 0);
  if (op.real("scale", 1) != 1) fail("attribute scale is not supported");
  const std::int64_t rotated = op.integer("rotary_embedding_dim", 0);
  const std::int64_t heads = op.integer("num_heads", 0);
  if (rotated < 0 || heads < 0 || (rotated > 0 && heads == 0)) fail("rotary_embedding_dim needs a positive num_heads");
  const std::optional<std::int64_t> half = op.dim(2, 1).value();
  if (rotated > 0 && half && *half != rotated / 2) fail("cos_cache is not half as wide as rotary_embedding_dim");
  Exprs arguments{op.input(0),
                  op.input(1),
                  op.input(2),
                  op.input(3),
                  kw_unless(heads == 0, "heads", heads),
                  kw_unless(!is_one(op, "interleaved"), "interleaved", true)};
  if (op.node().op == "MRotaryEmbedding") {
    const Ints sections = op.ints("mrope_section");
    if (sections.size() != 3 || std::ranges::min(sections) < 0 || std::ranges::max(sections) > 1 << 20 ||
        (half && *half != sections[0] + sections[1] + sections[2]))
      fail("mrope_section does not divide the angles among three kinds of position");
    arguments.insert(arguments.end(),
                     {kw("sections", py::ints(sections)), kw_unless(!op.flag("mrope_layout"), "in_turn", true)});
  }
  op.result(helper("rotate_by_position", arguments));
}

void convert_mat_mul_n_bits(Op& op) {
  op.ignore({"accuracy_level", "N"});  // The first only allows a kernel to be less exact; the scales tell the second.
  require_default(op, "weight_prepacked", 0);
  const std::int64_t bits = op.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("bits = {} is not supported", bits);
  if (op.type(1).shape && product(*op.type(1).shape) == 0) fail("an empty input B is not supported");
  if (op.has(4) && op.has(3) && !is_float(op.dtype(3)))
    fail("g_idx with packed zero_points has no agreed meaning: ONNX Runtime's CPU kernel drops the zero points");
  const Expr weight = helper("unpack_block_weight", {op.input(1), op.input(2), optional_input(op, "zero_points", 3),
                                                     optional_input(op, "blocks", 4), kw("columns", op.integer("K", 0)),
                                                     kw("block_size", op.integer("block_size", 0)), kw("bits", bits)});
  Exprs arguments{op.input(), weight.method("to", {op.input().attr("dtype")})};
  if (op.has(5)) arguments.push_back(op.input(5));
  op.result(functional("linear", arguments));
}

/// MoE and QMoE.
void convert_mixture_of_experts(Op& op) {
  const bool is_quantized = op.node().op == "QMoE";
  for (const std::string_view name : {"use_sparse_mixer", "swiglu_limit_after_activation"})
    require_default(op, name, 0);
  const std::int64_t bits = is_quantized ? op.integer("expert_weight_bits", 4) : 8;
  const std::int64_t block = is_quantized ? op.integer("block_size", 0) : 0;
  if (is_quantized) {
    op.ignore({"accuracy_level", "weights_prepacked"});  // The CPU's kernel takes one layout, whatever the second says.
    op.choice("quant_type", {"int"});
    if ((bits != 2 && bits != 4 && bits != 8) || block < 0) fail("it has {} bits in blocks of {}", bits, block);
    for (const char* layer : {"fc1", "fc2", "fc3"})
      require_default(op, fmt::format("{}_expert_weight_bits", layer), bits);
  }
  Exprs layers;
  for (std::size_t i = 0, slot = 2; i < 3 && op.has(slot); ++i, slot += is_quantized ? 3 : 2) {
    if (is_quantized && !op.has(slot + 1)) fail("a weight lacks its scales");
    layers.push_back(is_quantized ? helper("quantized_experts", {op.input(slot), op.input(slot + 1), op.input(11 + i),
                                                                 op.input(slot + 2), bits, block})
                                  : helper("float_experts", {op.input(slot), op.input(slot + 1)}));
  }
  const std::string activation = op.choice("activation_type", {"relu", "gelu", "silu", "swiglu", "identity"});
  const std::int64_t fusion = op.integer("swiglu_fusion", 0);
  const bool is_gated = activation == "swiglu";
  if (fusion < 0 || fusion > 2 || (is_gated && (fusion == 0) != (layers.size() == 3)))
    fail("swiglu_fusion = {} does not fit its weights", fusion);
  const std::optional<double> limit = op.attribute<double>("swiglu_limit");
  const Exprs swiglu{py::float32(op.real("activation_alpha", 1)), py::float32(op.real("activation_beta", 0)),
                     limit ? py::float32(*limit) : Expr()};
  // ONNX Runtime's QMoE takes the softmax of just the chosen experts.
  const bool normalizes = op.flag("normalize_routing_weights") || (is_quantized && !op.has(14));
  op.result(helper("mixture_of_experts",
                   {op.input(0), op.input(1), py::list(layers), kw("count", op.integer("k", 1)),
                    kw("activation", py::str(activation)), kw_unless(!normalizes, "normalizes", true),
                    optional_input(op, "weights", 14), kw_unless(!is_gated, "swiglu", py::tuple(swiglu)),
                    kw_unless(!is_gated || fusion != 1, "interleaved", true)}));
}

void convert_dynamic_quantize_lstm(Op& op) {
  const auto weights = [&](std::size_t slot, std::size_t scale) {
    return helper("dequantize_gates", {op.input(slot), op.input(scale), op.input(scale + 1)});
  };
  const Expr input_weights = weights(1, 8);
  convert_lstm_with(op, "dynamic_quantized_lstm", input_weights, weights(2, 10));
}

}  // namespace

void add_microsoft_ops(Converters& registry) {
  registry.add("com.microsoft::DynamicQuantizeLSTM", convert_dynamic_quantize_lstm);
  registry.add("com.microsoft::GroupQueryAttention", convert_group_query_attention);
  registry.add("com.microsoft::MatMulNBits", convert_mat_mul_n_bits);
  registry.add("com.microsoft::MoE", convert_mixture_of_experts);
  registry.add("com.microsoft::QMoE", convert_mixture_of_experts);
  registry.add("com.microsoft::MRotaryEmbedding", convert_rotary_embedding);
  registry.add("com.microsoft::MultiHeadAttention", convert_multi_head_attention);
  registry.add("com.microsoft::RotaryEmbedding", convert_rotary_embedding);
}

}  // namespace nnferry::pytorch

#include "nnferry/analysis/microsoft.h"

#include <algorithm>
#include <string_view>
#include <unordered_map>

namespace nnferry::microsoft {
namespace {

using Types = std::vector<Type>;

/// A name that ends in `?` is optional, and one that ends in `!` is not supported.
struct Signature {
  std::vector<std::string_view> inputs;
  std::vector<std::string_view> outputs{"Y"};
  Types (*infer)(const Node&) = nullptr;
};

Dim dim_of(const Node& node, std::size_t slot, std::int64_t axis) {
  const std::optional<Shape>& shape = node.required_input(slot).type.shape;
  return shape ? (*shape)[normalize_axis(axis, std::ssize(*shape))] : Dim::size();
}

void check_rank(const Node& node, std::size_t slot, std::int64_t least, std::int64_t most) {
  const std::optional<std::int64_t> rank = node.input(slot) != nullptr ? node.input(slot)->type.rank() : std::nullopt;
  if (rank && (*rank < least || *rank > most)) fail("a rank of {} is not supported for input {}", *rank, slot);
}

void check_paired(const Node& node, std::size_t slot) {
  if ((node.input(slot) == nullptr) != (node.input(slot + 1) == nullptr))
    fail("inputs {} and {} must be given together", slot, slot + 1);
}

std::int64_t positive(const Node& node, std::string_view attribute) {
  constexpr std::int64_t kMost = std::int64_t{1} << 31;
  const auto value = node.attributes.require<std::int64_t>(attribute);
  if (value <= 0 || value >= kMost) fail("{} cannot be {}", attribute, value);
  return value;
}

Dim head_size(const Dim& width, std::int64_t heads) {
  const std::optional<Dim> size = width.divided_by(heads);
  if (!size && width.is_static()) fail("a width of {} does not split into {} heads", width.to_string(), heads);
  return size.value_or(Dim::size());
}

Type like_first(const Node& node, Shape shape) { return Type::tensor(node.input(0)->type.dtype, std::move(shape)); }

Types multi_head_attention(const Node& node) {
  check_rank(node, 0, 3, 3);
  for (const std::size_t slot : {1, 2}) check_rank(node, slot, 3, 4);
  check_rank(node, 4, 1, 3);
  for (const std::size_t slot : {5, 6, 7}) check_rank(node, slot, 4, 4);
  check_paired(node, 6);
  const std::int64_t heads = positive(node, "num_heads");
  const Dim batch = dim_of(node, 0, 0);
  const Dim total = dim_of(node, 1, -2) + (node.input(6) != nullptr ? dim_of(node, 6, 2) : 0);
  const std::optional<std::int64_t> value_rank = node.input(2)->type.rank();
  const Dim width = value_rank == 4 ? dim_of(node, 2, 3) * heads : dim_of(node, 2, 2);
  return {like_first(node, {batch, dim_of(node, 0, 1), width}),
          like_first(node, {batch, heads, total, head_size(dim_of(node, 0, 2), heads)}),
          like_first(node, {batch, heads, total, head_size(width, heads)})};
}

Types group_query_attention(const Node& node) {
  for (const std::size_t slot : {0, 1, 2}) check_rank(node, slot, 3, 3);
  for (const std::size_t slot : {3, 4, 10}) check_rank(node, slot, 4, 4);
  for (const std::size_t slot : {1, 3, 7, 14}) check_paired(node, slot);
  const std::int64_t heads = positive(node, "num_heads");
  const std::int64_t kv_heads = positive(node, "kv_num_heads");
  if (heads % kv_heads != 0) fail("num_heads is not a multiple of kv_num_heads");
  const Dim size = head_size(dim_of(node, 0, 2), node.input(1) != nullptr ? heads : heads + (2 * kv_heads));
  const Dim batch = dim_of(node, 0, 0);
  const Type cache = like_first(node, {batch, kv_heads, Dim::size(), size});
  return {like_first(node, {batch, dim_of(node, 0, 1), size * heads}), cache, cache};
}

Types rotary_embedding(const Node& node) {
  check_rank(node, 0, 3, 4);
  check_rank(node, 1, node.op[0] == 'M' ? 3 : 0, node.op[0] == 'M' ? 3 : 2);
  for (const std::size_t slot : {2, 3}) check_rank(node, slot, 2, 2);
  return {node.input(0)->type};
}

Types mixture_of_experts(const Node& node) {
  check_rank(node, 0, 2, 3);
  check_rank(node, 1, 2, 2);
  for (const std::size_t slot : node.op == "MoE" ? Ints{2, 4, 6} : Ints{2, 5, 8}) check_rank(node, slot, 3, 3);
  return {node.input(0)->type};
}

Types mat_mul_n_bits(const Node& node) {
  positive(node, "K");
  positive(node, "block_size");
  Type type = node.input(0)->type;
  const std::int64_t outputs = positive(node, "N");
  if (type.rank() == 0) fail("input A is a scalar");
  if (type.shape) type.shape->back() = outputs;
  return {type};
}

Types dynamic_quantize_lstm(const Node& node) {
  for (const std::size_t slot : {0, 1, 2}) check_rank(node, slot, 3, 3);
  const Dim directions = node.attributes.text("direction", "") == "bidirectional" ? 2 : 1;
  const Dim batch = dim_of(node, 0, 1);
  const Dim hidden = positive(node, "hidden_size");
  const Type state = like_first(node, {directions, batch, hidden});
  return {like_first(node, {dim_of(node, 0, 0), directions, batch, hidden}), state, state};
}

const Signature* signature_of(const Node& node) {
  static const Signature kQLinearBinary{
      {"A", "A_scale", "A_zero_point?", "B", "B_scale", "B_zero_point?", "C_scale", "C_zero_point?"}};
  static const Signature kQLinearUnary{{"X", "X_scale", "X_zero_point?", "Y_scale", "Y_zero_point?"}};
  static const std::unordered_map<std::string_view, Signature> kSignatures{
      {"Attention",
       {{"input", "weights", "bias?", "mask_index?", "past?", "attention_bias?", "past_sequence_length!"},
        {"output", "present"}}},
      {"BiasAdd", {{"X", "bias", "skip"}}},
      {"BiasGelu", {{"A", "B"}}},
      {"CausalConvWithState",
       {{"input", "weight", "bias?", "past_state?"}, {"output", "present_state", "state_update!"}}},
      {"BiasSplitGelu", {{"X", "bias"}}},
      {"DequantizeLinear", {{"x", "x_scale", "x_zero_point?"}}},
      {"DynamicQuantizeLSTM",
       {{"X", "W", "R", "B?", "sequence_lens?", "initial_h?", "initial_c?", "P?", "W_scale", "W_zero_point", "R_scale",
         "R_zero_point"},
        {"Y", "Y_h", "Y_c"},
        dynamic_quantize_lstm}},
      {"DynamicQuantizeMatMul", {{"A", "B", "b_scale", "b_zero_point?", "bias?"}}},
      {"EmbedLayerNormalization",
       {{"input_ids", "segment_ids?", "word_embedding", "position_embedding", "segment_embedding?", "gamma", "beta",
         "mask?", "position_ids?"},
        {"output", "mask_index", "embedding_sum"}}},
      {"FastGelu", {{"X", "bias?"}}},
      {"FusedConv", {{"X", "W", "B?", "Z?"}}},
      {"FusedGemm", {{"A", "B", "C?"}}},
      {"FusedMatMul", {{"A", "B"}}},
      {"GatedAdd", {{"X", "Y", "gate", "gate_weight!"}}},
      {"GatedRMSNorm", {{"X", "scale", "gate"}}},
      {"GatherBlockQuantized", {{"data", "indices", "scales", "zero_points?"}}},
      {"Gelu", {{"X"}}},
      {"GemmFastGelu", {{"X", "W", "bias?"}}},
      {"GroupNorm", {{"X", "gamma", "beta"}}},
      {"GroupQueryAttention",
       {{"query", "key?", "value?", "past_key?", "past_value?", "seqlens_k", "total_sequence_length", "cos_cache?",
         "sin_cache?", "position_ids?", "attention_bias?", "head_sink?", "k_scale!", "v_scale!", "q_norm_weight?",
         "k_norm_weight?", "query_seqlens!"},
        {"output", "present_key", "present_value", "output_qk!"},
        group_query_attention}},
      {"LinearAttention", {{"query", "key", "value", "past_state?", "decay?", "beta?"}, {"output", "present_state"}}},
      {"LinearAttentionGate", {{"a", "dt_bias", "decay_scale", "b?"}, {"decay", "beta"}}},
      {"MatMulBnb4", {{"A", "B", "absmax"}}},
      {"MatMulIntegerToFloat", {{"A", "B", "a_scale", "b_scale", "a_zero_point?", "b_zero_point?", "bias?"}}},
      {"MatMulNBits", {{"A", "B", "scales", "zero_points?", "g_idx?", "bias?"}, {"Y"}, mat_mul_n_bits}},
      {"MoE",
       {{"input", "router_probs", "fc1_experts_weights", "fc1_experts_bias?", "fc2_experts_weights",
         "fc2_experts_bias?", "fc3_experts_weights?", "fc3_experts_bias?"},
        {"output"},
        mixture_of_experts}},
      {"MRotaryEmbedding", {{"input", "position_ids", "cos_cache", "sin_cache"}, {"output"}, rotary_embedding}},
      {"MultiHeadAttention",
       {{"query", "key", "value", "bias?", "key_padding_mask?", "attention_bias?", "past_key?", "past_value?",
         "past_sequence_length!", "cache_indirection!"},
        {"output", "present_key", "present_value", "qk!"},
        multi_head_attention}},
      {"NhwcConv", {{"X", "W", "B?"}}},
      {"NhwcMaxPool", {{"x"}}},
      {"QAttention",
       {{"input", "weight", "bias", "input_scale", "weight_scale", "mask_index?", "input_zero_point?",
         "weight_zero_point?", "past?"},
        {"output", "present"}}},
      {"QEmbedLayerNormalization",
       {{"input_ids", "segment_ids?", "word_embedding", "position_embedding", "segment_embedding?", "gamma", "beta",
         "mask?", "word_scale", "position_scale", "segment_scale?", "gamma_scale", "beta_scale", "word_zero_point",
         "position_zero_point", "segment_zero_point?", "gamma_zero_point", "beta_zero_point"},
        {"output", "mask_index"}}},
      {"QGemm", {{"A", "a_scale", "a_zero_point", "B", "b_scale", "b_zero_point", "C?", "y_scale?", "y_zero_point?"}}},
      {"QLinearAdd", kQLinearBinary},
      {"QLinearGlobalAveragePool", {{"X", "x_scale", "x_zero_point", "y_scale", "y_zero_point"}}},
      {"QLinearAveragePool", kQLinearUnary},
      {"QLinearConv",
       {{"x", "x_scale", "x_zero_point", "w", "w_scale", "w_zero_point", "y_scale", "y_zero_point", "B?"}}},
      {"QLinearLeakyRelu", kQLinearUnary},
      {"QLinearMul", kQLinearBinary},
      {"QLinearReduceMean", kQLinearUnary},
      {"QLinearSigmoid", kQLinearUnary},
      {"QLinearSoftmax", kQLinearUnary},
      {"QLinearWhere",
       {{"condition", "X", "x_scale", "x_zero_point", "Y", "y_scale", "y_zero_point", "z_scale", "z_zero_point"}}},
      {"QMoE",
       {{"input", "router_probs", "fc1_experts_weights", "fc1_scales", "fc1_experts_bias?", "fc2_experts_weights",
         "fc2_scales", "fc2_experts_bias?", "fc3_experts_weights?", "fc3_scales?", "fc3_experts_bias?",
         "fc1_zero_points?", "fc2_zero_points?", "fc3_zero_points?", "router_weights?"},
        {"output"},
        mixture_of_experts}},
      {"QuantizeLinear", {{"x", "y_scale", "y_zero_point?"}}},
      {"QuickGelu", {{"X"}}},
      {"RotaryEmbedding", {{"input", "position_ids", "cos_cache", "sin_cache"}, {"output"}, rotary_embedding}},
      {"SkipGroupNorm", {{"X", "gamma", "beta", "skip", "bias?"}, {"Y", "S"}}},
      {"TransposeMatMul", {{"A", "B"}}},
      {"SkipLayerNormalization",
       {{"input", "skip", "gamma", "beta?", "bias?"}, {"output", "mean", "inv_std_var", "input_skip_bias_sum"}}},
      {"SkipSimplifiedLayerNormalization",
       {{"input", "skip", "gamma", "bias?"}, {"output", "mean!", "inv_std_var!", "input_skip_bias_sum"}}},
  };
  static const Signature kSimplifiedNorm{{"X", "scale"}, {"Y", "inv_std_var!"}};
  if (node.is("SimplifiedLayerNormalization")) return &kSimplifiedNorm;
  if (is(&node, "com.microsoft.nchwc::Conv")) return &kSignatures.at("FusedConv");
  const auto found = node.domain == "com.microsoft" ? kSignatures.find(node.op) : kSignatures.end();
  return found == kSignatures.end() ? nullptr : &found->second;
}

void check_supported(const std::vector<std::string_view>& names, std::size_t slot, std::string_view what) {
  if (slot >= names.size()) fail("{} {} is not supported", what, slot);
  if (names[slot].ends_with('!'))
    fail("its {} {} is not supported", what, names[slot].substr(0, names[slot].size() - 1));
}

}  // namespace

void check(const Node& node) {
  const Signature* signature = signature_of(node);
  if (signature == nullptr) return;
  for (std::size_t slot = 0; slot < std::max(node.inputs().size(), signature->inputs.size()); ++slot) {
    if (node.input(slot) != nullptr) {
      check_supported(signature->inputs, slot, "input");
    } else if (slot < signature->inputs.size()) {
      const std::string_view name = signature->inputs[slot];
      if (!name.ends_with('?') && !name.ends_with('!')) fail("its input {} is missing", name);
    }
  }
  for (std::size_t slot = 0; const Value* output : node.outputs()) {
    if (output != nullptr && !output->uses().empty()) check_supported(signature->outputs, slot, "output");
    ++slot;
  }
}

void infer(Node& node) {
  const Signature* signature = signature_of(node);
  if (signature == nullptr || signature->infer == nullptr) return;
  check(node);
  if (!node.input(0)->type.is_tensor()) return;
  for (std::size_t slot = 0; Type& type : signature->infer(node)) {
    if (Value* output = node.output(slot++)) output->type = std::move(type);
  }
}

}  // namespace nnferry::microsoft

// Attention, and the rotation of its queries and keys.

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

void attention(Draw& d) {
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t kv_heads = d.between(1, 2);
  const std::int64_t heads = kv_heads * d.between(1, 2);
  const std::int64_t queries = d.size();
  const std::int64_t keys = d.size();
  const std::int64_t width = d.between(1, 4);
  const std::int64_t value_width = d.between(1, 4);
  const bool has_past = d.percent(30);
  const std::int64_t past = has_past ? d.extent(3) : 0;
  const bool is_flat = d.percent(40);
  const auto layout = [&](std::int64_t count, std::int64_t length, std::int64_t size) {
    return is_flat ? Ints{batch, length, count * size} : Ints{batch, count, length, size};
  };
  if (is_flat) {
    d.set("q_num_heads", heads);
    d.set("kv_num_heads", kv_heads);
  }
  d.set_dtype(2, d.dtype(0));
  d.input(0, layout(heads, queries, width), {-2, 2});
  d.input(1, layout(kv_heads, keys, width), {-2, 2});
  d.input(2, layout(kv_heads, keys, value_width));
  if (d.wants(3, 50)) {
    d.set_dtype(3, d.percent(50) ? DType::Bool : d.dtype(0));
    d.input(3, joined(d.broadcastable({batch, heads}), {queries, past + keys}));
  }
  const bool has_lengths = !has_past && d.wants(6, 30);
  if (has_past) {
    d.input(4, {batch, kv_heads, past, width}, {-2, 2});
    d.input(5, {batch, kv_heads, past, value_width});
  } else if (has_lengths) {
    d.input(6, {batch}, {1, static_cast<double>(keys)});
  }
  const bool is_causal = d.flag("is_causal");
  d.real("scale", {0.25, 1});
  if (d.percent(40)) d.real("softcap", {0, 0.5, 2});
  if (d.percent(20)) d.set_type("softmax_precision", d.pick({DType::Float32, DType::Float64}));
  if (d.percent(40)) d.number("left_window_size", -1, 2);
  if (d.percent(40) && !is_causal) d.number("right_window_size", -1, 2);
  if (has_lengths || (!has_past && d.percent(80))) return d.outputs(1);
  const bool has_scores = d.percent(has_past ? 50 : 100);
  if (has_scores) d.number("qk_matmul_output_mode", 0, 3);
  d.outputs(has_scores ? 4 : 3);
}

void linear_attention(Draw& d) {
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t steps = d.extent();
  const std::int64_t kv_heads = d.between(1, 2);
  const std::int64_t wide_heads = kv_heads * d.between(1, 2);
  const bool widens_values = d.maybe("v_num_heads", wide_heads, 40);
  const std::int64_t heads = widens_values ? kv_heads : wide_heads;
  const std::int64_t value_heads = widens_values ? wide_heads : kv_heads;
  const std::int64_t width = d.between(1, 3);
  const std::int64_t value_width = d.between(1, 3);
  const std::string rule = d.choice("update_rule", {"linear", "gated", "delta", "gated_delta"});
  d.set("q_num_heads", heads);
  d.set("kv_num_heads", kv_heads);
  d.real("scale", {0, 0.5});
  d.number("chunk_size", 1, 4);
  d.set_dtype(3, d.dtype(0));
  d.input(0, {batch, steps, heads * width}, kUnit);
  d.input(1, {batch, steps, kv_heads * width}, kUnit);
  d.input(2, {batch, steps, value_heads * value_width}, kUnit);
  d.maybe_input(3, {batch, value_heads, width, value_width}, kUnit);
  if (rule.starts_with("gated")) d.input(4, {batch, steps, value_heads * (d.percent(50) ? width : 1)}, {-1, 0});
  if (rule.ends_with("delta")) d.input(5, {batch, steps, d.percent(50) ? value_heads : 1}, {0, 1});
}

void rotary_embedding(Draw& d) {
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t steps = d.size();
  const std::int64_t heads = d.between(1, 3);
  const std::int64_t pairs = d.between(1, 3);
  std::int64_t turned = d.between(1, pairs);
  if (!d.maybe("rotary_embedding_dim", 2 * turned, 40)) turned = pairs;
  d.flag("interleaved");
  const bool is_flat = d.percent(40);
  if (is_flat) d.set("num_heads", heads);
  d.input(0, is_flat ? Ints{batch, steps, heads * 2 * pairs} : Ints{batch, heads, steps, 2 * pairs});
  const bool has_positions = d.wants(3);
  const std::int64_t positions = 8;
  for (const std::size_t slot : {1, 2})
    d.input(slot, has_positions ? Ints{positions, turned} : Ints{batch, steps, turned}, kUnit);
  if (has_positions) d.input(3, {batch, steps}, below(positions));
}

}  // namespace

void add_attention_ops(Recipes& registry) {
  registry.add("Attention", attention);
  registry.add("LinearAttention", linear_attention);
  registry.add("RotaryEmbedding", rotary_embedding);
}

}  // namespace nnferry::cases::sweep

// Embeddings, dropout, and layers that Paddle fuses of several operators.

#include <limits>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Results convert_embedding(Op& op, Builder& b) {
  op.ignore({"sparse", "entry", "entry_config", "table_class", "grad_inplace"});
  Value* ids = op.input("x");
  if (op.type() == "lookup_table") ids = b.squeeze(ids, {-1});
  if (dtype_of(ids) != DType::Int32) ids = b.cast(ids, DType::Int64);
  Value* table = input_of_rank(op, "weight", 2);
  Value* rows = b.gather(table, ids);
  const std::int64_t padding = op.integer("padding_idx", -1);
  if (padding == -1) return rows;
  Value* is_padding = b.op("Equal", {ids, b.cast(b.integer(padding), dtype_of(ids))});
  return b.where(b.unsqueeze(is_padding, {-1}), b.scalar_like(table, 0), rows);
}

Results convert_dropout(Op& op, Builder& b) {
  op.ignore({"seed", "fix_seed", "seed_tensor", "p"});
  Value* x = op.input("x");
  const bool is_scaled = op.text("mode", "downgrade_in_infer") != "upscale_in_train";
  if (!op.flag("is_test", true) && op.real("p", 0.5) != 0) fail("{}", kSavedInTraining);
  return is_scaled ? b.mul(x, b.sub(b.scalar_like(x, 1), op.scalar("p", dtype_of(x), 0.5))) : x;
}

Results convert_fc(Op& op, Builder& b) {
  Value* x = op.input("input");
  Value* weight = input_of_rank(op, "w", 2);
  if (op.flag("padding_weights")) weight = b.slice(b.slice(weight, 0, 0, -4), 1, 0, -4);
  Value* y = b.op("MatMul", {b.flatten(x, op.axis("in_num_col_dims", x, 1)), weight});
  if (Value* bias = op.optional_input("bias")) y = b.add(y, b.flatten(bias));
  const std::string activation = op.text("activation_type");
  if (!activation.empty() && activation != "relu") fail("its activation '{}' is unknown", printable(activation));
  return activation.empty() ? y : b.op("Relu", {y});
}

Results convert_repeated_fc_relu(Op& op, Builder& b) {
  Value* x = op.input("X");
  const Values weights = op.inputs("W");
  const Values biases = op.inputs("Bias");
  if (weights.size() != biases.size()) fail("it has {} weights and {} biases", weights.size(), biases.size());
  for (std::size_t i = 0; i < weights.size(); ++i)
    x = b.op("Relu", {b.add(b.op("MatMul", {x, weights[i]}), b.flatten(biases[i]))});
  return x;
}

/// Hides from each query the keys after its own place. The last query lines up with the last key.
Value* hide_later_keys(Builder& b, Value* scores) {
  Value* keys = b.size(scores, -1);
  Value* places = b.op("Range", {b.sub(keys, b.size(scores, -2)), keys, b.integer(1)});
  Value* is_later = b.op("Greater", {b.range(keys), b.unsqueeze(places, {1})});
  return b.where(is_later, b.scalar_like(scores, -std::numeric_limits<double>::infinity()), scores);
}

/// Its operands are [batch, sequence, heads, size].
Results convert_flash_attention(Op& op, Builder& b) {
  op.ignore({"fixed_seed_offset", "return_softmax"});
  if (op.real("dropout", 0) != 0 && !op.flag("is_test")) fail("{}", kSavedInTraining);
  Value* query = input_of_rank(op, "q", 4);
  const auto by_heads = [&](std::string_view name, const Ints& order) {
    Value* x = input_of_rank(op, name, 4);
    if (dims_of(x)[2] != dims_of(query)[2]) {
      Value* heads = b.size(query, 2);
      x = b.gather(x, b.div(b.range(heads), b.div(heads, b.size(x, 2))), 2);
    }
    return b.transpose(x, order);
  };
  Value* scores = b.op("MatMul", {by_heads("q", {0, 2, 1, 3}), by_heads("k", {0, 2, 3, 1})});
  scores = b.div(scores, b.op("Sqrt", {b.cast(b.size(query, 3), dtype_of(query))}));
  if (op.has("attn_mask")) scores = b.add(scores, op.input("attn_mask"));
  if (op.flag("causal")) scores = hide_later_keys(b, scores);
  return b.transpose(b.op("MatMul", {b.op("Softmax", {scores}), by_heads("v", {0, 2, 1, 3})}), {0, 2, 1, 3});
}

}  // namespace

void add_layers_ops(Converters& r) {
  r.add("embedding: x weight -> out | lookup_table_v2: Ids W -> Out | lookup_table: Ids W -> Out", convert_embedding);
  r.add("dropout: x seed_tensor? p! -> out mask | =: X Seed @dropout_prob -> Out Mask {mode=dropout_implementation}",
        convert_dropout);
  r.add("fc: input w bias? -> out | =: Input W Bias -> Out", convert_fc);
  r.add_legacy("fusion_repeated_fc_relu: X W Bias -> Out ReluOut", convert_repeated_fc_relu);
  r.add(
      "flash_attn: q k v fixed_seed_offset? attn_mask? -> out softmax softmax_lse seed_offset"
      " | =: q k v fixed_seed_offset attn_mask -> out softmax softmax_lse seed_offset",
      convert_flash_attention);
  r.add("fused_softmax_mask: x mask -> out | =: X Mask -> Out",
        [](Op& op, Builder& b) { return b.op("Softmax", {b.add(op.input("x"), op.input("mask"))}); });
  r.add("fused_softmax_mask_upper_triangle: x -> out | =",
        [](Op& op, Builder& b) { return b.op("Softmax", {hide_later_keys(b, op.input("x"))}); });
}

}  // namespace nnferry::paddle

#include "nnferry/analysis/flex_attention.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

/// Whether the input is [batch, sequence, heads * size], not [batch, heads, sequence, size]. Empty if that is unknown.
std::optional<bool> has_packed_heads(const Op& op, std::size_t slot, std::int64_t heads) {
  const std::optional<std::int64_t> rank = op.rank(slot);
  if (rank && rank != 3 && rank != 4) fail("input {} has {} axes, not 3 or 4", slot, *rank);
  if (rank == 3 && heads < 1) fail("inputs with 3 axes need their number of heads");
  if (rank || heads < 1) return rank == 3;
  return std::nullopt;
}

Expr if_packed(Op& op, std::size_t slot, std::int64_t heads, const Expr& yes, const Expr& no) {
  if (const std::optional<bool> known = has_packed_heads(op, slot, heads)) return *known ? yes : no;
  return py::if_else(py::binary(op.input(slot).attr("ndim"), "==", 3), yes, no);
}

Expr by_head(Op& op, std::size_t slot, std::int64_t heads) {
  const Expr x = op.input(slot);
  const Expr split = x.method("unflatten", {2, py::ints({heads, -1})}).method("transpose", {1, 2});
  return op.local(if_packed(op, slot, heads, split, x));
}

/// Gives a result by head the layout of the first input.
Expr like_first_input(Op& op, const Expr& by_heads, std::int64_t heads) {
  const Expr y = op.local(by_heads);
  return if_packed(op, 0, heads, y.method("transpose", {1, 2}).method("flatten", {2}), y);
}

Expr scale_argument(Op& op) {
  const std::optional<double> scale = op.attribute<double>("scale");
  return kw_unless(!scale, "scale", py::float32(scale.value_or(0)));
}

class Attention {
 public:
  explicit Attention(Op& op)
      : op_(&op),
        heads_(op.integer("q_num_heads", 0)),
        key_heads_(op.integer("kv_num_heads", 0)),
        is_causal_(op.flag("is_causal")),
        left_(op.integer("left_window_size", -1)),
        right_(op.integer("right_window_size", -1)),
        score_stage_(op.integer("qk_matmul_output_mode", 0)),
        softcap_(op.real("softcap", 0)),
        precision_(dtype_from_code(op.integer("softmax_precision", static_cast<std::int64_t>(op.dtype())))) {
    if (op.has(kPastKey) != op.has(kPastValue)) fail("past_key and past_value must be given together");
    if (op.has(kPastKey) && op.has(kLengths)) fail("nonpad_kv_seqlen cannot be combined with past_key");
    if (left_ < -1 || right_ < -1) fail("a window's size is below -1");
    if (score_stage_ < 0 || score_stage_ > 3) fail("qk_matmul_output_mode {} is not defined", score_stage_);
    if (!(softcap_ >= 0)) fail("softcap is {}", softcap_);
    if (!is_trainable(precision_)) fail("softmax_precision is {}", name_of(precision_));
  }

  void convert() {
    query_ = by_head(*op_, 0, heads_);
    key_ = with_past(1, kPastKey);
    value_ = with_past(2, kPastValue);
    op_->result(like_first_input(*op_, is_fusable() ? fused() : step_by_step(), heads_));
    op_->result(1, key_);
    op_->result(2, value_);
  }

 private:
  static constexpr std::size_t kMask = 3;
  static constexpr std::size_t kPastKey = 4;
  static constexpr std::size_t kPastValue = 5;
  static constexpr std::size_t kLengths = 6;

  Expr with_past(std::size_t slot, std::size_t past) {
    const Expr x = by_head(*op_, slot, key_heads_);
    return op_->has(past) ? op_->local(torch("cat", {py::tuple({op_->input(past), x}), kw("dim", 2)})) : x;
  }

  /// PyTorch's kernels keep no scores, and scale them after masking. In 16 bits they would skip ONNX's roundings.
  [[nodiscard]] bool is_fusable() const {
    const bool scale_is_positive = op_->node().attributes.real("scale", 1) > 0;
    return !op_->wants(3) && softcap_ == 0 && scale_is_positive && op_->dtype(2) == op_->dtype() &&
           precision_ == op_->dtype() && bit_width(precision_) >= 32;
  }

  /// Whether more than PyTorch's causal mask is needed, which starts at the first key.
  [[nodiscard]] bool needs_bias() const {
    return op_->has(kMask) || op_->has(kLengths) || left_ >= 0 || (is_causal_ ? op_->has(kPastKey) : right_ >= 0);
  }

  [[nodiscard]] bool has_equal_heads() const {
    const std::optional<bool> packed = has_packed_heads(*op_, 0, heads_);
    return packed && (*packed ? heads_ == key_heads_ : op_->dim(0, 1) == op_->dim(1, 1));
  }

  Expr bias() {
    const std::int64_t right = is_causal_ ? 0 : right_;
    const bool uses_past = op_->has(kPastKey) && (left_ >= 0 || right >= 0);
    return op_->local(
        helper("attention_bias", {query_, key_, kw_unless(!op_->has(kMask), "mask", op_->input(kMask)),
                                  kw_unless(!op_->has(kLengths), "lengths", op_->input(kLengths)),
                                  kw_unless(!uses_past, "past", uses_past ? op_->size(kPastKey, 2) : 0),
                                  kw_unless(left_ < 0, "left", left_), kw_unless(right < 0, "right", right)}));
  }

  Expr fused() {
    if (needs_bias()) return helper("biased_attention", {query_, key_, value_, bias(), scale_argument(*op_)});
    return functional("scaled_dot_product_attention",
                      {query_, key_, value_, kw_unless(!is_causal_, "is_causal", true), scale_argument(*op_),
                       kw_unless(has_equal_heads(), "enable_gqa", true)});
  }

  Expr step_by_step() {
    const Expr call =
        helper("attention_with_scores", {query_, key_, value_, bias(), scale_argument(*op_),
                                         kw_unless(softcap_ == 0, "softcap", py::float32(softcap_)),
                                         kw_unless(precision_ == op_->dtype(), "precision", op_->dtype_of(precision_)),
                                         kw_unless(score_stage_ == 0, "stage", score_stage_)});
    if (!op_->wants(3)) return call[0];
    const Exprs results = op_->unpack(call, 2);
    op_->result(3, results[1]);
    return results[0];
  }

  Op* op_;
  std::int64_t heads_;
  std::int64_t key_heads_;
  bool is_causal_;
  std::int64_t left_;
  std::int64_t right_;
  std::int64_t score_stage_;
  double softcap_;
  DType precision_;
  Expr query_;
  Expr key_;
  Expr value_;
};

/// Whether a weight is among the nearest values that a float is computed from.
bool comes_from_weights(const Value* result) {
  constexpr std::size_t kMostValues = 64;
  std::vector<const Value*> values{result};
  for (std::size_t i = 0; i < values.size() && i < kMostValues; ++i) {
    const Value* value = values[i];
    if (value == nullptr || !is_float(value->type.dtype) || value->producer() == nullptr) continue;
    for (const Value* input : value->producer()->inputs()) {
      if (input != nullptr && input->is_weight) return true;
      values.push_back(input);
    }
  }
  return false;
}

/// What `recover_idioms` found: just what PyTorch's function computes.
void convert_recovered_attention(Op& op) {
  const Expr query = op.flag("widens_query") ? helper("widen_query", op.inputs()) : op.input(0);
  const Expr key = op.flag("widens_key") ? op.input(1).method("expand", {-1, -1, op.size(2, 2), -1}) : op.input(1);
  const std::optional<double> scale = op.attribute<double>("scale");
  const Expr factor =
      op.dtype() == DType::Float64 ? Expr(scale.value_or(0)) : py::float32(static_cast<float>(scale.value_or(0)));
  const Expr y = functional("scaled_dot_product_attention",
                            {query, key, op.input(2), kw_unless(!op.has(3), "attn_mask", op.input(3)),
                             kw_unless(!op.flag("is_causal"), "is_causal", true), kw_unless(!scale, "scale", factor),
                             kw_unless(!op.flag("is_grouped"), "enable_gqa", true)});
  // The result's strides depend on whether the mask needs a gradient. The dynamo exporter loses track of that between
  // its passes, and then fails on a view.
  const bool needs_copy = comes_from_weights(op.node().input(3));
  op.result(needs_copy ? y.method("clone", {kw("memory_format", py::name("torch").attr("contiguous_format"))}) : y);
}

void convert_rotary_embedding(Op& op) {
  const std::int64_t heads = op.integer("num_heads", 0);
  const std::int64_t width = op.integer("rotary_embedding_dim", 0);
  if (width < 0 || width % 2 != 0) fail("rotary_embedding_dim is {}", width);
  const auto angles = [&](std::size_t slot) { return op.has(3) ? op.input(slot)[op.input(3)] : op.input(slot); };
  const Expr y =
      helper("rotate_pairs", {by_head(op, 0, heads), angles(1), angles(2), kw_unless(width == 0, "width", width),
                              kw_unless(!op.flag("interleaved"), "interleaved", true)});
  op.result(like_first_input(op, y, heads));
}

/// Writes the graph of this attribute in line, if there is one.
Expr modified(Op& op, std::string_view attribute, const Expr& x) {
  op.ignore({attribute});
  if (!op.node().attributes.has(attribute)) return x;
  Graph& graph = op.node().subgraph(attribute);
  op.emitter().bind(*graph.inputs[0], x);
  op.emitter().emit(graph);
  return op.emitter().operand(graph.sink(), 0);
}

void convert_flex_attention(Op& op) {
  op.ignore({"softmax_precision"});
  const DType precision = flex_attention_precision(op.node());
  const auto cast = [&](const Expr& x, DType to) {
    return precision == op.dtype() ? x : x.method("to", {op.dtype_of(to)});
  };
  const Expr scores = cast(helper("attention_scores", {op.input(0), op.input(1), scale_argument(op)}), precision);
  const Expr weights = modified(op, "prob_mod", modified(op, "score_mod", scores).method("softmax", {-1}));
  op.result(cast(helper("grouped_product", {weights, cast(op.input(2), precision)}), op.dtype()));
}

}  // namespace

void add_attention_ops(Converters& registry) {
  registry.add("Attention", [](Op& op) { Attention(op).convert(); });
  registry.add("nnferry::Attention", convert_recovered_attention);
  registry.add("nnferry::NanForHiddenRows", [](Op& op) { op.result(helper("nan_for_hidden_rows", {op.input()})); });
  registry.add("nnferry::HideNanRows", [](Op& op) { op.result(helper("hide_nan_rows", {op.input()})); });
  registry.add("RotaryEmbedding", convert_rotary_embedding);
  registry.add("ai.onnx.preview::FlexAttention", convert_flex_attention);
}

}  // namespace nnferry::pytorch

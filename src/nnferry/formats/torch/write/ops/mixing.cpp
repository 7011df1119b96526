// Layers of recent language models, whose function bodies are long or wasteful.

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

void convert_causal_conv(Op& op) {
  const std::int64_t dilation = op.integer("dilation", 1);
  if (dilation < 1) fail("dilation is {}", dilation);
  const Exprs results =
      op.unpack(helper("causal_conv",
                       {op.input(0), op.input(1), kw_unless(!op.has(2), "bias", op.input(2)),
                        kw_unless(!op.has(3), "state", op.input(3)), kw_unless(dilation == 1, "dilation", dilation)}),
                2);
  const bool is_linear = op.choice("activation", {"none", "silu", "swish"}) == "none";
  op.result(is_linear ? results[0] : functional("silu", {results[0]}));
  op.result(1, results[1]);
}

void convert_grouped_matmul(Op& op) {
  const Expr weights = op.flag("transB") ? op.input(1).attr("mT") : op.input(1);
  op.result(helper("expert_matmul", {op.input(0), weights, op.input(2), kw_unless(!op.has(3), "bias", op.input(3))}));
}

void convert_log_cum_sum_exp(Op& op) {
  const Exprs axis{op.integer("axis", 0)};
  op.result(bit_width(op.dtype()) >= 32
                ? op.input().method("logcumsumexp", axis)
                : op.input().method("float").method("logcumsumexp", axis).method("to", {op.dtype_of(op.dtype())}));
}

}  // namespace

void add_mixing_ops(Converters& registry) {
  registry.add("CausalConvWithState", convert_causal_conv);
  registry.add("GroupedMatMul", convert_grouped_matmul);
  registry.add("LogCumSumExp", convert_log_cum_sum_exp);
}

}  // namespace nnferry::pytorch

#include "nnferry/passes/idioms/linear.h"

#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry {
namespace {

bool is_weight_matrix(const Value* value) { return value != nullptr && value->is_weight && value->type.rank() == 2; }

/// Lets the product read a weight that is transposed on its way there.
void absorb_transpose(Node& product) {
  const Node* transpose = product.input(1)->producer();
  if (transpose == nullptr || !transpose->is("Transpose") || !is_weight_matrix(transpose->input(0))) return;
  product.op = "Gemm";
  product.attributes.set("transB", std::int64_t{product.attributes.integer("transB", 0) == 0 ? 1 : 0});
  product.set_input(1, transpose->input(0));
}

void absorb_bias(Node& gemm) {
  Node* add = gemm.output()->sole_user();
  if (gemm.input(2) != nullptr || add == nullptr || !add->is("Add") || &add->graph() != &gemm.graph()) return;
  Value* bias = add->input(add->input(0) == gemm.output() ? 1 : 0);
  const std::int64_t width = gemm.input(1)->constant->dims()[gemm.attributes.integer("transB", 0) != 0 ? 0 : 1];
  if (!bias->is_weight || bias->constant->size() != width || bias->constant->rank() == 0) return;
  if (bias->constant->dims().back() != width || bias->constant->rank() > gemm.output()->type.rank().value_or(1)) return;
  gemm.set_input(2, bias);
  gemm.attributes.erase("beta");
  gemm.output()->name = add->output()->name;
  add->output()->replace_uses_with(gemm.output());
}

void absorb_channel_bias(Node& convolution, bool keeps_keys) {
  Value* result = convolution.output();
  Node* add = result->sole_user();
  if (convolution.input(2) != nullptr || add == nullptr || !add->is("Add") || result->type.rank() < 3) return;
  Value* bias = add->input(add->input(0) == result ? 1 : 0);
  const Shape& dims = *result->type.shape;
  Shape per_channel(dims.size(), 1);
  per_channel[1] = dims[1];
  const bool is_lone = dims[1] == 1 && is_single(bias) && bias->type.rank() <= result->type.rank();
  if (!is_lone && bias->type.shape != per_channel &&
      bias->type.shape != Shape(per_channel.begin() + 1, per_channel.end()))
    return;
  bool is_own = bias->uses().size() == 1;
  while (bias->producer() != nullptr && keeps_element_order(*bias->producer())) {
    bias = bias->producer()->input(0);
    is_own = is_own && bias->uses().size() == 1;
  }
  // A constant of a nested graph would be out of the convolution's sight.
  if (!bias->constant || !bias->is_weight || &add->graph() != &convolution.graph()) return;
  if (keeps_keys && bias->role != Role::Unstated && convolution.origin->op != "ConvInteger") return;
  if (bias->constant->rank() != 1) {
    if (!is_own) return;  // Its other users would train another copy.
    bias = Builder(convolution).reshaped(*bias, {bias->constant->size()});
  }
  convolution.set_input(2, bias);
  result->name = add->output()->name;
  add->output()->replace_uses_with(result);
}

}  // namespace

void fuse_linear_layers(Graph& graph) {
  for_each_node(graph, [](Node& node) {
    if (!node.is("MatMul") && !node.is("Gemm")) return;
    absorb_transpose(node);
    if (!is_weight_matrix(node.input(1))) return;
    node.op = "Gemm";
    absorb_bias(node);
  });
  remove_dead_nodes(graph);
}

void absorb_convolution_biases(Graph& graph, bool keeps_keys) {
  for_each_node(graph, [&](Node& node) {
    if (node.is("Conv") || node.is("ConvTranspose")) absorb_channel_bias(node, keeps_keys);
  });
}

}  // namespace nnferry

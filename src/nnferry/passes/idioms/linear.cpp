#include "nnferry/passes/idioms/linear.h"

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

}  // namespace nnferry

#include "nnferry/analysis/weights.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/quantization/quantization.h"
#include "nnferry/passes/quantization/rows.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry {
namespace quantization {

std::vector<Node*> nodes_of(Graph& graph) {
  std::vector<Node*> nodes;
  for_each_node(graph, [&](Node& node) { nodes.push_back(&node); });
  return nodes;
}

void unify(Model& model, Goal goal) {
  Graph& graph = *model.graph;
  lower_products(graph, goal);
  fuse_row_rounding(graph);
  remove_dead_nodes(graph);
  hoist_dequantization(graph);
  fold_weights(graph);
  remove_dead_nodes(graph);
  fuse_rounding(graph, goal);
  remove_dead_nodes(graph);
  restore_activations(graph, goal);
  mark_weights(model);
}

}  // namespace quantization

bool has_quantization(Graph& graph) {
  bool found = false;
  for_each_node(graph, [&](const Node& node) {
    found = found || is_quantization(node) || node.op.find("Quant") != std::string::npos ||
            (node.domain == "com.microsoft" && (node.op.starts_with("MatMul") || node.op[0] == 'Q') &&
             node.op != "QuickGelu");
    for (const Value* input : node.inputs())
      found = found || (input != nullptr && input->constant && quantized_form(*input->constant));
  });
  return found;
}

void unify_quantization(Model& model) { quantization::unify(model, quantization::Goal::Exact); }

}  // namespace nnferry

#include "nnferry/formats/torch/write/passes/frozen.h"

#include "nnferry/analysis/regularity.h"
#include "nnferry/analysis/weights.h"

namespace nnferry::pytorch {
namespace {

bool can_have_gradient(const Value* value) {
  if (value == nullptr) return false;
  const DType dtype = value->type.is_tensor() ? value->type.dtype : DType::Undefined;
  return !is_integer(dtype) && dtype != DType::Bool && dtype != DType::String;
}

bool passes_gradient(const Node& node, std::size_t slot) {
  if (is_any(&node, {"Resize", "Dropout"})) return slot == 0;
  return !node.op.starts_with("TreeEnsemble") &&
         !is_any(&node, {"Floor", "Ceil", "Round", "Sign", "Hardmax", "Range", "EyeLike", "RandomNormalLike",
                         "RandomUniformLike", "Bernoulli", "BitCast", "ai.onnx.ml::Binarizer"});
}

std::unordered_set<const ByteSource*> reached_weights(const Graph& graph) {
  std::unordered_set<const ByteSource*> weights;
  std::unordered_set<const Node*> visited;
  Values pending = graph.outputs();
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (!can_have_gradient(value)) continue;
    if (value->is_weight && value->constant) weights.insert(value->constant->bytes().get());
    const Node* node = value->producer();
    if (node == nullptr || !visited.insert(node).second) continue;
    for (std::size_t slot = 0; slot < node->inputs().size(); ++slot) {
      if (passes_gradient(*node, slot)) pending.push_back(node->input(slot));
    }
    for (const Graph* inner : node->subgraphs())
      pending.insert(pending.end(), inner->outputs().begin(), inner->outputs().end());
  }
  return weights;
}

}  // namespace

std::unordered_set<const ByteSource*> find_frozen_weights(Graph& graph) {
  const std::unordered_set<const ByteSource*> reached = reached_weights(graph);
  std::unordered_set<const ByteSource*> frozen;
  for_each_graph(graph, [&](const Graph& each) {
    for (const Value& value : each.values()) {
      if (!value.is_weight || !value.constant || value.uses().empty()) continue;
      const ByteSource* bytes = value.constant->bytes().get();
      const bool is_cut_off = !reached.empty() && !reached.contains(bytes);
      if (is_cut_off || (is_named_parameter(value) && is_fixed_basis(*value.constant))) frozen.insert(bytes);
    }
  });
  return frozen;
}

}  // namespace nnferry::pytorch

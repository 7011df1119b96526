#include "nnferry/formats/torch/write/passes/aliases.h"

#include <algorithm>

namespace nnferry::pytorch {
namespace {

using Aliases = std::unordered_set<const Value*>;

/// Of the operators whose first input is often a constant, those that never return it or a view of it.
bool allocates(const Node& node) {
  if (node.is("Gather")) return !node.input(1)->constant && node.input(1)->type.rank() > 0;
  if (is_any(&node, {"Concat", "Max", "Min", "Sum", "Einsum"})) return node.inputs().size() > 1;
  return is_any(&node, {"Add", "Sub", "Mul", "Div", "Pow", "MatMul", "Gemm", "Where", "Range", "ConstantOfShape",
                        "DequantizeLinear", "Exp", "Sigmoid", "Tanh", "Softmax", "Softplus", "Relu"});
}

/// The values that an output may be, or be a view of, apart from their types.
Values sources_of(const Node& node, std::size_t slot) {
  Values sources;
  if (node.is("If")) {
    for (const Graph* branch : node.subgraphs()) sources.push_back(branch->outputs()[slot]);
    return sources;
  }
  if (is(&node, "com.microsoft::GroupQueryAttention")) return {};
  const bool is_plain = slot == 0 && node.output()->type.is_tensor() && node.subgraphs().empty() &&
                        (node.domain.empty() || node.domain == "nnferry" || node.domain == "com.microsoft");
  if (is_plain) return allocates(node) ? Values{} : Values{node.input(0)};
  sources = node.inputs();
  for (const Graph* body : node.subgraphs())
    sources.insert(sources.end(), body->outputs().begin(), body->outputs().end());
  return sources;
}

/// A packed type is held in a wider one, so a cast between them changes nothing.
bool may_be_held_alike(const Type& a, const Type& b) {
  return !a.is_tensor() || !b.is_tensor() || unpacked(a.dtype) == unpacked(b.dtype) ||
         (is_float(a.dtype) && is_float(b.dtype));
}

void find(Graph& graph, Aliases& aliases) {
  for (const Value& value : graph.values()) {
    if (value.constant) aliases.insert(&value);
  }
  for (const Node& node : graph.nodes()) {
    for (Graph* inner : node.subgraphs()) find(*inner, aliases);
    for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
      const Value* output = node.output(slot);
      const auto is_shared = [&](const Value* source) {
        return aliases.contains(source) && may_be_held_alike(source->type, output->type);
      };
      if (output != nullptr && std::ranges::any_of(sources_of(node, slot), is_shared)) aliases.insert(output);
    }
  }
}

}  // namespace

Aliases find_state_aliases(Graph& graph) {
  Aliases aliases;
  find(graph, aliases);
  return aliases;
}

}  // namespace nnferry::pytorch

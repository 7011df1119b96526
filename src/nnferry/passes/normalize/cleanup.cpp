#include "nnferry/passes/normalize/cleanup.h"

#include <algorithm>

namespace nnferry {
namespace {

Tensor tensor_of(const AttributeValue& value) {
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  if (const auto* number = std::get_if<std::int64_t>(&value)) return Tensor::from_ints(DType::Int64, {}, {*number});
  if (const auto* number = std::get_if<double>(&value)) return Tensor::from_floats(DType::Float32, {}, {*number});
  if (const auto* text = std::get_if<std::string>(&value)) return {{}, {*text}};
  if (const auto* list = std::get_if<Ints>(&value)) return Tensor::of(*list);
  if (const auto* list = std::get_if<Floats>(&value))
    return Tensor::from_floats(DType::Float32, {std::ssize(*list)}, *list);
  if (const auto* list = std::get_if<Strings>(&value)) return {{std::ssize(*list)}, *list};
  fail("its value is not a tensor");
}

}  // namespace

void remove_dead_nodes(Graph& graph) {
  for (Node* node = graph.last(); node != nullptr;) {
    Node* const previous = node->previous();
    if (std::ranges::none_of(node->outputs(), is_used)) {
      graph.erase(*node);
    } else {
      for (Graph* inner : node->subgraphs()) remove_dead_nodes(*inner);
    }
    node = previous;
  }
}

void forget_shapes(Graph& graph) {
  for_each_node(graph, [](const Node& node) {
    for (Value* output : node.outputs()) {
      if (output == nullptr) continue;
      output->type = output->type.without_shape();
      output->elements.reset();
    }
  });
}

bool hoist_constant(Node& node) {
  if (!node.is("Constant") || node.output() == nullptr) return false;
  if (std::distance(node.attributes.begin(), node.attributes.end()) != 1) fail("it needs exactly one value");
  if (std::any_of(node.outputs().begin() + 1, node.outputs().end(), is_used))
    fail("it has {} outputs, but takes at most 1", node.outputs().size());
  const Tensor tensor = tensor_of(node.attributes.begin()->value);
  node.output()->type = Type::of(tensor);
  node.output()->constant = tensor;
  node.graph().erase(node);
  return true;
}

}  // namespace nnferry

#include "nnferry/analysis/costs.h"

#include <algorithm>

#include "nnferry/analysis/weights.h"
#include "nnferry/graph/questions.h"

namespace nnferry {
namespace {

/// The product of the sizes from `first` on, which may count from the back, less the last `dropped`.
Dim sizes_of(const Value* value, std::int64_t first = 0, std::int64_t dropped = 0) {
  if (value == nullptr || !value->type.shape) return Dim::size();
  const Shape& shape = *value->type.shape;
  const std::int64_t begin = first < 0 ? first + std::ssize(shape) : first;
  if (begin < 0 || begin > std::ssize(shape) - dropped) return Dim::size();
  return product({shape.begin() + begin, shape.end() - dropped});
}

/// Each letter of the equation is one loop.
Dim of_einsum(const Node& node) {
  const std::string equation = node.attributes.text("equation", "");
  if (node.inputs().size() != 2) return 0;
  std::map<char, Dim> sizes;
  std::size_t slot = 0;
  std::size_t axis = 0;
  for (const char letter : equation.substr(0, equation.find('-'))) {
    const Value* input = node.input(slot);
    if (letter == ',') {
      ++slot;
      axis = 0;
    } else if (letter != ' ') {
      if (letter == '.' || input == nullptr || !input->type.shape || axis >= input->type.shape->size())
        return Dim::size();
      sizes[letter] = (*input->type.shape)[axis++];
    }
  }
  Dim count = 1;
  for (const auto& [letter, size] : sizes) count = count * size;
  return count;
}

/// Each element of the queries and of the result meets each key once.
Dim of_attention(const Node& node) {
  const bool is_standard = node.domain != "com.microsoft";
  const Value* keys = is_used(node.output(1)) ? node.output(1) : node.input(is_given(node.input(1)) ? 1 : 0);
  return (sizes_of(node.output()) + sizes_of(is_standard ? node.input(0) : node.output())) * sizes_of(keys, -2, 1);
}

Dim of_control_flow(const Node& node) {
  Dim most = 0;
  for (const Graph* inner : node.subgraphs()) {
    const Dim each = multiply_adds(*inner);
    if (each != 0 && !node.is("If")) return Dim::size();
    most = (most - each).at_least(0) ? most : (each - most).at_least(0) ? each : Dim::size();
  }
  return most;
}

}  // namespace

OperatorCounts count_operators(const Model& model) {
  OperatorCounts counts;
  const auto count = [&](const Node& node) { ++counts[node.full_name()]; };
  for_each_node(*model.graph, count);
  for (const Function& function : model.functions) for_each_node(*function.body, count);
  return counts;
}

std::int64_t count_parameters(Graph& graph) {
  std::int64_t count = 0;
  for_each_graph(graph, [&](const Graph& each) {
    for (const Value& value : each.values()) {
      if (!value.constant || value.uses().empty()) continue;
      const auto [user, slot] = value.uses().front();
      if (is(user, "com.microsoft::MatMulNBits") && !value.is_weight) {
        count += slot == 1 ? user->attributes.integer("K", 0) * user->attributes.integer("N", 0) : 0;
      } else if (value.is_weight ||
                 (!is_trainable(value.type.dtype) && value.constant->rank() > 1 && serves_quantization(value))) {
        count += value.constant->size();
      }
    }
  });
  return count;
}

Dim multiply_adds(const Node& node) {
  const Value* x = node.input(0);
  if (!node.subgraphs().empty()) return of_control_flow(node);
  if (is_any(&node, {"Conv", "ConvInteger", "DeformConv"})) return sizes_of(node.output()) * sizes_of(node.input(1), 1);
  if (node.is("QLinearConv")) return sizes_of(node.output()) * sizes_of(node.input(3), 1);
  if (node.is("ConvTranspose")) return sizes_of(x) * sizes_of(node.input(1), 1);
  if (node.op.find("MatMul") != std::string::npos || node.op.ends_with("Gemm"))
    return sizes_of(node.output()) * (node.attributes.integer("transA", 0) != 0 ? sizes_of(x, -2, 1) : sizes_of(x, -1));
  if (node.is("Einsum")) return of_einsum(node);
  if (node.op.ends_with("Attention")) return of_attention(node);
  if (!is_any(&node, {"RNN", "GRU", "LSTM", "com.microsoft::DynamicQuantizeLSTM", "nnferry::Recurrent"})) return 0;
  Dim weights = 0;
  for (const Value* input : node.inputs()) {
    const bool is_matrices = input != nullptr && input != x && input->type.rank() == 3;
    if (is_matrices &&
        (input == node.input(1) || input == node.input(2) || (node.domain == "nnferry" && input->is_weight)))
      weights = weights + sizes_of(input);
  }
  return sizes_of(x, 0, 1) * weights;
}

Dim multiply_adds(const Graph& graph) {
  Dim count = 0;
  for (const Node& node : graph.nodes()) count = count + multiply_adds(node);
  return count;
}

std::string count_text(const Dim& count) {
  std::string text = count.to_string();
  return text.find('?') == std::string::npos ? text : "";
}

}  // namespace nnferry

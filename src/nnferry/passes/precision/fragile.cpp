#include "nnferry/passes/precision/fragile.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <span>
#include <unordered_map>

#include "nnferry/analysis/ranges.h"
#include "nnferry/analysis/rearrange.h"

namespace nnferry {
namespace {

using Nodes = std::unordered_set<const Node*>;

bool is_layer(const Node& node) {
  return !node.subgraphs().empty() ||
         is_any(&node, {"Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN"});
}

bool is_norm(const Node& node) {
  return node.op.ends_with("Normalization") ? !node.is("BatchNormalization") : is_any(&node, {"ReduceL2", "LRN"});
}

bool is_arithmetic(const Node& node) { return is_any(&node, {"Add", "Sub", "Mul", "Div"}); }

const Node* source_of(const Value* value) { return value != nullptr ? value->producer() : nullptr; }

/// Version 1.32 crashes while it fuses a Transpose of the first axis into a product with a weight in float16.
bool crashes_onnx_runtime(const Node& node) {
  if (!node.is("Transpose") || node.output() == nullptr || node.output()->type.rank() < 3) return false;
  const auto is_linear = [](const Use& use) { return use.node->is("MatMul") && use.node->input(1)->constant; };
  return permutation_of(node, *node.output()->type.rank()).front() != 0 &&
         std::ranges::any_of(node.output()->uses(), is_linear);
}

/// The root of the mean square of a float32 tensor, from pieces that are spread over it.
double typical_size(const Tensor& tensor) {
  constexpr std::int64_t kPieces = 16;
  constexpr std::int64_t kPiece = 4096;
  double sum = 0;
  std::int64_t count = 0;
  std::vector<float> piece;
  for (std::int64_t start = 0; start < tensor.size(); start += std::max(kPiece, tensor.size() / kPieces)) {
    piece.resize(static_cast<std::size_t>(std::min(kPiece, tensor.size() - start)));
    tensor.bytes()->read(byte_count(DType::Float32, start), std::as_writable_bytes(std::span(piece)));
    for (const double element : piece) sum += element * element;
    count += std::ssize(piece);
  }
  return count > 0 ? std::sqrt(sum / static_cast<double>(count)) : 0;
}

/// Estimates how large values typically are, from the weights of the linear layers since the last norm. Any other
/// operator is taken to give values of size 1, so the estimate never drifts through a deep network.
class Magnitudes {
 public:
  /// Whether the node takes or gives values whose peaks may leave float16's range.
  bool see(const Node& node) {
    constexpr double kLargestTypical = 65504.0 / 16;
    const Estimate result = estimate(node);
    for (const Value* output : node.outputs()) known_[output] = result;
    const auto is_large = [&](const Value* value) {
      return source_of(value) != nullptr && of(value).size > kLargestTypical;
    };
    return is_large(node.output()) || std::ranges::any_of(node.inputs(), is_large);
  }

 private:
  struct Estimate {
    double size = 1;
    bool normalizes = false;  ///< It is the inverse of a deviation, times a norm's weight. `size` is that weight's.
  };

  Estimate of(const Value* value) {
    const auto [entry, is_new] = known_.try_emplace(value);
    if (is_new && value != nullptr && value->constant && value->type.dtype == DType::Float32)
      entry->second.size = typical_size(*value->constant);
    return entry->second;
  }

  Estimate estimate(const Node& node) {
    const Value* y = node.output();
    const Value* second = node.input(1);
    if (y == nullptr || y->type.dtype != DType::Float32) return {};
    const bool is_fixed = second != nullptr && second->constant;
    if (is_any(&node, {"MatMul", "Gemm"}) && is_fixed && second->constant->rank() == 2) {
      const auto width =
          static_cast<double>(second->constant->dims()[node.attributes.integer("transB", 0) != 0 ? 1 : 0]);
      return {of(node.input(0)).size * of(second).size * std::sqrt(width)};
    }
    if (node.is("Reciprocal") || (node.is("Div") && !is_fixed) || (node.is("Pow") && constant_number(second) < 0))
      return {1, !node.is("Div") || node.input(0)->constant.has_value()};
    if (node.op.ends_with("Normalization")) return {of(second).size};
    if (node.is("Mul")) {
      const auto [a, b] = std::pair(of(node.input(0)), of(second));
      const bool has_weight = is_fixed || node.input(0)->constant;
      if (has_weight || (!a.normalizes && !b.normalizes)) return {a.size * b.size, a.normalizes || b.normalizes};
      return {a.normalizes ? a.size : b.size};
    }
    if (node.is("Div")) return {of(node.input(0)).size / std::max(of(second).size, 1.0)};
    if (!is_rearrangement(node) &&
        !is_any(&node, {"Add", "Sub", "Relu", "Gelu", "Swish", "LeakyRelu", "ReduceMax", "ReduceMean"}))
      return {};
    double size = 1;
    for (const Value* input : node.inputs()) {
      if (source_of(input) != nullptr) size = std::max(size, of(input).size);
    }
    return {size};
  }

  std::unordered_map<const Value*, Estimate> known_;
};

/// An exponential, until something divides by it, bounds it or takes its logarithm.
void keep_exponentials(const Graph& graph, Nodes& kept) {
  Nodes large;
  for (const Node& node : graph.nodes()) {
    const auto is_large = [&](const Value* input) { return large.contains(source_of(input)); };
    if (!node.is("Exp") && (is_layer(node) || std::ranges::none_of(node.inputs(), is_large))) continue;
    kept.insert(&node);
    if (is_rearrangement(node) || is_any(&node, {"Exp", "Add", "Sub", "Mul", "ReduceSum", "ReduceMean"}))
      large.insert(&node);
  }
}

/// Arithmetic with anchors and strides after the last layer, and all that follows it.
void keep_decoding(const Graph& graph, Nodes& kept) {
  Nodes before_layer;
  for (const Node& node : graph.nodes() | std::views::reverse) {
    if (!is_layer(node) && !before_layer.contains(&node)) continue;
    for (const Value* input : node.inputs()) before_layer.insert(source_of(input));
  }
  Nodes after_layer;
  Nodes decoding;
  for (const Node& node : graph.nodes()) {
    const auto reads = [&](const Nodes& nodes) {
      return std::ranges::any_of(node.inputs(), [&](const Value* input) { return nodes.contains(source_of(input)); });
    };
    if (!is_layer(node) && !reads(after_layer)) continue;
    after_layer.insert(&node);
    if (is_layer(node) || before_layer.contains(&node)) continue;
    const auto is_table = [&](const Value* input) {
      constexpr double kLeastStride = 4;
      if (!input->constant || input->is_weight) return false;
      return input->constant->size() > 1 || (node.is("Mul") && constant_number(input) >= kLeastStride);
    };
    if (reads(decoding) || node.is("Exp") || (is_arithmetic(node) && std::ranges::any_of(node.inputs(), is_table)))
      decoding.insert(&node);
  }
  kept.insert(decoding.begin(), decoding.end());
}

/// A large bias in one of the first convolutions takes an offset away, such as that of pixels from 0 to 255. Each
/// rounding before that is one of the offset, and so is large beside what is left. This keeps all nodes up to there.
void keep_offsets(const Graph& graph, Nodes& kept) {
  constexpr int kDeepest = 4;
  constexpr double kLargeBias = 32;
  std::unordered_map<const Node*, int> depths;
  for (const Node& node : graph.nodes()) {
    int depth = 0;
    for (const Value* input : node.inputs()) depth = std::max(depth, depths[source_of(input)]);
    depths[&node] = depth + (is_layer(node) ? 1 : 0);
  }
  Nodes early;
  const auto is_small = [](std::int64_t /*index*/, double each) { return std::abs(each) < kLargeBias; };
  for (const Node& node : graph.nodes() | std::views::reverse) {
    const Value* bias = node.is("Conv") && depths[&node] <= kDeepest ? node.input(2) : nullptr;
    if (!early.contains(&node) && (bias == nullptr || !bias->constant || all_elements(*bias->constant, is_small)))
      continue;
    kept.insert(&node);
    for (const Value* input : node.inputs()) early.insert(source_of(input));
  }
}

}  // namespace

std::unordered_set<const Node*> find_fragile_nodes(Graph& graph) {
  Nodes kept;
  Magnitudes magnitudes;
  for_each_node(graph, [&](const Node& node) {
    if (magnitudes.see(node) || is_norm(node) || crashes_onnx_runtime(node)) kept.insert(&node);
  });
  for_each_graph(graph, [&](const Graph& each) { keep_exponentials(each, kept); });
  keep_decoding(graph, kept);
  keep_offsets(graph, kept);
  return kept;
}

}  // namespace nnferry

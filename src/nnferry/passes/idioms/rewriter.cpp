#include "nnferry/passes/idioms/rewriter.h"

#include <algorithm>

#include "nnferry/analysis/fold.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/idioms/sizes.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/schema/signature.h"

namespace nnferry::idioms {
namespace {

bool try_fold(Node& node) {
  try {
    return node.domain.empty() && node.subgraphs().empty() && fold(node);
  } catch (const Error&) {
    return false;  // It stands in a branch that is meant for other shapes.
  }
}

/// Whether the opset has the nodes after `previous` that `result` needs, up to `end`.
bool has_all(int opset, const Node* previous, const Node& end, const Value* result) {
  for (const Node* node = end.previous(); node != previous; node = node->previous()) {
    if (node->output() != result && !is_used(node->output())) continue;
    if (!node->domain.empty() || !schema::is_available(node->op, opset)) return false;
    // Runtimes have these for float32, and the norms compute in it.
    const bool is_fused = is_any(node, {"Gelu", "Swish", "Mish", "HardSwish", "HardSigmoid", "LeakyRelu",
                                        "LayerNormalization", "RMSNormalization", "GroupNormalization"});
    const DType dtype = node->output()->type.dtype;
    if (is_fused && dtype != DType::Float32 && dtype != DType::Float16) return false;
  }
  return true;
}

}  // namespace

void Rules::add(const Pattern& pattern, const Replacement& replacement, Serves serves) {
  if (serves == (opset_ ? Serves::Torch : Serves::Onnx)) return;
  for (const std::string_view root : pattern.roots()) rules_[root].push_back({pattern, replacement});
}

Value* Rules::replacement_for(Node& node, Sizes& sizes) const {
  const auto rules = node.domain.empty() ? rules_.find(node.op) : rules_.find(node.full_name());
  if (rules == rules_.end() || !is_used(node.output())) return nullptr;
  const Node* const previous = node.previous();
  Value* result = nullptr;
  Match match(node, opset_);
  for (const Rule& rule : rules->second) {
    const auto replace = [&] {
      if (!match.is_sealed()) return false;
      Builder b(node, &sizes);
      try {
        result = rule.replacement(match, b);
      } catch (const Error&) {
        result = nullptr;  // It stands in a branch that is meant for other shapes.
      }
      if (opset_ && !has_all(*opset_, previous, node, result)) result = nullptr;
      while (result == nullptr && node.previous() != previous) node.graph().erase(*node.previous());
      return result != nullptr;
    };
    if (rule.pattern.match(node.output(), match, replace)) break;
  }
  return result;
}

void Rules::apply(Graph& graph, Sizes& sizes, bool infers) const {
  const Node* first_unseen = graph.first();
  for (Node* node = graph.first(); node != nullptr;) {
    if (node == first_unseen) {
      first_unseen = node->next();
      for (Graph* inner : node->subgraphs()) apply(*inner, sizes, infers);
      if (infers) sizes.infer(*node);
    }
    const Node* const previous = node->previous();
    Node* const next = node->next();
    const Values inputs = node->inputs();
    if (!try_fold(*node)) {
      Value* result = replacement_for(*node, sizes);
      if (result == nullptr) {
        node = next;
        continue;
      }
      replace_node(*node, {result});
    }
    // Nothing that is released is new, or comes after this place.
    node = previous != nullptr ? previous->next() : graph.first();
    release(inputs);
  }
}

void release(Values values) {
  while (!values.empty()) {
    Node* node = values.back() != nullptr ? values.back()->producer() : nullptr;
    values.pop_back();
    if (node == nullptr || std::ranges::any_of(node->outputs(), is_used)) continue;
    values.insert(values.end(), node->inputs().begin(), node->inputs().end());
    node->graph().erase(*node);
  }
}

}  // namespace nnferry::idioms

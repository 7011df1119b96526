#include <algorithm>
#include <unordered_map>

#include "nnferry/analysis/evaluate.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/simplify/steps.h"

namespace nnferry::simplifying {
namespace {

constexpr std::int64_t kMostElements = 1 << 16;
constexpr std::int64_t kBytesOfNode = 64;

void evaluate_in_place(Node& node) {
  std::int64_t room = kBytesOfNode;
  for (const Value* input : node.inputs()) {
    if (input == nullptr) continue;
    if (!input->constant || input->constant->size() > kMostElements) return;
    if (input->uses().size() == 1) room += input->constant->bytes()->size();
  }
  for (const Value* output : node.outputs()) {
    const std::optional<Ints> dims = small_dims(output, kMostElements);
    if (!dims || bit_width(output->type.dtype) == 0) return;
    room -= byte_count(output->type.dtype, element_count(*dims));
  }
  const std::optional<std::vector<Tensor>> results = room >= 0 ? evaluate(node, kMostElements) : std::nullopt;
  if (!results) return;
  for (std::size_t slot = 0; slot < results->size(); ++slot) node.output(slot)->constant = (*results)[slot];
  node.graph().erase(node);
}

}  // namespace

void evaluate_constants(Graph& graph) {
  for (Node* node = graph.first(); node != nullptr;) {
    Node& here = *std::exchange(node, node->next());
    try {
      if (here.domain.empty() && here.input(0) != nullptr && here.subgraphs().empty()) evaluate_in_place(here);
    } catch (const Error&) {
      continue;  // It stands in a branch that is meant for other shapes.
    }
  }
}

void share_constants(Graph& graph) {
  std::unordered_map<std::string, Value*> seen;
  for (Value& value : graph.values()) {
    if (!value.constant || value.is_weight || value.uses().empty() || is_output(&value)) continue;
    std::string key = idioms::key_of(*value.constant);
    if (key.empty()) continue;
    const auto [first, is_new] = seen.try_emplace(std::move(key), &value);
    if (!is_new) value.replace_uses_with(first->second);
  }
}

}  // namespace nnferry::simplifying

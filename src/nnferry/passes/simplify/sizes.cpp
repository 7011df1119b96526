// Exporters read each size anew wherever they need it. The Dims prove which of those are the same.

#include <algorithm>
#include <unordered_map>

#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/simplify/steps.h"

namespace nnferry::simplifying {
namespace {

class SizeSharer {
 public:
  void visit(Node& node) {
    Value* value = node.output();
    if (node.outputs().size() != 1 || !is_used(value) || !value->elements || !node.subgraphs().empty()) return;
    std::string key = value->type.to_string();
    for (const Dim& element : *value->elements) key += ' ' + element.key();
    const auto [entry, is_new] = known_.try_emplace(std::move(key), value);
    if (is_new && node.is("Shape")) {
      for (const Dim& size : *value->elements) lists_[size.key()].push_back(value);
    } else if (is_new) {
      entry->second = shorter(node);
    }
    if (entry->second != value) replace_node(node, {entry->second});
  }

 private:
  /// The node's result, straight from a Shape if that holds all its elements.
  Value* shorter(Node& node) {
    Value* value = node.output();
    const Shape& sizes = *value->elements;
    if (value->type.dtype != DType::Int64 || sizes.empty() || value->type.rank() > 1) return value;
    const auto free = std::ranges::find_if_not(sizes, &Dim::is_static);
    if (free == sizes.end()) return value;
    for (Value* list : lists_[free->key()]) {
      Ints places;
      for (const Dim& size : sizes)
        places.push_back(std::ranges::find(*list->elements, size) - list->elements->begin());
      if (std::ranges::max(places) == std::ssize(*list->elements)) continue;
      if (node.input(0) == list && is_any(&node, {"Gather", "Slice"})) return value;
      Builder b(node);
      Value* result =
          b.op("Gather", {list, value->type.rank() == 0 ? b.integer(places[0]) : b.ints(places)}, {}, value->type);
      result->elements = sizes;
      return result;
    }
    return value;
  }

  std::unordered_map<std::string, Value*> known_;
  std::unordered_map<std::string, Values> lists_;  ///< For each size, the results of Shape that hold it.
};

/// A Shape of which only neighbouring sizes are picked.
void narrow_shape(Node& shape) {
  Node* user = shape.is("Shape") && shape.output() != nullptr ? shape.output()->sole_user() : nullptr;
  if (!is_any(user, {"Gather", "Slice"}) || user->output()->type.rank() != 1 || !user->output()->elements ||
      !shape.input(0)->type.shape)
    return;
  const Shape& all = *shape.input(0)->type.shape;
  const Shape picked = *user->output()->elements;
  const auto found = std::ranges::search(all, picked);
  if (found.empty()) return;
  shape.attributes = {{"start", found.begin() - all.begin()}, {"end", found.end() - all.begin()}};
  shape.output()->type = user->output()->type;
  shape.output()->elements = picked;
  replace_node(*user, {shape.output()});
}

}  // namespace

void share_sizes(Graph& graph, int opset) {
  SizeSharer sharer;
  for (Node* node = graph.first(); node != nullptr;) sharer.visit(*std::exchange(node, node->next()));
  remove_dead_nodes(graph);
  if (opset < 15) return;
  for (Node* node = graph.first(); node != nullptr; node = node->next()) narrow_shape(*node);
}

}  // namespace nnferry::simplifying

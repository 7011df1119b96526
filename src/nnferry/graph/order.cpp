#include "nnferry/graph/order.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <unordered_map>
#include <unordered_set>

namespace nnferry {
namespace {

/// Moves each node to the end of the graph, right after those among them that it reads.
void append_by_use(std::span<Node* const> run) {
  std::unordered_set<const Node*> waiting(run.begin(), run.end());
  const auto is_read = [&](const Value* value) {
    return value != nullptr &&
           std::ranges::any_of(value->uses(), [&](const Use& use) { return waiting.contains(use.node); });
  };
  std::vector<std::pair<Node*, bool>> pending;
  for (Node* node : run | std::views::reverse) {
    if (std::ranges::none_of(node->outputs(), is_read)) pending.emplace_back(node, false);
  }
  while (!pending.empty()) {
    const auto [node, is_ready] = pending.back();
    pending.pop_back();
    if (is_ready) node->graph().move_to_end(*node);
    if (is_ready || waiting.erase(node) == 0) continue;
    pending.emplace_back(node, true);
    for (const Value* input : node->inputs() | std::views::reverse) {
      if (input != nullptr && waiting.contains(input->producer())) pending.emplace_back(input->producer(), false);
    }
  }
}

void sort_nodes(Graph& graph) {
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes()) nodes.push_back(&node);
  // A node with graphs may read any value before it, so nothing passes it.
  const auto parts = [](const Node* a, const Node* b) {
    return a->origin != b->origin || !a->subgraphs().empty() || !b->subgraphs().empty();
  };
  for (auto first = nodes.begin(); first != nodes.end();) {
    auto last = std::adjacent_find(first, nodes.end(), parts);
    if (last != nodes.end()) ++last;
    last - first == 1 ? graph.move_to_end(**first) : append_by_use({first, last});
    first = last;
  }
}

void sort_constants(Graph& graph, bool keeps_named) {
  std::list<Value>& values = graph.values();
  std::unordered_map<const Value*, std::list<Value>::iterator> places;
  for (auto value = values.begin(); value != values.end(); ++value) {
    if (value->constant && !(keeps_named && !value->name.empty())) places.emplace(&*value, value);
  }
  if (places.empty()) return;
  for_each_node(graph, [&](const Node& node) {
    for (const Value* input : node.inputs()) {
      if (const auto place = places.extract(input)) values.splice(values.end(), values, place.mapped());
    }
  });
}

}  // namespace

void settle_order(Graph& graph, bool keeps_named) {
  for_each_graph(graph, sort_nodes);
  for_each_graph(graph, [&](Graph& each) { sort_constants(each, keeps_named); });
}

}  // namespace nnferry

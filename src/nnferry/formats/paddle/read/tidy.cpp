#include "nnferry/formats/paddle/read/tidy.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "nnferry/passes/idioms/linear.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::paddle {
namespace {

constexpr std::array kSides{"then_branch", "else_branch"};

/// An If on the same condition shortly before this one, whose results nothing in between uses.
Node* earlier_twin(const Node& later) {
  constexpr int kFarthest = 64;
  std::vector<const Node*> between;
  for (Node* node = later.previous(); node != nullptr && std::ssize(between) < kFarthest; node = node->previous()) {
    if (node->subgraphs().empty()) {
      between.push_back(node);
      continue;
    }
    const auto uses_it = [&](const Node* each) {
      return std::ranges::any_of(each->inputs(),
                                 [&](const Value* input) { return input != nullptr && input->producer() == node; });
    };
    return node->is("If") && node->input(0) == later.input(0) && std::ranges::none_of(between, uses_it) ? node
                                                                                                        : nullptr;
  }
  return nullptr;
}

void merge_branches(Node& earlier, Node& later) {
  const Values outputs = earlier.outputs();
  for (const char* side : kSides) {
    Graph& branch = later.subgraph(side);
    std::unordered_map<const Value*, Value*> inner;
    for (std::size_t i = 0; i < outputs.size(); ++i) inner[outputs[i]] = earlier.subgraph(side).outputs()[i];
    const auto redirect = [&](Node& node) {
      for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
        if (const auto found = inner.find(node.input(slot)); found != inner.end()) node.set_input(slot, found->second);
      }
    };
    for_each_node(branch, redirect);
    for_each_graph(branch, [&](Graph& graph) { redirect(graph.sink()); });
    for (Value* result : branch.absorb(earlier.subgraph(side), branch.first())) branch.add_output(result);
  }
  for (Value* output : outputs) later.set_output(later.outputs().size(), output);
  earlier.graph().erase(earlier);
}

template <typename Item>
std::vector<Item> kept(const std::vector<Item>& items, std::size_t offset, const std::vector<bool>& keep) {
  std::vector<Item> result;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i < offset || keep[i - offset]) result.push_back(items[i]);
  }
  return result;
}

/// Drops the results that nothing uses, unless a loop's next turn does. Returns whether there were any.
bool drop_unused_results(Node& node) {
  const bool is_loop = node.is("Loop");
  std::vector<bool> keep;
  for (std::size_t i = 0; i < node.outputs().size(); ++i) {
    Graph* body = is_loop ? &node.subgraph("body") : nullptr;
    const auto is_own_result = [&](const Use& use) { return use.node == &body->sink() && use.slot == i + 1; };
    keep.push_back(!node.output(i)->uses().empty() ||
                   (is_loop && !std::ranges::all_of(body->inputs[i + 2]->uses(), is_own_result)));
  }
  if (std::ranges::count(keep, false) == 0) return false;
  for (Graph* inner : node.subgraphs()) {
    const Values results = kept(inner->outputs(), is_loop ? 1 : 0, keep);
    inner->clear_outputs();
    for (Value* result : results) inner->add_output(result);
    if (is_loop) inner->inputs = kept(inner->inputs, 2, keep);
  }
  if (is_loop) node.set_inputs(kept(node.inputs(), 2, keep));
  const Values outputs = kept(node.outputs(), 0, keep);
  node.truncate_outputs(0);
  for (Value* output : outputs) node.set_output(node.outputs().size(), output);
  return true;
}

void remove_unused(Graph& graph) {
  for (bool is_changed = true; is_changed;) {
    remove_dead_nodes(graph);
    is_changed = false;
    for_each_node(graph,
                  [&](Node& node) { is_changed |= (node.is("If") || node.is("Loop")) && drop_unused_results(node); });
  }
}

}  // namespace

void tidy(Graph& graph) {
  remove_dead_nodes(graph);
  absorb_convolution_biases(graph, false);
  for_each_graph(graph, [](Graph& each) {
    for (Node* node = each.first(); node != nullptr; node = node->next()) {
      if (Node* twin = node->is("If") ? earlier_twin(*node) : nullptr) merge_branches(*twin, *node);
    }
  });
  remove_unused(graph);
  for_each_graph(graph, [](Graph& each) {
    for (Value& value : each.values()) value.elements.reset();  // The writers' symbols are not ours.
  });
}

}  // namespace nnferry::paddle

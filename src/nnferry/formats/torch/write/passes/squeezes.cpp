#include "nnferry/formats/torch/write/passes/squeezes.h"

#include <algorithm>

#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::pytorch {
namespace {

/// The axes, if the node reshapes to those of its input's sizes that are above a 1 for these, and a -1 for the others.
std::optional<Ints> squeezed_axes(const Node& node) {
  const Node* choice = node.is("Reshape") ? node.input(1)->producer() : nullptr;
  if (!is(choice, "Compress")) return std::nullopt;
  const Node* test = choice->input(1)->producer();
  const Value* sizes = choice->input(0);
  if (!is(test, "Greater") || !sizes->elements || sizes->elements != node.input(0)->type.shape ||
      test->input(0)->elements != sizes->elements)
    return std::nullopt;
  const std::optional<Ints> bounds = constant_ints(test->input(1));
  if (!bounds || bounds->size() != sizes->elements->size() ||
      std::ranges::any_of(*bounds, [](std::int64_t bound) { return bound != 1 && bound != -1; }))
    return std::nullopt;
  Ints axes = iota(std::ssize(*bounds));
  std::erase_if(axes, [&](std::int64_t axis) { return (*bounds)[axis] != 1; });
  return axes;
}

}  // namespace

void restore_squeezes(Graph& graph) {
  bool is_changed = false;
  for_each_node(graph, [&](Node& node) {
    const std::optional<Ints> axes = squeezed_axes(node);
    if (!axes) return;
    node.domain = "nnferry";
    node.op = "SqueezeOnes";
    node.attributes = {{"axes", *axes}};
    node.set_inputs({node.input(0)});
    is_changed = true;
  });
  if (is_changed) remove_dead_nodes(graph);
}

}  // namespace nnferry::pytorch

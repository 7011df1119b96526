#include "nnferry/formats/torch/write/passes/defaults.h"

#include <algorithm>
#include <span>

#include "nnferry/analysis/inference.h"
#include "nnferry/build/builder.h"

namespace nnferry::pytorch {
namespace {

/// A free size of a state, from an input that has it too. Failing that, it is taken for the first input's batch.
Value* size_from(Builder& b, std::span<Value* const> inputs, const Dim& dim) {
  if (dim.value()) return b.integer(*dim.value());
  for (Value* input : inputs) {
    const Shape dims = input->type.shape.value_or(Shape());
    if (const auto found = std::ranges::find(dims, dim); found != dims.end())
      return b.size(input, found - dims.begin());
  }
  return !inputs.empty() && inputs[0]->type.rank() > 0 ? b.size(inputs[0], 0) : b.integer(1);
}

}  // namespace

std::size_t add_default_states(Model& model) {
  Graph& graph = *model.graph;
  const auto is_own = [&](const Value* input) { return !model.initial_states.contains(input->name); };
  const auto first = std::find_if(graph.inputs.rbegin(), graph.inputs.rend(), is_own).base();
  Inference inference;
  Builder b(graph, graph.first(), nullptr, &inference);
  for (Value* state : std::span(first, graph.inputs.end())) {
    Origin origin{.name = state->name, .op = "Default"};
    if (graph.last() != nullptr && graph.last()->origin->inferred_classes) origin.inferred_classes.emplace();
    b.set_origin(std::make_shared<Origin>(origin));
    Values sizes;
    for (const Dim& dim : dims_of(state)) sizes.push_back(size_from(b, {graph.inputs.begin(), first}, dim));
    Value* initial = b.constant(model.initial_states.at(state->name), state->name + "_initial");
    initial =
        initial->type.rank() == 0 ? b.full(b.int_list(sizes), initial) : b.op("Expand", {initial, b.int_list(sizes)});
    Value* given = b.op("nnferry::Default", {initial, initial}, {}, state->type);
    given->name = state->name;
    state->replace_uses_with(given);
    given->producer()->set_input(0, state);
  }
  return graph.inputs.end() - first;
}

}  // namespace nnferry::pytorch

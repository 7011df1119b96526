#include "nnferry/passes/normalize/typing.h"

#include <algorithm>
#include <unordered_map>

#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/normalize.h"

namespace nnferry {
namespace {

/// Normalizing may copy a nested graph again, so its values are found by their names.
void type_nested_values(Graph& top, Graph& normalized) {
  std::unordered_map<std::string_view, const Value*> twins;
  for_each_graph(normalized, [&](const Graph& each) {
    for (const Value& value : each.values()) {
      if (value.name.empty() || !value.type.shape) continue;
      const auto [entry, is_new] = twins.try_emplace(value.name, &value);
      if (!is_new && entry->second != nullptr && entry->second->type.shape != value.type.shape) entry->second = nullptr;
    }
  });
  for_each_node(top, [&](const Node& node) {
    for (Value* output : &node.graph() != &top ? node.outputs() : Values()) {
      const Value* twin = output != nullptr ? twins[output->name] : nullptr;
      if (twin != nullptr && twin->type.is_tensor() && output->type.kind == Type::Kind::Unknown)
        output->type = twin->type;
    }
  });
}

}  // namespace

Typing infer_types(Model& model, bool of_inner_values) {
  Graph& graph = *model.graph;
  const auto is_untyped = [](const Value* input) {
    return input->type.dtype == DType::Undefined && !input->type.element;
  };
  if (std::ranges::any_of(graph.inputs, is_untyped)) return {};
  Model copy = clone(model);
  remove_dead_nodes(*copy.graph);
  // As an output, a value is followed through whatever replaces its node.
  Values followed = graph.outputs();
  for (auto twin = copy.graph->values().begin(); Value& value : graph.values()) {
    if (of_inner_values && twin->producer() != nullptr && is_used(&*twin) && !twin->producer()->is("Constant")) {
      copy.graph->add_output(&*twin);
      followed.push_back(&value);
    }
    ++twin;
  }
  Diagnostics diagnostics;
  normalize(copy, [](const Node& /*node*/) { return true; }, diagnostics);
  // A graph never drops a value, and adds new ones at the end.
  for (auto twin = copy.graph->values().begin(); Value& value : graph.values()) value.type = (twin++)->type;
  for (std::size_t slot = 0; Value* value : followed) {
    const Value* twin = copy.graph->outputs()[slot++];
    if (twin != nullptr && value->producer() != nullptr) value->type = twin->type;
  }
  if (of_inner_values) type_nested_values(graph, *copy.graph);
  return {std::move(copy), diagnostics.problems()};
}

}  // namespace nnferry

#include "nnferry/passes/normalize/interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry {

void override_inputs(Graph& graph, const std::vector<InputSpec>& specs) {
  for (const InputSpec& spec : specs) {
    const auto found = std::ranges::find(graph.inputs, spec.name, &Value::name);
    if (found == graph.inputs.end()) {
      Strings names;
      for (const Value* input : graph.inputs) names.push_back(printable(input->name));
      fail("the model has no input '{}'; its inputs are: {}", printable(spec.name), fmt::join(names, ", "));
    }
    Type& type = (*found)->type;
    const Type given = Type::tensor(spec.dtype.value_or(type.dtype), spec.shape);
    if ((!type.is_tensor() && type.kind != Type::Kind::Unknown) || (type.shape && type.rank() != given.rank()) ||
        (type.dtype != DType::Undefined && type.dtype != given.dtype)) {
      fail("input '{}' is {}, so it cannot be {}", printable(spec.name), printable(type.to_string()),
           printable(given.to_string()));
    }
    type = given;
  }
}

void select_outputs(Graph& graph, const Strings& names) {
  if (names.empty()) return;
  std::unordered_map<std::string_view, Value*> values;
  for (Value& value : graph.values()) values[value.name] = &value;
  const std::vector<Port> ports = graph.ports();
  for (std::size_t i = 0; i < ports.size(); ++i) values[ports[i].name] = graph.outputs()[i];

  graph.clear_outputs();
  for (const std::string& name : names) {
    const auto found = values.find(name);
    if (found == values.end() || name.empty()) {
      const auto node = std::ranges::find(graph.nodes(), name, [](const Node& each) { return each.origin->name; });
      if (node == graph.nodes().end() || node->output() == nullptr)
        fail("the model has no value '{}'", printable(name));
      fail("'{}' is a node, not a value; its first output is '{}'", printable(name), printable(node->output()->name));
    }
    const auto port = std::ranges::find(ports, name, &Port::name);
    graph.add_output(found->second, port != ports.end() ? *port : Port{name, {}});
  }
  remove_dead_nodes(graph);
  std::erase_if(graph.inputs, [](const Value* input) { return input->uses().empty(); });
}

}  // namespace nnferry

#include "nnferry/graph/clone.h"

#include <unordered_map>

namespace nnferry {
namespace {

class Cloner {
 public:
  Cloner() = default;
  Cloner(const Node& call, const Function& function) : call_(&call), function_(&function) {
    const Values& parameters = function.body->inputs;
    if (call.inputs().size() > parameters.size() || call.outputs().size() > function.body->outputs().size()) {
      fail("it has more inputs or outputs than the function {}", function.name);
    }
    for (std::size_t slot = 0; slot < parameters.size(); ++slot) copies_[parameters[slot]] = call.input(slot);
  }

  std::shared_ptr<Graph> copy(const Graph& source) {
    auto graph = std::make_shared<Graph>();
    graph->name = source.name;
    for (const Value& value : source.values()) {
      if (!copies_.contains(&value)) copies_[&value] = copy(value, *graph);
    }
    for (Value* input : source.inputs) graph->inputs.push_back(mapped(input));
    for (const Node& node : source.nodes()) copy(node, *graph);
    for (std::size_t i = 0; i < source.outputs().size(); ++i) {
      graph->add_output(mapped(source.outputs()[i]), source.ports()[i]);
    }
    return graph;
  }

  [[nodiscard]] std::size_t node_count() const { return node_count_; }

 private:
  Value* mapped(Value* value) const {
    const auto found = copies_.find(value);
    return found == copies_.end() ? value : found->second;
  }

  Value* copy(const Value& source, Graph& graph) const {
    // Names inside a function mean nothing to its caller.
    Value* value = graph.add_value(call_ != nullptr ? "" : source.name, source.type);
    value->constant = source.constant;
    value->role = source.role;
    value->is_weight = source.is_weight;
    value->elements = source.elements;
    return value;
  }

  void copy(const Node& source, Graph& graph) {
    ++node_count_;
    Node& node = graph.insert(nullptr, source.domain, source.op);
    node.overload = source.overload;
    node.version = source.version;
    node.origin = call_ != nullptr ? call_->origin : source.origin;
    for (std::size_t slot = 0; slot < source.inputs().size(); ++slot) node.set_input(slot, mapped(source.input(slot)));
    for (std::size_t slot = 0; slot < source.outputs().size(); ++slot)
      node.set_output(slot, mapped(source.output(slot)));
    for (const Attribute& attribute : source.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute.value);
      const bool is_resolved = reference != nullptr && call_ != nullptr;
      const AttributeValue* value = is_resolved ? argument(reference->name) : &attribute.value;
      if (value == nullptr) continue;
      if (const auto* inner = std::get_if<std::shared_ptr<Graph>>(value)) {
        node.attributes.set(attribute.name, is_resolved ? clone(**inner) : copy(**inner));
      } else {
        node.attributes.set(attribute.name, *value);
      }
    }
  }

  [[nodiscard]] const AttributeValue* argument(const std::string& name) const {
    const AttributeValue* given = call_->attributes.find(name);
    return given != nullptr ? given : function_->defaults.find(name);
  }

  const Node* call_ = nullptr;
  const Function* function_ = nullptr;
  std::unordered_map<const Value*, Value*> copies_;
  std::size_t node_count_ = 0;
};

}  // namespace

std::shared_ptr<Graph> clone(const Graph& graph) { return Cloner().copy(graph); }

Model clone(const Model& model) {
  Model copy = model;
  copy.graph = clone(*model.graph);
  return copy;
}

std::size_t inline_call(Node& call, const Function& function) {
  Cloner cloner(call, function);
  const std::shared_ptr<Graph> body = cloner.copy(*function.body);
  replace_node(call, call.graph().absorb(*body, &call));
  return cloner.node_count();
}

void replace_node(Node& node, const Values& results) {
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    Value* old = node.output(slot);
    if (old == nullptr || old->uses().empty()) continue;
    if (slot >= results.size() || results[slot] == nullptr) fail("output {} is never computed", slot);
    if (results[slot]->name.empty()) results[slot]->name = old->name;
    old->replace_uses_with(results[slot]);
  }
  node.graph().erase(node);
}

}  // namespace nnferry

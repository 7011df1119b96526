#include "nnferry/graph/graph.h"

#include <algorithm>
#include <iterator>

namespace nnferry {

std::string Origin::label() const { return name.empty() && !outputs.empty() ? outputs.front() : name; }

Node* Value::sole_user() const {
  if (uses_.size() != 1) return nullptr;
  Node* user = uses_.front().node;
  return user == &user->graph().sink() ? nullptr : user;
}

void Value::replace_uses_with(Value* other) {
  if (other == this) return;
  while (!uses_.empty()) uses_.back().node->set_input(uses_.back().slot, other);
}

std::string Node::full_name() const { return domain.empty() ? op : domain + "::" + op; }

Value& Node::required_input(std::size_t slot) const {
  if (input(slot) == nullptr) fail("input {} is missing", slot);
  return *inputs_[slot];
}

void Node::set_input(std::size_t slot, Value* value) {
  if (slot >= inputs_.size()) {
    inputs_.resize(slot + 1);
    use_positions_.resize(slot + 1);
  }
  if (Value* old = inputs_[slot]) {
    const Use moved = old->uses_.back();
    old->uses_[use_positions_[slot]] = moved;
    moved.node->use_positions_[moved.slot] = use_positions_[slot];
    old->uses_.pop_back();
  }
  inputs_[slot] = value;
  if (value != nullptr) {
    use_positions_[slot] = value->uses_.size();
    value->uses_.push_back({this, slot});
  }
}

void Node::set_inputs(const Values& values) {
  for (std::size_t slot = values.size(); slot < inputs_.size(); ++slot) set_input(slot, nullptr);
  inputs_.resize(values.size());
  use_positions_.resize(values.size());
  for (std::size_t slot = 0; slot < values.size(); ++slot) set_input(slot, values[slot]);
}

void Node::set_output(std::size_t slot, Value* value) {
  if (slot >= outputs_.size()) outputs_.resize(slot + 1);
  if (outputs_[slot] != nullptr && outputs_[slot]->producer_ == this) outputs_[slot]->producer_ = nullptr;
  outputs_[slot] = value;
  if (value != nullptr) value->producer_ = this;
}

Value* Node::add_output() {
  set_output(outputs_.size(), graph_->add_value());
  return outputs_.back();
}

void Node::truncate_outputs(std::size_t count) {
  for (; outputs_.size() > count; outputs_.pop_back()) set_output(outputs_.size() - 1, nullptr);
}

Graph& Node::subgraph(std::string_view attribute) const {
  return *attributes.require<std::shared_ptr<Graph>>(attribute);
}

std::vector<Graph*> Node::subgraphs() const {
  std::vector<Graph*> graphs;
  for (const Attribute& attribute : attributes) {
    if (const auto* graph = std::get_if<std::shared_ptr<Graph>>(&attribute.value)) graphs.push_back(graph->get());
  }
  return graphs;
}

Node* Node::next() const { return this == graph_->last() ? nullptr : &*std::next(position_); }
Node* Node::previous() const { return this == graph_->first() ? nullptr : &*std::prev(position_); }

void Graph::add_output(Value* value, Port port) {
  sink_.set_input(ports_.size(), value);
  ports_.push_back(std::move(port));
}

void Graph::clear_outputs() {
  sink_.set_inputs({});
  ports_.clear();
}

Value* Graph::add_value(std::string value_name, Type type) {
  Value& value = values_.emplace_back();
  value.name = std::move(value_name);
  value.type = std::move(type);
  return &value;
}

Value* Graph::add_constant(Tensor tensor, std::string value_name) {
  Value* value = add_value(std::move(value_name), Type::of(tensor));
  value->constant = std::move(tensor);
  return value;
}

Node& Graph::insert(Node* before, std::string domain, std::string op) {
  const auto position =
      nodes_.emplace(before != nullptr ? before->position_ : nodes_.end(), *this, std::move(domain), std::move(op));
  position->position_ = position;
  return *position;
}

void Graph::erase(Node& node) {
  for (Graph* inner : node.subgraphs()) inner->unlink();
  node.set_inputs({});
  node.truncate_outputs(0);
  nodes_.erase(node.position_);
}

Values Graph::absorb(Graph& other, Node* before) {
  Values results = other.outputs();
  other.clear_outputs();
  for (Node& node : other.nodes_) node.graph_ = this;
  nodes_.splice(before != nullptr ? before->position_ : nodes_.end(), other.nodes_);
  values_.splice(values_.end(), other.values_);
  return results;
}

void Graph::unlink() {
  clear_outputs();
  while (!nodes_.empty()) erase(nodes_.back());
}

void for_each_node(Graph& graph, const std::function<void(Node&)>& visit) {
  for (Node* node = graph.first(); node != nullptr;) {
    Node* const previous = node->previous();
    Node* const next = node->next();
    visit(*node);
    // Whatever now stands between the neighbours is the node, or what replaced it.
    for (node = previous != nullptr ? previous->next() : graph.first(); node != next; node = node->next()) {
      for (Graph* inner : node->subgraphs()) for_each_node(*inner, visit);
    }
  }
}

void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit) {
  visit(graph);
  for (const Node& node : graph.nodes()) {
    for (Graph* inner : node.subgraphs()) for_each_graph(*inner, visit);
  }
}

bool is(const Node* node, std::string_view name) {
  if (node == nullptr) return false;
  return node->domain.empty() ? node->op == name : name.ends_with(node->op) && node->full_name() == name;
}

bool is_any(const Node* node, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(names, [&](std::string_view name) { return is(node, name); });
}

}  // namespace nnferry

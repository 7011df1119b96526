#include "nnferry/formats/onnx/write/names.h"

#include <algorithm>

namespace nnferry::onnx_format {
namespace {

std::string stem_for(const Value& value) {
  if (!value.name.empty()) return value.name;
  const Node* node = value.producer();
  if (node == nullptr && !value.uses().empty()) node = value.uses().front().node;
  const std::string kind = value.producer() != nullptr ? node->op : "constant";
  const std::string label = node != nullptr && node->origin ? node->origin->label() : "";
  return label.empty() ? kind : label + "/" + kind;
}

}  // namespace

bool is_original(const Node& node) { return node.origin && node.origin->op == node.full_name(); }

bool Names::Scope::claim(const std::string& name) {
  for (const Scope* scope = outer_; scope != nullptr; scope = scope->outer_) {
    if (scope->taken_.contains(name)) return false;
  }
  return !name.empty() && taken_.insert(name).second;
}

std::string Names::Scope::claim_like(const std::string& stem) {
  std::string name = stem;
  while (!claim(name)) name = fmt::format("{}_{}", stem, ++last_numbers_[stem]);
  return name;
}

Names::Names(const Graph& graph, const Names* outer)
    : outer_(outer), scope_(outer != nullptr ? &outer->scope_ : nullptr) {
  for (const Value* input : graph.inputs)
    values_[input] = scope_.claim_like(input->name.empty() ? "input" : input->name);
  name_outputs(graph);

  for (const Value& value : graph.values()) {
    if (value.constant && value.producer() == nullptr) constants_.push_back(&value);
  }
  std::vector<const Value*> inner = constants_;
  // Of two initializers with one name, the one that counts keeps it.
  std::ranges::stable_partition(inner, [](const Value* value) { return !value->uses().empty(); });
  for (const Node& node : graph.nodes()) inner.insert(inner.end(), node.outputs().begin(), node.outputs().end());
  std::erase(inner, nullptr);
  // The source's names go first, so that no made-up name takes one of them.
  for (const Value* value : inner) {
    if (!values_.contains(value) && scope_.claim(value->name)) values_[value] = value->name;
  }
  for (const Value* value : inner) {
    if (!values_.contains(value)) values_[value] = scope_.claim_like(stem_for(*value));
  }
  name_nodes(graph);
}

void Names::name_outputs(const Graph& graph) {
  std::unordered_map<std::string, const Value*> earlier;
  for (std::size_t slot = 0; const Port& port : graph.ports()) {
    const Value* value = graph.outputs()[slot++];
    if (value == nullptr) fail("output '{}' is never computed", printable(port.name));
    const auto named = values_.find(value);
    const bool is_repeat =
        outer_ == nullptr && !earlier.try_emplace(port.name, value).second && earlier[port.name] == value;
    if (is_repeat || (named != values_.end() && named->second == port.name && value->producer() == nullptr)) {
      outputs_.push_back(port.name);
      continue;
    }
    outputs_.push_back(scope_.claim_like(port.name.empty() ? stem_for(*value) : port.name));
    const bool is_own = value->producer() != nullptr ? &value->producer()->graph() == &graph : outer_ == nullptr;
    if (is_own) values_.try_emplace(value, outputs_.back());
  }
}

void Names::name_nodes(const Graph& graph) {
  Scope scope;
  for (const Node& node : graph.nodes()) {
    const bool keeps_name = is_original(node) && scope.claim(node.origin->name);
    nodes_[&node] = keeps_name ? node.origin->name : "";
  }
  for (const Node& node : graph.nodes()) {
    std::string& name = nodes_[&node];
    if (name.empty() && node.origin && !node.origin->name.empty())
      name = scope.claim_like(node.origin->name + "/" + node.op);
  }
}

const std::string& Names::of(const Value* value) const {
  static const std::string kOmitted;
  if (value == nullptr) return kOmitted;
  for (const Names* names = this; names != nullptr; names = names->outer_) {
    if (const auto found = names->values_.find(value); found != names->values_.end()) return found->second;
  }
  fail("the value '{}' is used, but never computed", printable(value->name));
}

}  // namespace nnferry::onnx_format

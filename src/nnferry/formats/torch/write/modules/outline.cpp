#include "nnferry/formats/torch/write/modules/outline.h"

#include <algorithm>

#include "nnferry/analysis/costs.h"
#include "nnferry/formats/torch/write/python/printer.h"

namespace nnferry::pytorch::modules {
namespace {

Strings types_of(const py::Exprs& variables, const Facts& facts) {
  Strings types;
  for (const py::Expr& variable : variables) {
    if (const Type* type = facts.of(variable).type) types.push_back(type->to_string());
  }
  return types;
}

std::string type_of(const Module& module) {
  if (module.member != nullptr) {
    const std::string call = py::print(module.member->value);
    return call.substr(0, call.find('('));
  }
  if (module.is_list) return module.is_sequential ? "nn.Sequential" : "nn.ModuleList";
  return module.parent == nullptr ? "Model" : module.class_name;
}

bool are_alike(const ModuleReport& a, const ModuleReport& b) {
  const auto are_same = [](const ModuleReport& x, const ModuleReport& y) {
    return x.name == y.name && are_alike(x, y);
  };
  return a.type == b.type && a.parameters == b.parameters && a.multiply_adds == b.multiply_adds &&
         a.outputs == b.outputs && std::ranges::equal(a.children, b.children, are_same);
}

}  // namespace

Outline::Outline(const Tree& tree, const Graph& graph) {
  std::unordered_map<const Origin*, Dim> costs;
  for (const Node& node : graph.nodes()) costs[node.origin.get()] = costs[node.origin.get()] + multiply_adds(node);
  for (const Unit& unit : tree.units) {
    const Module* home = unit.owner;
    const auto is_layer = [&](std::size_t member) { return tree.members[member].kind == Member::Kind::Layer; };
    if (std::ranges::count_if(unit.members, is_layer) == 1 && unit.is_assignment()) {
      home = tree.homes[*std::ranges::find_if(unit.members, is_layer)];
      entries_[home].outputs = types_of(unit.writes, *tree.facts);
    }
    const Dim cost = std::exchange(costs[unit.origin()], 0);
    for (; home != nullptr; home = home->parent) entries_[home].multiply_adds = entries_[home].multiply_adds + cost;
  }
  Entry& whole = entries_[&tree.modules.front()];
  whole.multiply_adds = multiply_adds(graph);
  for (const Value* output : graph.outputs()) whole.outputs.push_back(output->type.to_string());
}

void Outline::note_outputs(const Tree& tree) {
  for (const Module& module : tree.modules) {
    Strings& outputs = entries_[&module].outputs;
    if (outputs.empty()) outputs = types_of(module.outputs, *tree.facts);
  }
}

ModuleReport Outline::report(const Tree& tree, const std::vector<StoredTensor>& tensors) {
  std::unordered_map<std::string, std::int64_t> counts;
  for (const StoredTensor& stored : tensors) {
    const bool is_levels = stored.kind == StoredTensor::Kind::Buffer && stored.key.ends_with(".weight");
    if (stored.is_parameter() || is_levels) counts[stored.key.substr(0, stored.key.find('.'))] += stored.tensor.size();
  }
  for (std::size_t i = 0; i < tree.members.size(); ++i) {
    const std::int64_t count = std::exchange(counts[tree.members[i].name], 0);
    for (const Module* home = tree.homes[i]; home != nullptr; home = home->parent) entries_[home].parameters += count;
  }
  return describe(tree.modules.front(), "");
}

ModuleReport Outline::describe(const Module& module, std::string name) {
  const Entry& entry = entries_[&module];
  ModuleReport report{std::move(name), type_of(module),  1,
                      entry.outputs,   entry.parameters, count_text(entry.multiply_adds)};
  for (std::size_t index = 0; index < module.items.size(); ++index) {
    if (module.items[index] == nullptr) continue;
    ModuleReport item = describe(*module.items[index], std::to_string(index));
    if (index > 0 && module.items[index - 1] != nullptr && are_alike(report.children.back(), item)) {
      ModuleReport& run = report.children.back();
      run.name = fmt::format("{}-{}", index - run.repeats, index);
      ++run.repeats;
    } else {
      report.children.push_back(std::move(item));
    }
  }
  for (const Module* child : module.children) {
    if (child->member == nullptr || child->member->kind == Member::Kind::Layer)
      report.children.push_back(describe(*child, child->name));
  }
  return report;
}

}  // namespace nnferry::pytorch::modules

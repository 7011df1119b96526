#include "nnferry/formats/torch/write/modules/hierarchy.h"

#include <span>

#include "nnferry/formats/torch/write/modules/classes.h"
#include "nnferry/formats/torch/write/modules/outline.h"
#include "nnferry/formats/torch/write/modules/tree.h"

namespace nnferry::pytorch {
namespace {

using modules::Module;
using modules::Tree;

py::Exprs arguments_of(const py::Statement& forward) {
  py::Exprs arguments;
  for (const py::Parameter& parameter : std::span(forward.parameters).subspan(1)) arguments.push_back(parameter.name);
  return arguments;
}

/// Settles which modules there are, what each holds, and what each runs.
void plan(Tree& tree) {
  follow_names(tree);
  hoist_shared_values(tree);
  place_remaining_members(tree);
  localize_sizes(tree);
  find_repeated_calls(tree);
  restore_plain_layers(tree);
  arrange(tree);
  attach_members(tree);
}

std::map<std::string, std::string> paths_of(const Tree& tree, const std::vector<Member>& members) {
  std::map<std::string, std::string> paths;
  for (std::size_t i = 0; i < members.size(); ++i) {
    std::string path = tree.homes[i]->name;
    for (const Module* outer = tree.homes[i]->parent; outer->parent != nullptr; outer = outer->parent)
      path.insert(0, outer->name + '.');
    paths[members[i].name] = std::move(path);
  }
  return paths;
}

}  // namespace

void nest_modules(Program& program, const std::vector<Member>& members, const Facts& facts, const py::Names& names,
                  const Strings& output_names, const Graph* described) {
  Tree tree(std::move(program.forward.body), arguments_of(program.forward), members, facts);
  plan(tree);
  const modules::Variables variables(tree, output_names);
  std::optional<modules::Outline> outline;
  if (described != nullptr) outline.emplace(tree, *described);
  write_bodies(tree);
  if (outline) outline->note_outputs(tree);
  name_levels(tree);
  outline_calls(tree);
  roll_loops(tree);
  py::Names locals = py::Names::for_locals();
  for (const CustomFunction& function : program.custom_functions) locals.claim(function.alias);
  write_classes(tree, variables, locals, names, program);
  if (outline) program.modules = outline->report(tree, program.tensors);

  const std::map<std::string, std::string> paths = paths_of(tree, members);
  const auto rename = [&](std::string& key) {
    const std::string member = key.substr(0, key.find('.'));
    key.replace(0, member.size(), paths.at(member));
  };
  for (StoredTensor& stored : program.tensors) rename(stored.key);
  for (Tie& tie : program.ties) {
    rename(tie.key);
    rename(tie.stored_key);
  }
}

std::map<std::string, std::string> member_paths(const Program& program, const std::vector<Member>& members,
                                                const Facts& facts) {
  Tree tree(program.forward.body, arguments_of(program.forward), members, facts);
  plan(tree);
  return paths_of(tree, members);
}

}  // namespace nnferry::pytorch

#pragma once

#include "nnferry/formats/torch/write/modules/facts.h"
#include "nnferry/formats/torch/write/program.h"

namespace nnferry::pytorch {

/// Turns a flat program, whose variables have no names yet, into nested classes, and renames its tensors to match.
/// `names` holds those of the inputs and of the users' functions. Given the graph, it also describes the modules.
void nest_modules(Program& program, const std::vector<Member>& members, const Facts& facts, const py::Names& names,
                  const Strings& output_names, const Graph* described);

/// The path that `nest_modules` would give each member, by its name in the flat class.
std::map<std::string, std::string> member_paths(const Program& program, const std::vector<Member>& members,
                                                const Facts& facts);

}  // namespace nnferry::pytorch

#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "nnferry/formats/torch/write/modules/pattern.h"
#include "nnferry/formats/torch/write/modules/tree.h"

namespace nnferry::pytorch::modules {

/// A module's code, in which references start at the module itself.
struct Draft {
  Module* module;
  py::Block init;
  py::Block forward;
  std::string hint;  ///< For the name of its class.
};

/// One module of a class.
struct Instance {
  Module* module;
  std::vector<std::optional<py::Expr>> values;  ///< For each hole of the class. Empty in a member that it lacks.
  std::set<std::string> lacks;                  ///< The members that are an `nn.Identity` in it.
  bool has_shortcut = false;
  bool rounds_sum = false;  ///< The sum with its shortcut passes the member `kSumRounder`.
};

inline constexpr std::string_view kSumRounder = "quantize_sum";

/// Modules that can be of one class, and the code of the one that has the most.
struct Family {
  Draft draft;  ///< Its `forward` stops before the sum with a shortcut.
  std::vector<Hole> holes;
  std::vector<Instance> instances;
  bool adds_input_first = true;
};

/// Modules are of one class if their code differs only in numbers, in its activation, in members that are applied to
/// one value and may be left out, and in whether the input is added to the result.
std::vector<Family> sort_into_families(std::vector<Draft> drafts, const Signatures& signatures);

}  // namespace nnferry::pytorch::modules

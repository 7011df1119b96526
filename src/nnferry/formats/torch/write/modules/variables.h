#pragma once

#include <string>
#include <unordered_map>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/names.h"

namespace nnferry::pytorch::modules {

/// For a method whose results have these annotations.
py::Expr result_annotation(const py::Exprs& results);

/// Numbers the results of a recovered backbone and neck, so that they have one name wherever they go.
void name_levels(Tree& tree);

/// Gives each `forward` variables of its own, named after what they hold.
class Variables {
 public:
  /// Needs the tree's units, before `write_bodies` takes their statements.
  Variables(const Tree& tree, Strings output_names);

  [[nodiscard]] py::Expr annotation(const py::Expr& variable) const;
  /// The finished method, with its parameters' annotations. `is_shared` says that it serves several modules.
  [[nodiscard]] py::Statement forward(const Module& module, py::Block body, py::Names names, bool is_shared) const;

 private:
  [[nodiscard]] std::string role(const py::Expr& variable) const;

  const Tree* tree_;
  Strings output_names_;
  std::unordered_map<const py::Variable*, std::string> roles_;  ///< Of the inputs, masks and positions.
};

}  // namespace nnferry::pytorch::modules

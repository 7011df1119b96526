#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/formats/torch/write/python/expr.h"
#include "nnferry/graph/type.h"

namespace nnferry::pytorch {

/// What is known of the variables in a flat `forward`.
struct Facts {
  struct Fact {
    py::Expr variable;           ///< Keeps alive the address that is its key.
    const Type* type = nullptr;  ///< Of a tensor or another object.
    std::optional<Dim> size;     ///< What a number is equal to.
  };

  std::unordered_map<const py::Variable*, Fact> variables;
  std::unordered_set<const py::Variable*> cached;  ///< They come from the cache, or go to it.
  DType float_type = DType::Float32;
  py::Expr dtype = py::variable("dtype", false);  ///< What `float_type` has become when the module runs.
  py::Expr device = py::variable("device", false);

  /// Nothing is known of a variable that is missing.
  [[nodiscard]] const Fact& of(const py::Expr& variable) const {
    static const Fact kNothing;
    const auto found = variables.find(variable.variable());
    return found == variables.end() ? kNothing : found->second;
  }
};

}  // namespace nnferry::pytorch

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// A shape for one input, as the user gives it.
struct InputSpec {
  std::string name;
  Shape shape;
  std::optional<DType> dtype;

  /// From `NAME:DIMS[:DTYPE]`, like `image:batch,3,224,224`. NAME may hold colons; empty DIMS mean a scalar.
  static InputSpec parse(std::string_view text);
};

/// Fixes or frees the inputs' dimensions.
void override_inputs(Graph& graph, const std::vector<InputSpec>& specs);

/// Makes the named values the outputs, and removes the nodes and inputs that they do not need.
void select_outputs(Graph& graph, const Strings& names);

}  // namespace nnferry

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "nnferry/graph/type.h"

namespace nnferry {

/// A shape for one input, as the user gives it.
struct InputSpec {
  std::string name;
  Shape shape;
  std::optional<DType> dtype;

  /// From `NAME:DIMS[:DTYPE]`, like `image:batch,3,224,224`. NAME may hold colons; empty DIMS mean a scalar.
  static InputSpec parse(std::string_view text);
};

}  // namespace nnferry

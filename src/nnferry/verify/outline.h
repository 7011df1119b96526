#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/model.h"

/// What `verify` has to know of a model in order to feed it and to judge its outputs.
namespace nnferry::verify {

struct Input {
  std::string name;
  Type type;
  /// Its elements index a table, and the smallest such table has this many rows.
  std::optional<std::int64_t> rows;
  /// It is tested for being these numbers.
  Ints compared_with;
};

struct Outline {
  std::vector<Input> inputs;
  Strings outputs;
  /// Those outputs that follow from constants and sizes alone.
  Strings fixed_outputs;
  /// The coarsest float type that it computes in, if that has 16 bits.
  std::optional<DType> half_type;
  /// By name, the quantized values and the distance between their neighbouring levels.
  std::map<std::string, double> steps;
};

/// Expands the model's functions and constants on the way.
Outline outline(Model& model);

}  // namespace nnferry::verify

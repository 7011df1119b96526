#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// What a user says of one output of an operator.
struct OutputSpec {
  DType dtype = DType::Undefined;
  std::optional<std::size_t> like;  ///< The input whose element type it has, in place of `dtype`.
  bool has_same_shape = false;      ///< As that input.
  std::optional<std::string> dims;

  /// Like `float32`, `int64[?,3]`, `input0`, `input0[?,?]` or `input0[...]`.
  static OutputSpec parse(std::string_view text);
  /// Unknown if it is like an input whose type is.
  [[nodiscard]] Type type_at(const Node& node) const;
};

/// A user's Python function that computes an operator.
struct CustomOp {
  std::string op;  ///< `domain::Name`; `::Name` in the default domain.
  /// One of these two holds the function. Both are empty if the caller has it at hand.
  std::string module;
  std::filesystem::path file;
  std::string function;
  std::vector<OutputSpec> outputs;

  /// From `[DOMAIN::]NAME=MODULE:FUNCTION[:TYPES]`, where MODULE may be a file that ends in `.py`.
  /// With `is_at_hand`, it is `[DOMAIN::]NAME=FUNCTION[:TYPES]`.
  static CustomOp parse(std::string_view text, bool is_at_hand = false);
};

/// Whether Python takes `text` as a name, and reads it as it is written.
bool is_plain_name(std::string_view text);

}  // namespace nnferry::pytorch

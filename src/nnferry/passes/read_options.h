#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/passes/interface.h"

namespace nnferry {

/// What the user says about a source. A reader that translates operators needs it before it starts, since ranks and
/// sizes decide what they become, and what is cut off need not convert.
struct ReadOptions {
  std::optional<std::filesystem::path> weights;  ///< Without it, they are found beside the program.
  std::vector<InputSpec> inputs;
  Strings outputs;
  /// From a custom Paddle operator to the `[DOMAIN::]NAME` of the custom ONNX operator that stands for it.
  std::map<std::string, std::string> renamed_ops;
  /// Give an input whose rank nothing proves the usual one. That serves to make up inputs, never to convert.
  bool guesses_ranks = false;
};

}  // namespace nnferry

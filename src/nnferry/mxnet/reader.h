#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/model.h"
#include "nnferry/passes/read_options.h"

namespace nnferry::mxnet {

/// The MXNet programs that `source` stands for: itself if it is one, or those in it if it is a folder. Told by content.
std::vector<std::filesystem::path> find_programs(const std::filesystem::path& source);

/// For a file or folder without a program: what it is instead, like "MXNet weights without a graph; ...", if it is
/// MXNet's.
std::optional<std::string> explain(const std::filesystem::path& source);

/// Reads a program as a graph of ONNX's newest operators, with the inputs and outputs that the options ask for. The
/// weights stay in their files.
Model read(const std::filesystem::path& program, const ReadOptions& options);

/// The variables that the heads depend on, and that are neither in the params nor labels, in the symbol's order.
Strings input_names(const std::filesystem::path& program, const std::filesystem::path& weights);

/// The operators that `read` converts: for each, its name and then its aliases.
std::vector<Strings> readable_operators();

}  // namespace nnferry::mxnet

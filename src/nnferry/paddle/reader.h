#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/model.h"
#include "nnferry/passes/read_options.h"

namespace nnferry::paddle {

/// The Paddle programs that `source` stands for: itself if it is one, or those in it if it is a folder. Told by
/// content.
std::vector<std::filesystem::path> find_programs(const std::filesystem::path& source);

/// For a file or folder without a program: what it is instead, like "Paddle weights without a program; ...", if it is
/// Paddle's.
std::optional<std::string> explain(const std::filesystem::path& source);

/// Reads a program as a graph of ONNX's newest operators, with the inputs and outputs that the options ask for. The
/// weights stay in their files.
Model read(const std::filesystem::path& program, const ReadOptions& options);

}  // namespace nnferry::paddle

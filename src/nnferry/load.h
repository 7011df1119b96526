#pragma once

#include <filesystem>

#include "nnferry/graph/model.h"
#include "nnferry/passes/read_options.h"

namespace nnferry {

/// Reads the model in a file or folder, whose format is recognised by content. What is no model is named for what it
/// is.
Model load_model(const std::filesystem::path& source, const ReadOptions& options = {});

}  // namespace nnferry

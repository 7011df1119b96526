#pragma once

#include <filesystem>
#include <string_view>

#include "nnferry/graph/bytes.h"
#include "nnferry/graph/model.h"

namespace nnferry::onnx_format {

/// Whether a file that starts with `head` is an ONNX model, in binary or in the text syntax.
bool recognize(std::string_view head);

/// Reads a model. Its large tensors stay where they are, in the file or in external data beside it.
Model read(const std::filesystem::path& path);

/// Reads a model that is in memory. It cannot have external data.
Model read(const Bytes& bytes);

}  // namespace nnferry::onnx_format

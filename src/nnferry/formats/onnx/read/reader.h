#pragma once

#include <filesystem>

#include "nnferry/convert/reader.h"
#include "nnferry/graph/bytes.h"

namespace nnferry::onnx_format {

const Reader& reader();

/// Reads a model. Its large tensors stay where they are, in the file or in external data beside it.
Model read(const std::filesystem::path& path);

/// Reads a model that is in memory. It cannot have external data.
Model read(const Bytes& bytes);

}  // namespace nnferry::onnx_format

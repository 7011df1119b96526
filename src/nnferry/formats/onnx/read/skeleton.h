#pragma once

#include <string>
#include <string_view>

#include "nnferry/graph/bytes.h"

namespace nnferry::onnx_format {

/// The `location` of a tensor whose data was left in the model's own file. No path can equal it.
inline constexpr std::string_view kOwnFile{"\0", 1};

/// A serialized ModelProto in which each large tensor is external data that points back into `model`.
/// The tensors' bytes are never read.
std::string read_skeleton(const ByteSource& model);

}  // namespace nnferry::onnx_format

#pragma once

#include <vector>

#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/graph/bytes.h"

namespace nnferry::pytorch {

/// The format version of a package, which its weights file records as `nnferry_format`.
inline constexpr int kPackageFormat = 2;

/// The parts of a safetensors file: its header, then the tensors, which are still unread.
std::vector<Bytes> safetensors_parts(std::vector<StoredTensor> tensors);

}  // namespace nnferry::pytorch

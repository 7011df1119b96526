#pragma once

#include <cstdint>
#include <vector>

#include "nnferry/graph/tensor.h"

/// Tensors that are computed from others while they are read, in bounded memory. They compose.
namespace nnferry::view {

/// Whether `transpose`, `slice` and `concat` take this tensor: its elements are whole bytes.
bool is_addressable(const Tensor& tensor);

Tensor transpose(const Tensor& tensor, const Ints& permutation);
/// Elements `begin` up to `end` along `axis`.
Tensor slice(const Tensor& tensor, std::int64_t axis, std::int64_t begin, std::int64_t end);
Tensor concat(const std::vector<Tensor>& tensors, std::int64_t axis);
/// From any real type to a trainable float type, or between integer types. Unpacks packed types.
Tensor cast(const Tensor& tensor, DType to);
/// Multiplies each `run` of elements by the next of `factors`, which repeat. The type must be trainable.
Tensor scale(const Tensor& tensor, Floats factors, std::int64_t run);

}  // namespace nnferry::view

#pragma once

#include <cstddef>
#include <cstdint>

#include "nnferry/graph/dtype.h"

/// Single elements in their stored, little-endian form. `index` counts elements from `data`.
namespace nnferry {

/// For integer types and bool. A uint64 keeps its bits.
std::int64_t load_int(DType dtype, const std::byte* data, std::int64_t index);
/// For every real type.
double load_float(DType dtype, const std::byte* data, std::int64_t index);

/// For integer types and bool. Wraps around. Packed types need zeroed memory.
void store_int(DType dtype, std::byte* data, std::int64_t index, std::int64_t value);
/// For the trainable float types. Rounds to nearest, ties to even.
void store_float(DType dtype, std::byte* data, std::int64_t index, double value);

/// The nearest value of a trainable float type.
double rounded(DType dtype, double value);

/// The most negative finite value of a trainable float type.
double lowest_finite(DType dtype);

}  // namespace nnferry

#pragma once

#include <optional>
#include <utility>

#include "nnferry/graph/tensor.h"

namespace nnferry {

/// How a tensor of real numbers is stored: each is `(level - zero_point) * scale`.
struct Quantized {
  Tensor levels;
  /// One for all, one for each index along `axis`, or one for each block along it and each index along the others.
  Tensor scale;
  std::optional<Tensor> zero_point;  ///< In the shape of `scale`.
  std::int64_t axis = 0;
  std::int64_t block = 0;
  double middle = 0;  ///< The zero point, if there is no tensor of them.
  Floats codes;       ///< If there are any, a level of 4 bits is an index into them.
  /// Set if `levels` holds the real numbers of a network that was trained with quantization. Reading rounds them to
  /// levels of this type.
  DType rounded_to = DType::Undefined;
  std::pair<double, double> limits;  ///< The lowest and the highest level that they are rounded to.
  bool is_kept = true;               ///< Whether a writer should store it so.

  /// Whether the scales and zero points have the shapes that the levels need.
  [[nodiscard]] bool is_valid() const;
  [[nodiscard]] bool is_per_tensor() const { return scale.size() == 1 && (!zero_point || zero_point->size() == 1); }
  /// Of a matrix.
  [[nodiscard]] Quantized transposed() const;
  /// Of a matrix without blocks along its columns.
  [[nodiscard]] Quantized rows(std::int64_t begin, std::int64_t end) const;
};

/// The lowest and the highest level of an integer type of at most 32 bits.
std::pair<std::int64_t, std::int64_t> level_range(DType dtype);

/// How the tensor is stored, if it is what `view::dequantize` gave and that is to be kept.
std::optional<Quantized> quantized_form(const Tensor& tensor);

namespace view {

/// The real numbers, in a trainable type. `stored` must be valid.
Tensor dequantize(Quantized stored, DType to);
/// Integers of at most 8 bits in another such type. Each keeps its distance from the middle of its type's range.
Tensor recenter(const Tensor& levels, DType to);
/// Unsigned levels of 2, 4 or 8 bits, from bytes that hold each run along the last axis with unused levels after it.
/// Empty if there are too few bytes, or not as many for each run.
std::optional<Tensor> unpack_rows(const Tensor& bytes, int bits, const Ints& dims);
/// Swaps the two halves of each byte.
Tensor swap_nibbles(const Tensor& tensor);

}  // namespace view
}  // namespace nnferry

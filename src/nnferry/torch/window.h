#pragma once

#include <cstdint>
#include <optional>

#include "nnferry/torch/op.h"

namespace nnferry::pytorch {

/// How a convolution or a pooling slides over its input's spatial axes.
struct Window {
  /// The limit of its sizes, strides, dilations and pads. Sums of a few products of two such numbers cannot overflow.
  static constexpr std::int64_t kLargest = std::int64_t{1} << 30;

  Ints kernel;
  Ints strides;
  Ints dilations;
  /// All the beginnings, then all the ends. Empty where `auto_pad` makes them depend on a free size.
  std::optional<Ints> pads;
  bool pads_more_at_start = false;  ///< For `SAME_LOWER`.

  /// Reads the node's attributes. It slides over input 0.
  static Window read(Op& op, Ints kernel);
  /// Leaves `pads` as the attribute has them, whatever `auto_pad` says.
  static Window read_explicit(Op& op, Ints kernel);

  [[nodiscard]] std::size_t rank() const { return kernel.size(); }
  /// The stretch of the input that one window covers.
  [[nodiscard]] std::int64_t span(std::size_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  [[nodiscard]] bool is_dilated() const;
  /// The padding on each axis, if it is known and the same at both ends.
  [[nodiscard]] std::optional<Ints> even_pads() const;
  /// The pads as a Python sequence, worked out from `x` if need be.
  [[nodiscard]] Expr pads_for(const Expr& x) const;
};

/// The kernel's size, from the weight in this slot or else from `kernel_shape`.
Ints kernel_of(Op& op, std::size_t weight);

/// One number if all are the same, as PyTorch's layers take their sizes; else a tuple.
Expr compact(const Ints& values);

/// Pads in ONNX's order, as `F.pad` takes them: last axis first, and without the axes that come before any padding.
Exprs torch_pad_order(const Exprs& pads);

}  // namespace nnferry::pytorch

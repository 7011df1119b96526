#pragma once

#include <cstdint>
#include <optional>

#include "nnferry/graph/graph.h"

namespace nnferry {

class Builder;

/// How a convolution or a pooling slides over the spatial axes of a tensor whose channels come first.
struct Window {
  /// The limit of its sizes, strides, dilations and pads. Sums of a few products of two such numbers cannot overflow.
  static constexpr std::int64_t kLargest = std::int64_t{1} << 30;

  Ints kernel;
  Ints strides;
  Ints dilations;
  /// All the starts, then all the ends. Empty for SAME padding that depends on a free size.
  Ints pads;
  bool pads_more_at_start = false;  ///< For `SAME_LOWER`.

  /// An empty list means ones, or zeros for `pads`. Throws unless each fits the kernel and the limit.
  static Window checked(Ints kernel, Ints strides, Ints dilations, Ints pads);

  [[nodiscard]] std::int64_t rank() const { return std::ssize(kernel); }
  [[nodiscard]] bool knows_pads() const { return !pads.empty(); }
  [[nodiscard]] Ints starts() const { return {pads.begin(), pads.begin() + rank()}; }
  [[nodiscard]] Ints ends() const { return {pads.begin() + rank(), pads.end()}; }
  /// The stretch of the input that one window covers.
  [[nodiscard]] std::int64_t span(std::int64_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  [[nodiscard]] bool is_dilated() const;
  /// The padding on each axis, if it is known and the same at both ends.
  [[nodiscard]] std::optional<Ints> even_pads() const;
  /// Whether ONNX's SAME never comes to a negative padding, which runtimes treat differently.
  [[nodiscard]] bool covers_strides() const;

  /// Sets `pads` so that an input of this shape gives its size over the stride, rounded up.
  void pad_as_same(const std::optional<Shape>& input);
  /// The same window with this padding at both ends of each axis.
  [[nodiscard]] Window padded_evenly(const Ints& both_ends) const;
  /// `pads` as 0-D tensors, also where they depend on a free size.
  [[nodiscard]] Values pads_for(Builder& b, Value* x) const;

  /// ONNX's `kernel_shape`, `strides` and `dilations`, for an input that is padded already.
  [[nodiscard]] Attributes unpadded_attributes() const;
  /// Those, and `pads` or `auto_pad`.
  [[nodiscard]] Attributes attributes() const;
};

/// `x` with the int64 `pads` around its spatial axes: all the starts, then all the ends, as numbers or as two lists.
Value* pad_spatial(Builder& b, Value* x, const Values& pads, double fill = 0);

}  // namespace nnferry

#pragma once

#include "nnferry/mxnet/write/op.h"

namespace nnferry::mxnet::writing {

/// How a kernel slides over the spatial axes.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;  ///< The starts, then the ends.

  /// Takes no notice of `auto_pad`.
  static Window read_explicit(Op& op, Ints kernel);
  static Window read(Op& op, Ints kernel, const Sym& x);

  [[nodiscard]] std::int64_t rank() const { return std::ssize(kernel); }
  [[nodiscard]] std::int64_t span(std::int64_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  /// The padding that both ends of each axis have, which is all that MXNet's layers can add.
  [[nodiscard]] Ints even_pads() const;
  /// The shape of the result, with `channels`.
  [[nodiscard]] Shape result_shape(const Sym& x, const Dim& channels) const;
};

/// ONNX's Conv of floats. The node's attributes say how.
Sym convolve(Op& op, const Sym& x, const Sym& weight, const std::optional<Sym>& bias);

}  // namespace nnferry::mxnet::writing

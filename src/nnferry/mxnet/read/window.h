#pragma once

#include "nnferry/mxnet/read/op.h"

namespace nnferry::mxnet::reading {

/// Whether the `layout` setting puts the channels last.
bool has_channels_last(Settings& settings);

/// How a convolution or a pooling slides. MXNet pads both ends of an axis alike.
struct Window {
  Ints kernel;
  Ints strides;
  Ints pads;

  /// Reads `kernel`, `stride` and `pad`.
  static Window read(Op& op);

  [[nodiscard]] std::int64_t rank() const { return std::ssize(kernel); }
  /// A setting with one number for each axis, none below `least`, which is also the default.
  Ints per_axis(Op& op, std::string_view name, std::int64_t least) const;
  /// ONNX's `kernel_shape`, `strides` and `pads`.
  [[nodiscard]] Attributes attributes() const;
};

/// Pads the axes after the first two with `number`.
Term pad_spatial(const Term& x, const Ints& before, const Ints& after, double number);

}  // namespace nnferry::mxnet::reading

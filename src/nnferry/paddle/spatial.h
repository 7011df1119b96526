#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "nnferry/paddle/op.h"

/// What the operators on images and volumes share: layouts, windows and padding.
namespace nnferry::paddle {

bool has_channels_last(Op& op);
/// Applies `compute`, which takes and gives channels first, to `x` in the operation's `data_format`.
Value* with_channels_first(Op& op, Builder& b, Value* x, const std::function<Value*(Value*)>& compute);
/// `x` with the 0-D int64 `pads` around its spatial axes: all the starts, then all the ends.
Value* pad_spatial(Builder& b, Value* x, const Values& pads, double fill = 0);

/// A kernel that slides over the spatial axes of a tensor whose channels come first.
struct Window {
  Ints kernel;
  Ints strides;
  Ints dilations;
  /// All the starts, then all the ends. Empty for SAME padding that depends on a free size.
  std::optional<Ints> pads;

  /// Reads strides, dilations, paddings and padding_algorithm.
  static Window read(Op& op, const Value* x, Ints kernel);

  [[nodiscard]] std::size_t rank() const { return kernel.size(); }
  /// `pads` as 0-D tensors, also where they depend on a free size.
  [[nodiscard]] Values pads_for(Builder& b, Value* x) const;
  /// ONNX's kernel_shape, strides and dilations.
  [[nodiscard]] Attributes attributes() const;
  /// Whether ONNX's SAME_UPPER never comes to a negative padding, which runtimes treat differently.
  [[nodiscard]] bool covers_strides() const;
};

}  // namespace nnferry::paddle

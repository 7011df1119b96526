#pragma once

#include <optional>

#include "nnferry/build/window.h"
#include "nnferry/convert/attribute_reader.h"

/// The window of one of ONNX's convolutions or poolings, as a writer reads it.
namespace nnferry {

/// The kernel's size, from the shape of the weight or else from `kernel_shape`. Empty if neither tells.
std::optional<Ints> read_kernel(AttributeReader& node, const std::optional<Shape>& weight);
/// Leaves `pads` as the attribute has them, whatever `auto_pad` says.
Window read_explicit_window(AttributeReader& node, Ints kernel);
/// For an input of this shape.
Window read_window(AttributeReader& node, Ints kernel, const std::optional<Shape>& input);

/// How a transposed convolution cuts its full result to size.
struct Trimming {
  Ints extra;   ///< `output_padding`
  Ints wanted;  ///< `output_shape` for the spatial axes, or nothing.
  bool cuts_more_at_end;
  /// What comes off each start, then each end; a negative number adds. Empty if that depends on a size that is free or
  /// too large to compute with.
  std::optional<Ints> amounts;
};

Trimming read_trimming(AttributeReader& node, const Window& window, const std::optional<Shape>& input);

}  // namespace nnferry

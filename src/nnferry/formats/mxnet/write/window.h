#pragma once

#include "nnferry/convert/window_attributes.h"
#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {

/// The node's window over `x`, with its pads known.
Window window_over(Op& op, Ints kernel, const Sym& x);
/// The padding that both ends of each axis have, which is all that MXNet's layers can add.
Ints shared_pads(const Window& window);
/// The shape of the result, with `channels`.
Shape shape_after(const Window& window, const Sym& x, const Dim& channels);

/// ONNX's Conv of floats. The node's attributes say how.
Sym convolve(Op& op, const Sym& x, const Sym& weight, const std::optional<Sym>& bias);

}  // namespace nnferry::mxnet::writing

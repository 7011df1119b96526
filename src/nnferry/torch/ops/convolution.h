#pragma once

#include "nnferry/torch/op.h"
#include "nnferry/torch/window.h"

namespace nnferry::pytorch {

/// The node's convolution of its input 0 with the weight in slot 1 and the bias in slot 2, as a layer where it can be.
Expr convolution(Op& op);

/// A convolution of any tensors, with the node's `group`. `bias` may be `None`.
Expr convolve(Op& op, const Window& window, const Expr& x, const Expr& weight, const Expr& bias);

}  // namespace nnferry::pytorch

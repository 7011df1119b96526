#pragma once

#include "nnferry/torch/op.h"
#include "nnferry/torch/window.h"

namespace nnferry::pytorch {

/// A convolution of any tensors, with the node's `group`. `bias` may be `None`.
Expr convolve(Op& op, const Window& window, const Expr& x, const Expr& weight, const Expr& bias);

}  // namespace nnferry::pytorch

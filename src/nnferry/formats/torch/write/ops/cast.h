#pragma once

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {

/// Rounds a float32 or float64 tensor to a signed float type of 8 bits or fewer.
Expr to_small_float(const Expr& x, DType dtype, bool saturate);

}  // namespace nnferry::pytorch

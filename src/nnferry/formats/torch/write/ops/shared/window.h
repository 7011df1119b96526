#pragma once

#include <cstdint>
#include <optional>

#include "nnferry/convert/window_attributes.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {

/// The window's pads as a Python sequence, worked out from `x` if need be.
Expr pads_for(const Window& window, const Expr& x);

/// The kernel's size, from the weight in this slot or else from `kernel_shape`.
Ints kernel_of(Op& op, std::size_t weight);

/// One number if all are the same, as PyTorch's layers take their sizes; else a tuple.
Expr compact(const Ints& values);

/// Pads in ONNX's order, as `F.pad` takes them: last axis first, and without the axes that come before any padding.
Exprs torch_pad_order(const Exprs& pads);

}  // namespace nnferry::pytorch

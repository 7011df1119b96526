#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>

#include "nnferry/build/window.h"
#include "nnferry/formats/paddle/read/op.h"

/// What the operators on images and volumes share: layouts, windows and padding.
namespace nnferry::paddle {

bool has_channels_last(Op& op);
/// Applies `compute`, which takes and gives channels first, to `x` in the operation's `data_format`.
Value* with_channels_first(Op& op, Builder& b, Value* x, const std::function<Value*(Value*)>& compute);

/// Reads strides, dilations, paddings and padding_algorithm.
Window window_over(Op& op, const Value* x, Ints kernel);

}  // namespace nnferry::paddle

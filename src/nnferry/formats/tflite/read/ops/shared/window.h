#pragma once

#include "nnferry/build/window.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {

/// The options `NAME_d`, `NAME_h` and `NAME_w`, for the last `rank` of those axes.
Ints per_axis(Op& op, std::string_view name, std::size_t rank, std::int64_t fallback);
/// Over the channels-first `x`, with the padding SAME or VALID.
Window window_over(const Term& x, Ints kernel, Ints strides, Ints dilations, bool is_same);
bool has_same_padding(Op& op);

}  // namespace nnferry::tflite

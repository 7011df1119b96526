#pragma once

#include "nnferry/build/window.h"
#include "nnferry/formats/mxnet/read/op.h"

namespace nnferry::mxnet::reading {

/// Whether the `layout` setting puts the channels last.
bool has_channels_last(Settings& settings);

/// Reads `kernel`, `stride` and `pad`. MXNet pads both ends of an axis alike.
Window window_of(Op& op);
/// A setting with one number for each of `rank` axes, none below `least`, which is also the default.
Ints per_axis(Op& op, std::string_view name, std::int64_t rank, std::int64_t least);

/// Pads the axes after the first two with `number`.
Term pad_spatial(const Term& x, const Ints& before, const Ints& after, double number);

}  // namespace nnferry::mxnet::reading

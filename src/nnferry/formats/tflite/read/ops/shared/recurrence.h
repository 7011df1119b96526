#pragma once

#include "nnferry/formats/tflite/read/op.h"

/// What the recurrent operators share.
namespace nnferry::tflite {

/// The state in the variable tensor at `slot`. It has a row of `width` for each sample of `x` along `batch_axis`.
States::State& state_at(Op& op, std::size_t slot, const Term& x, std::int64_t batch_axis, std::int64_t width);

/// As `Op::activated`, and tanh too.
Term cell_activated(Op& op, const Term& x);

/// A sequence with its steps first, or the other way.
inline Term by_step(const Term& x, bool is_time_major) { return is_time_major ? x : x.transpose({1, 0, 2}); }

/// Of a layer that runs both ways: one result with the directions side by side, or one for each.
void give_both(Op& op, const Term& forward, const Term& backward);

}  // namespace nnferry::tflite

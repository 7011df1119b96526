#pragma once

#include "nnferry/cases/sweep/draw.h"

/// What the quantized products share with the plain ones.
namespace nnferry::cases::sweep {

/// Draws the attributes of a convolution, and returns the shapes of its data and its weights.
std::pair<Ints, Ints> convolution_shapes(Draw& d);
/// Two shapes whose matrices can be multiplied. They have at least `least_rank` axes.
std::pair<Ints, Ints> matrix_shapes(Draw& d, std::int64_t least_rank);

}  // namespace nnferry::cases::sweep

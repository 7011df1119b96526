#pragma once

#include "nnferry/cases/sweep/random.h"
#include "nnferry/graph/tensor.h"

namespace nnferry::cases::sweep {

/// How a tensor's elements are drawn. An integer type takes the whole numbers of the range that it can hold.
struct Fill {
  double low = -4;
  double high = 4;
  bool whole = false;
  bool nonzero = false;
  bool extremes = false;  ///< Now and then NaN, infinities, and the ends of an integer type.
};

inline constexpr Fill kAnything{.extremes = true};
inline constexpr Fill kUnit{-1, 1};
inline constexpr Fill kPositive{0.25, 4};

Tensor random_tensor(Random& random, DType dtype, const Ints& dims, const Fill& fill);

/// The types that only hold quantized values, and that most runtimes lack: float8 and those below a byte.
bool is_narrow(DType dtype);

}  // namespace nnferry::cases::sweep

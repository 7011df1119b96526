#pragma once

#include <cstdint>
#include <optional>

#include "nnferry/graph/dim.h"

namespace nnferry::idioms {

/// Neighbouring axes, both ends included.
struct AxisRun {
  std::int64_t first;
  std::int64_t last;
};

/// Empty unless a reshape merges one run of axes, and leaves all others alone.
std::optional<AxisRun> merged_axes(const Shape& from, const Shape& to);

}  // namespace nnferry::idioms

#pragma once

#include <cstdint>
#include <optional>

#include "nnferry/graph/dim.h"

namespace nnferry::idioms {

/// A reshape that leaves all axes alone but one run of them.
struct Regrouping {
  std::int64_t first;
  Shape from;
  Shape to;

  /// Empty unless it merges the run into one axis, or splits one axis into sizes of which at most one is not known.
  static std::optional<Regrouping> between(const Shape& from, const Shape& to);
};

}  // namespace nnferry::idioms

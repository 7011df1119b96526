#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// For an axis along which a node mixes, picks or moves elements, and for those of its settings and weights.
inline constexpr std::int64_t kMixed = -1;

/// For each axis of input `slot`, the axis of the first output such that position `i` along that is computed from
/// position `i` along this alone, wherever the two are of one size. Or `kMixed`.
/// Empty for an operator that is not followed, for Reshape and Flatten, and where a rank is unknown.
std::optional<Ints> axis_flow(const Node& node, std::size_t slot);

/// Whether the node takes a size of 1 in this input for any size.
bool broadcasts(const Node& node, std::size_t slot);

}  // namespace nnferry

#pragma once

#include <cstddef>
#include <vector>

#include "nnferry/graph/graph.h"

namespace nnferry::schema {

/// The float32 inputs of the node that may be float16 together, such that each float32 output then is float16 too.
/// Empty if the operator has no such form at the node's version.
std::vector<std::size_t> float16_inputs(const Node& node);

}  // namespace nnferry::schema

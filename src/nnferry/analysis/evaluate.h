#pragma once

#include <optional>
#include <vector>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/limits.h"

namespace nnferry {

/// The outputs of a node whose inputs are small constants and whose types are inferred. Empty unless the results
/// are small, and are the same on every machine: no transcendental function but Pow, and no undefined integer results.
std::optional<std::vector<Tensor>> evaluate(const Node& node, std::int64_t most_elements = limits::kFoldedElements);

}  // namespace nnferry

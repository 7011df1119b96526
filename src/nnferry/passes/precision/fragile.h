#pragma once

#include <unordered_set>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// The nodes that a file keeps in float32 beyond what `Precision` finds, since nobody can cast it back: norms,
/// exponentials, the decoding of boxes, and what its weights show to be large. It reads the weights.
std::unordered_set<const Node*> find_fragile_nodes(Graph& graph);

}  // namespace nnferry

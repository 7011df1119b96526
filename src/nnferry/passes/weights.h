#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Sets `is_weight` on the constants that training would change, by the rule in docs/pytorch.md.
/// It needs no inferred types, so that it can run before folding, which must leave weights alone.
void mark_weights(Graph& graph);

}  // namespace nnferry

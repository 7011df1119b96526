#pragma once

#include "nnferry/graph/graph.h"
#include "nnferry/graph/questions.h"

namespace nnferry {

/// Removes the nodes that no output depends on, in nested graphs too.
void remove_dead_nodes(Graph& graph);

/// Leaves only the element types of what nodes compute, in nested graphs too.
void forget_shapes(Graph& graph);

/// Turns a Constant node into a constant value. Returns false, and does nothing, for any other node.
bool hoist_constant(Node& node);

}  // namespace nnferry

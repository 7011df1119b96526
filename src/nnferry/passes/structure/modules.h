#pragma once

#include "nnferry/graph/model.h"

namespace nnferry {

/// Tells each node's module from the data flow, as far as the file does not. Needs a normalized graph, and leaves one.
///
/// Nodes that have scopes stay as they are. If only the weights have keys, a node gets a `region`. Otherwise each node
/// gets a path with its classes, the nodes are sorted so that each module's stand together, and the constants are
/// renamed after their use. Only then is the result true.
bool recover_modules(Model& model);

/// Quantizers and optimisers sort the nodes breadth first, which shuffles the modules into each other. If the nodes'
/// scopes show that, this puts each node just before its first user again.
void unshuffle_modules(Graph& graph);

}  // namespace nnferry

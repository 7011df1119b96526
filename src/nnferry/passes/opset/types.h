#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry::opset {

/// Casts around a node whose version lacks the types that it has. Returns whether it added nodes. Throws if no cast
/// keeps the result, unless `allow_lossy` and a float type can stand in.
bool cast_around(Node& node, bool allow_lossy);

}  // namespace nnferry::opset

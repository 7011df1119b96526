#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Replaces a node whose types are inferred by constants, by views of weights, or by its own input, where it can.
/// Returns whether the node is gone. It never evaluates a weight, and never makes a large tensor of small ones.
bool fold(Node& node);

/// The part of that which follows from types and tracked elements alone, and leaves the inputs' data where it is.
bool fold_by_types(Node& node);

}  // namespace nnferry

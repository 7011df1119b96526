#pragma once

#include <unordered_set>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// PyTorch's integer tensors have no gradients. So this makes a quantized value a float that holds the same numbers,
/// all the way from the operator that makes it to those that compute with it. Any other use, such as being an output,
/// gets a Cast back. Needs a normalized graph, and leaves one that only the PyTorch writer understands.
/// Returns the values that it made floats.
std::unordered_set<const Value*> carry_gradients(Graph& graph);

}  // namespace nnferry

#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Turns each product with a weight matrix into one Gemm, whose newest form takes an input of any rank. The Gemm takes
/// in a Transpose of the weight before it, and the Add of a bias after it. Needs a normalized graph.
void fuse_linear_layers(Graph& graph);

}  // namespace nnferry

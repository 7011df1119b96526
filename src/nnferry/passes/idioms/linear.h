#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Turns each product with a weight matrix into one Gemm, whose newest form takes an input of any rank. The Gemm takes
/// in a Transpose of the weight before it, and the Add of a bias after it. Needs a normalized graph.
void fuse_linear_layers(Graph& graph);

/// Lets each convolution take in the Add of a weight for each channel after it. With `keeps_keys`, a weight that had a
/// key stays as it is. Needs the convolutions' shapes, and leaves dead nodes.
void absorb_convolution_biases(Graph& graph, bool keeps_keys);

}  // namespace nnferry

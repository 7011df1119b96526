#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// ONNX needs a reshape to drop those of some axes that turn out to be 1. PyTorch's `squeeze` does just that, so each
/// such reshape becomes an `nnferry::SqueezeOnes`.
void restore_squeezes(Graph& graph);

}  // namespace nnferry::pytorch

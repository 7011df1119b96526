#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Turns `x - max - log(sum(exp(x - max)))` back into LogSoftmax. Spelled out, it rounds the logarithm of a
/// probability near 1 to zero. Needs a normalized graph, and leaves dead nodes.
void fuse_log_softmax(Graph& graph);

}  // namespace nnferry

#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Makes float32 weights and arithmetic float16, and keeps the types of every graph's inputs and outputs. What has no
/// float16 form, or depends on numbers that float16 cannot hold, stays float32. The graph must be typed and in `opset`.
void convert_to_float16(Graph& graph, int opset);

}  // namespace nnferry

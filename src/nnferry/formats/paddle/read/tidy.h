#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry::paddle {

/// Joins what Paddle spells in several operators: a convolution and its bias, and the sides of a legacy branch. Then
/// removes whatever no output needs, among the results of branches and what loops carry too.
void tidy(Graph& graph);

}  // namespace nnferry::paddle

#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// C++ leaves open which argument of a call is evaluated first, so compilers make the nodes of `x.clip(low(), high())`
/// in different orders. This sorts the nodes that come from one source node by how they use each other, and the
/// constants by their first use, so that every platform writes the same bytes. With `keeps_named`, constants that have
/// a name stay.
void settle_order(Graph& graph, bool keeps_named);

}  // namespace nnferry

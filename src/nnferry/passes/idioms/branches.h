#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Where both branches of an If run the same layers, as in a decoder that was merged with its twin that takes a cache,
/// runs those once outside it. Small Ifs remain where the branches differ. Needs a normalized graph, and leaves one.
void merge_branches(Graph& graph);

}  // namespace nnferry

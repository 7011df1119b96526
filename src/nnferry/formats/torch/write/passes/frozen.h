#pragma once

#include <unordered_set>

#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// The bytes of the weights that are not to train: those that no gradient can reach from an output, and fixed bases
/// that the file calls parameters. If no gradient leaves the model at all, its user will add an output, so all can be
/// reached.
std::unordered_set<const ByteSource*> find_frozen_weights(Graph& graph);

}  // namespace nnferry::pytorch

#pragma once

#include <unordered_set>

#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// The values that may share memory with the module's state in the generated code: constants, and views of them.
std::unordered_set<const Value*> find_state_aliases(Graph& graph);

}  // namespace nnferry::pytorch

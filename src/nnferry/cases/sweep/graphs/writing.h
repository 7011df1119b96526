#pragma once

#include <optional>

#include "nnferry/cases/sweep/graphs/term.h"
#include "nnferry/cases/sweep/sweep.h"

namespace nnferry::cases::sweep::graphs {

inline constexpr int kFewestNodes = 5;
inline constexpr int kMostNodes = 60;

/// The nodes that these need, in subgraphs too.
int count_nodes(const Terms& outputs);

/// Draws what the terms leave open: the elements, which weights are shared, near misses, and who exported it.
/// Empty if it has too few nodes or too many, or no input.
std::optional<DrawnCase> write_graph(const Terms& outputs, Random random);

}  // namespace nnferry::cases::sweep::graphs

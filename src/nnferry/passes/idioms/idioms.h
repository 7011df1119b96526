#pragma once

#include "nnferry/analysis/premise.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// Turns `x - max - log(sum(exp(x - max)))` back into LogSoftmax. Spelled out, it rounds the logarithm of a
/// probability near 1 to zero. Needs a normalized graph, and leaves dead nodes.
void fuse_log_softmax(Graph& graph);

/// Turns what exporters take apart back into the calls that it came from. Needs a normalized graph, and leaves one.
/// A decoder with a cache gets more premises: see `Sizes`.
[[nodiscard]] std::vector<Premise> recover_idioms(Graph& graph, const Provenance& provenance, bool has_cache);

}  // namespace nnferry

#pragma once

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

/// Writes a node that reads sizes, or computes only with them, as arithmetic on Python numbers.
/// Returns false, and writes nothing, for a node that needs tensors.
bool emit_on_host(Emitter& emitter, const Node& node);

}  // namespace nnferry::pytorch

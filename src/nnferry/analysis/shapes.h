#pragma once

#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Improves on the shapes that ONNX's inference gave the node's outputs, with arithmetic on symbols and with the
/// tracked elements of its inputs.
void refine_shapes(Node& node, Symbols& symbols);

/// Whether `refine_shapes` does all the work, because ONNX's inference rejects nodes that ONNX Runtime runs.
bool has_own_shapes(const Node& node);

}  // namespace nnferry

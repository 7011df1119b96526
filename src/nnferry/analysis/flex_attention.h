#pragma once

#include <functional>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// The element type of the scores that a FlexAttention's graphs modify.
DType flex_attention_precision(const Node& node);

/// Types the inputs of a FlexAttention's graphs, has `visit` work through them, and types its output.
void infer_flex_attention(Node& node, const std::function<void(Graph&)>& visit);

}  // namespace nnferry

#pragma once

#include <optional>

#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// The axes that the scales or sizes of a Resize or a CenterCropPad stand for, counted from the front.
Ints resize_axes(const Node& node, std::int64_t rank);

/// The shape of a Resize node's result, rounded as ONNX Runtime rounds it. Empty if the rank is unknown.
std::optional<Shape> resize_shape(Node& node, Symbols& symbols);

}  // namespace nnferry

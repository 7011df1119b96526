#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Moves the DequantizeLinear of each constant to just before its only user. Quantizers put them all at the top, where
/// every weight would be held as floats at once.
void delay_dequantization(Graph& graph);

}  // namespace nnferry

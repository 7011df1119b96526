#pragma once

#include <functional>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Infers an If, Loop, Scan, SequenceMap or FlexAttention: types its graphs' inputs, has `visit` work through them, and
/// types its outputs. Returns false, and does nothing, for any other node.
///
/// What a loop carries is first taken to keep its shape. If the body proves that wrong, a copy of it is visited with
/// less assumed, and the reports of the first attempt are withdrawn. With `guess` off, no shape is assumed.
bool infer_control_flow(Node& node, const std::function<void(Graph&)>& visit, Diagnostics& diagnostics, bool guess);

}  // namespace nnferry

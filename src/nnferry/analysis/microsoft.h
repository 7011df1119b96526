#pragma once

#include "nnferry/graph/graph.h"

/// What ONNX's schemas would tell of ONNX Runtime's own operators, for which they have none.
namespace nnferry::microsoft {

/// Throws if the node lacks an input that it needs, or has an input or a used output that is not supported.
/// Any other operator passes.
void check(const Node& node);

/// Checks the node and sets its outputs' types, if it is one of those that no step rewrites to standard operators.
void infer(Node& node);

}  // namespace nnferry::microsoft

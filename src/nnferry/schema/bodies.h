#pragma once

#include <onnx/onnx_pb.h>

#include <vector>

#include "nnferry/graph/model.h"

namespace nnferry::schema {

/// Every definition of the node's operator by other operators, one for each opset that has its own, where
/// `function_body` gives the newest. `message` is the node as ONNX holds it. A body may hold copies of the node's
/// subgraphs, so it takes the outer values that those can use, `captured`, after the operator's own inputs.
std::vector<Function> function_bodies(const Node& node, const onnx::NodeProto& message, const Strings& captured);

}  // namespace nnferry::schema

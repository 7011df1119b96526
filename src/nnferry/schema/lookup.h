#pragma once

#include <onnx/defs/schema.h>

#include "nnferry/graph/graph.h"

namespace nnferry::schema {

/// ONNX's schemas, with an inference whose work is bounded.
const onnx::ISchemaRegistry& registry();

/// Null for an operator that ONNX does not define at the node's version.
inline const onnx::OpSchema* schema_of(const Node& node) {
  return registry().GetSchema(node.op, node.version, node.domain);
}

}  // namespace nnferry::schema

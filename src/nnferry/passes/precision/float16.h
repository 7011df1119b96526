#pragma once

#include <memory>
#include <set>

#include "nnferry/graph/model.h"

namespace nnferry {

/// Source nodes, which stand for whatever passes make of them.
using KeptNodes = std::set<std::shared_ptr<const Origin>>;

/// The nodes with these names, or with these outputs. Throws if one is not there.
KeptNodes find_nodes(Graph& graph, const Strings& names);

/// Stores and computes in float16 what was float32, by the rules in docs/onnx.md, but for the `kept` nodes. The model
/// must be typed, at this opset, and without function calls.
void convert_to_float16(Model& model, int opset, const KeptNodes& kept);

}  // namespace nnferry

#pragma once

#include "nnferry/graph/model.h"

namespace nnferry::onnx_format {

/// Reads what exporters leave in names and metadata: each node's module scope, and which constants are
/// the state of the PyTorch module that was exported.
void read_exporter_hints(Model& model);

}  // namespace nnferry::onnx_format

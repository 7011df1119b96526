#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Types the outputs of `ai.onnx.ml`'s operators and of `com.microsoft::Tokenizer`, where ONNX infers too little.
/// Leaves any other node alone.
void infer_ml_types(Node& node);

}  // namespace nnferry

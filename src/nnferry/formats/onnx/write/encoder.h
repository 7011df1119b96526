#pragma once

#include "nnferry/formats/onnx/write/draft.h"
#include "nnferry/formats/onnx/write/model_file.h"
#include "nnferry/graph/model.h"

namespace nnferry::onnx_format {

/// The model as a message of the lowest IR version that fits. What a `Model` has no place for, such as doc strings and
/// declared types, is taken from the parts of `source` that have the same names. `source` may be empty.
Draft encode(const Model& model, const onnx::ModelProto& source, const Changes& changes);

}  // namespace nnferry::onnx_format

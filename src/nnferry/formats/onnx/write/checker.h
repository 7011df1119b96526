#pragma once

#include <onnx/onnx_pb.h>

namespace nnferry::onnx_format {

/// Throws if ONNX's checker or its strict inference rejects the draft `result`, unless `source` fares no better.
/// `source` is null for a model that came from another format.
void check_result(const onnx::ModelProto& result, const onnx::ModelProto* source);

}  // namespace nnferry::onnx_format

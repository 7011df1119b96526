#pragma once

#include "nnferry/graph/model.h"

namespace nnferry {

/// Makes float32 weights and arithmetic float16, and keeps the types of every graph's inputs and outputs. What has no
/// float16 form, or what `Precision` calls precise, stays float32. The graph must be typed and in `opset`.
void convert_to_float16(Model& model, int opset);

}  // namespace nnferry

#pragma once

#include <optional>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/quantized.h"

namespace nnferry::quantization {

/// How the weight of a Gemm, a convolution or a Gather of rows is stored, if a quantized layer can hold that. A matrix
/// comes with a row for each output. It has one scale, one for each output, or one for each block of a row.
std::optional<Quantized> layer_weight(const Node& node);

}  // namespace nnferry::quantization

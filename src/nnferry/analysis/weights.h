#pragma once

#include "nnferry/graph/model.h"

namespace nnferry {

/// Sets `is_weight` on the constants that training would change, by the rule in docs/pytorch.md.
/// It needs no inferred types, so that it can run before folding, which must leave weights alone.
void mark_weights(Model& model);

/// Whether the file names it as a module's parameter, whatever its values are.
bool is_named_parameter(const Value& constant);

/// Whether the operator takes or gives quantized numbers, with their scales.
bool is_quantization(const Node& node);

/// Whether it is a quantized weight, or one of quantization's scales, zero points and biases.
bool serves_quantization(const Value& constant);

}  // namespace nnferry

#pragma once

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {

/// Converts the node by a helper with the parameters of `lstm`. Its input and recurrence weights are these tensors, in
/// ONNX's layout, rather than its inputs 1 and 2. Its other inputs are those of ONNX's LSTM.
void convert_lstm_with(Op& op, std::string_view function, const Expr& input_weights, const Expr& recurrence_weights);

}  // namespace nnferry::pytorch

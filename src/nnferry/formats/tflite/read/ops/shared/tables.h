#pragma once

#include <functional>

#include "nnferry/formats/tflite/read/op.h"

/// The kernels for int16 interpolate in tables, and so end up several steps from the true function.
namespace nnferry::tflite {

/// Whether the operator's kernel is one for int16, and the rounding stays in.
bool uses_tables(const Op& op);

/// `function` of the operand, from a table over all its levels.
Term tabulated(Op& op, const std::function<double(double)>& function);

/// The logistic function, or with `is_tanh` the hyperbolic tangent.
Term tabulated_sigmoid(const Term& x, bool is_tanh);

Term tabulated_softmax(const Term& x, std::int64_t axis);

}  // namespace nnferry::tflite

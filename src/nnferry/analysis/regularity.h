#pragma once

#include "nnferry/graph/tensor.h"

/// Tells a table that a formula made from one that training made. Each question reads few elements of a trained one.
/// The tensor's type must be trainable.
namespace nnferry {

/// The distinct values of a tensor, up to three.
Floats first_distinct_values(const Tensor& tensor);

/// Whether it is a fixed matrix or kernel for a layer: waves of several frequencies, as in a Fourier basis or
/// sinusoidal positions, or the numbers 0, 1, 2, ... that take a distribution's mean.
bool is_fixed_basis(const Tensor& tensor);

/// Whether it is a fixed basis, a grid, a progression, a window, or made of round numbers.
bool is_regular_table(const Tensor& tensor);

}  // namespace nnferry

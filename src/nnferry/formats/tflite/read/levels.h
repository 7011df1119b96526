#pragma once

#include "nnferry/build/term.h"
#include "nnferry/formats/tflite/read/files/program.h"

/// A quantized operator becomes its float form between DequantizeLinear and QuantizeLinear.
namespace nnferry::tflite {

Term dequantized(const Term& levels, const Quantization& quantization);
/// To the tensor's type and levels.
Term quantized(const Term& x, const TensorInfo& info);
/// To the nearest of the tensor's levels, as real numbers.
inline Term rounded_like(const Term& x, const TensorInfo& info) {
  return dequantized(quantized(x, info), info.quantization);
}

/// A constant with axes of size 1 before its own, so that it has as many as `order`, and then in that order.
TensorInfo permuted(TensorInfo info, const Ints& order);
/// The constant as it is stored, or else as real numbers.
Term constant_term(Builder& b, const TensorInfo& info, bool is_real);

}  // namespace nnferry::tflite

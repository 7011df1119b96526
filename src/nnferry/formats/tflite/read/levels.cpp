#include "nnferry/formats/tflite/read/levels.h"

#include <algorithm>

#include "nnferry/build/arithmetic.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/views.h"

namespace nnferry::tflite {
namespace {

/// These are not folded, whatever their operand is.
Term rescaled(std::string_view name, const Term& x, const Quantization& quantization, DType levels, DType result) {
  Builder& b = x.builder();
  const Ints dims = quantization.scales.size() == 1 ? Ints() : Ints{std::ssize(quantization.scales)};
  const auto [lowest, highest] = level_range(levels);
  const auto [least, most] = std::ranges::minmax(quantization.zero_points);
  if (least < lowest || most > highest) fail("a zero point is no {}", name_of(levels));
  if (!dims.empty() && fixed_size(x.value(), quantization.axis) != dims[0]) fail("its scales do not fit its shape");
  const Values inputs{
      x.value(), b.numbers(DType::Float32, dims, quantization.scales),
      levels == DType::Int32 ? nullptr : b.constant(Tensor::from_ints(levels, dims, quantization.zero_points))};
  return {b, b.op(name, inputs, dims.empty() ? Attributes() : Attributes{{"axis", quantization.axis}},
                  Type::tensor(result, x.value()->type.shape))};
}

}  // namespace

Term dequantized(const Term& levels, const Quantization& quantization) {
  if (quantization.scales.empty() || !is_integer(levels.dtype())) fail("an operand is not quantized, but must be");
  if (bit_width(levels.dtype()) <= 16 || levels.dtype() == DType::Int32)
    return rescaled("DequantizeLinear", levels, quantization, levels.dtype(), DType::Float32);
  const Term whole = levels.cast(DType::Float32);
  return whole * whole.vector(quantization.scales);
}

Term quantized(const Term& x, const TensorInfo& info) {
  const Quantization& quantization = info.quantization;
  if (quantization.scales.empty()) fail("its result is not quantized, but must be");
  const Term real = x.cast(DType::Float32);
  if (info.is_quantized()) return rescaled("QuantizeLinear", real, quantization, info.dtype, info.dtype);
  return (rounded_away(real / quantization.scales[0]) + static_cast<double>(quantization.zero_points[0]))
      .cast(info.dtype);
}

TensorInfo permuted(TensorInfo info, const Ints& order) {
  Tensor& tensor = info.constant.value();
  const std::int64_t added = std::ssize(order) - tensor.rank();
  if (added < 0) fail("a constant has {} axes, not {}", tensor.rank(), order.size());
  Ints dims = tensor.dims();
  dims.insert(dims.begin(), added, 1);
  tensor = tensor.reshaped(dims);
  if (is_packed(tensor.dtype())) tensor = view::cast(tensor, unpacked(tensor.dtype()));
  if (!view::is_addressable(tensor)) fail("it transposes a constant of {}", name_of(tensor.dtype()));
  tensor = view::transpose(tensor, order);
  info.quantization.axis = std::ranges::find(order, info.quantization.axis + added) - order.begin();
  return info;
}

Term constant_term(Builder& b, const TensorInfo& info, bool is_real) {
  Tensor tensor = info.constant.value();
  if (is_packed(tensor.dtype())) tensor = view::cast(tensor, unpacked(tensor.dtype()));
  if (is_real && is_float(tensor.dtype())) tensor = view::cast(tensor, DType::Float32);
  const Term stored(b, b.constant(tensor, info.name));
  return is_real && !is_float(tensor.dtype()) ? dequantized(stored, info.quantization) : stored;
}

}  // namespace nnferry::tflite

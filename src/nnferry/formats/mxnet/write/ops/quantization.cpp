// Quantized operators. Sums of products are taken in float64, where they are exact.

#include <cmath>

#include "nnferry/formats/mxnet/write/window.h"

namespace nnferry::mxnet::writing {
namespace {

/// A scale or a zero point, shaped to broadcast against `x`: one number, one for each position of `axis`, or one for
/// each block of positions.
Sym spread(const Sym& values, const Sym& x, std::int64_t axis, std::int64_t block = 0) {
  if (product(values.shape) == 1) return reshape(values, {});
  if (x.rank() == 1) axis = 0;
  if (block > 0) return take(values, positions(*x.net, x.size(axis)) / static_cast<double>(block), axis);
  return values.rank() == 1 ? along(values, axis, x.rank()) : values;
}

void check_integers(const Op& op, std::size_t slot) {
  if (!is_integer(op.dtype(slot))) fail("MXNet does not compute with {}", name_of(op.dtype(slot)));
}

/// Rounds ties to even, and saturates. NaN becomes the lowest number.
Sym round_steps(const Sym& steps, const Sym& zero_point, DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) > 16) fail("MXNet does not quantize to {}", name_of(dtype));
  const double low = is_unsigned(dtype) ? 0 : -std::ldexp(1, bit_width(dtype) - 1);
  const Sym shifted = round_to_even(steps) + cast(as_tensor(zero_point, steps), steps.dtype);
  return where(greater(shifted, low), minimum(shifted, low + std::ldexp(1, bit_width(dtype)) - 1), low);
}

void convert_quantize(Op& op) {
  op.ignore({"output_dtype", "saturate"});
  const std::int64_t axis = op.integer("axis", 1);
  const std::int64_t block = op.integer("block_size", 0);
  DType precision = dtype_from_code(op.integer("precision", 0));
  if (precision == DType::Undefined) precision = op.dtype(1) == DType::Int32 ? DType::Float64 : DType::Float32;
  if (precision == DType::Int32) precision = DType::Float64;
  if (!is_trainable(precision) || precision == DType::BFloat16) fail("MXNet does not divide in {}", name_of(precision));
  const auto rounded = [&](const Sym& x) { return cast(cast(x, precision), working_type(precision)); };
  const Sym x = rounded(op.input(0));
  const Sym steps = rounded(x / spread(rounded(op.input(1)), x, axis, block));
  op.result(round_steps(steps, op.has(2) ? spread(op.input(2), x, axis, block) : 0, op.node().output()->type.dtype));
}

void convert_dequantize(Op& op) {
  op.ignore({"output_dtype"});
  const std::int64_t axis = op.integer("axis", 1);
  const std::int64_t block = op.integer("block_size", 0);
  const DType dtype = op.result_dtype();
  const DType exact = op.dtype() == DType::Int32 && op.has(2) ? DType::Float64 : dtype;
  Sym x = cast(op.input(0), exact);
  if (op.has(2)) x = x - spread(cast(op.input(2), exact), x, axis, block);
  op.result(cast(x, dtype) * spread(cast(op.input(1), dtype), x, axis, block));
}

void convert_dynamic_quantize(Op& op) {
  const Sym x = op.input();
  const Sym low = minimum(reduce("min", x, iota(x.rank()), false), 0);
  const Sym high = maximum(reduce("max", x, iota(x.rank()), false), 0);
  const Sym scale = where(equal(high, low), 1, (high - low) / 255);
  const Sym zero_point = round_steps(-low / scale, 0, DType::UInt8);
  op.result(0, round_steps(x / scale, zero_point, DType::UInt8));
  op.result(1, scale);
  op.result(2, zero_point);
}

Sym without_zero_point(const Op& op, std::size_t slot, std::size_t zero_point, std::int64_t axis) {
  check_integers(op, slot);
  const Sym x = cast(op.input(slot), DType::Float64);
  return op.has(zero_point) ? x - spread(cast(op.input(zero_point), x.dtype), x, axis) : x;
}

/// Overflows as int32 does.
Sym as_int32(const Sym& sums) { return cast(cast(sums, DType::Int64), DType::Int32); }

Sym integer_convolution(Op& op, std::size_t x_zero, std::size_t weight, std::size_t weight_zero,
                        const std::optional<Sym>& bias) {
  const Sym x = without_zero_point(op, 0, x_zero, 1);
  return as_int32(convolve(op, x, without_zero_point(op, weight, weight_zero, 0), bias));
}

Sym integer_product(const Op& op, std::size_t a_zero, std::size_t b, std::size_t b_zero) {
  const Sym rows = without_zero_point(op, 0, a_zero, -2);
  return as_int32(matmul(rows, without_zero_point(op, b, b_zero, -1)));
}

/// The result of a QLinear operator. `axis` is that of the weight's outputs.
void requantize(Op& op, const Sym& sums, std::int64_t axis) {
  const Sym scale = spread(op.input(1), sums, -2);
  const Sym factor = scale * spread(op.input(4), sums, axis);
  const Sym steps = cast(sums, factor.dtype) * (factor / spread(op.input(6), sums, axis));
  op.result(round_steps(steps, spread(op.input(7), sums, axis), op.dtype(7)));
}

}  // namespace

void add_quantization_ops(Converters& registry) {
  registry.add("QuantizeLinear", convert_quantize);
  registry.add("DequantizeLinear", convert_dequantize);
  registry.add("DynamicQuantizeLinear", convert_dynamic_quantize);
  registry.add("ConvInteger", [](Op& op) { op.result(integer_convolution(op, 2, 1, 3, std::nullopt)); });
  registry.add("MatMulInteger", [](Op& op) { op.result(integer_product(op, 2, 1, 3)); });
  registry.add("QLinearMatMul", [](Op& op) { requantize(op, integer_product(op, 2, 3, 5), -1); });
  registry.add("QLinearConv", [](Op& op) {
    const std::optional<Sym> bias = op.has(8) ? std::optional(cast(op.input(8), DType::Float64)) : std::nullopt;
    requantize(op, integer_convolution(op, 2, 3, 5, bias), 1);
  });
}

}  // namespace nnferry::mxnet::writing

// Quantized arithmetic, and packed storage.

#include <algorithm>

#include "nnferry/cases/sweep/ops/products.h"

namespace nnferry::cases::sweep {
namespace {

constexpr Fill kCodes{-255, 255};
constexpr Fill kNearZero{-6, 6};

/// Powers of two: products with them are exact, so that a tie is one in every precision.
void scales(Draw& d, std::size_t slot, const Ints& dims, const Floats& options) {
  if (is_narrow(d.dtype(slot))) return d.input(slot, dims, kPositive);
  Random random(d.next());
  Floats values(element_count(dims));
  for (double& value : values) value = is_float(d.dtype(slot)) ? random.pick(options) : random.pick({1.0, 2.0});
  d.reals(slot, dims, values);
}

/// The shape of the scales: one, one for each position along an axis, or one for each block.
Ints granularity(Draw& d, const Ints& dims) {
  if (dims.empty() || !d.has("axis") || d.percent(40)) return {};
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t block = d.between(1, 3);
  if (!d.maybe("block_size", block, 40)) return {dims[axis]};
  return with(dims, axis, (dims[axis] + block - 1) / block);
}

void zero_point(Draw& d, const Ints& dims) {
  const bool must_be_zero = is_float(d.dtype(2)) || d.dtype(2) == DType::Int32;
  if (!must_be_zero) return d.input(2, dims, kNearZero);
  const std::string zeros(byte_count(d.dtype(2), element_count(dims)), '\0');
  d.input(2, Tensor(d.dtype(2), dims, owned_bytes(zeros)));
}

void quantize(Draw& d) {
  const Ints dims = d.shape();
  const Ints shape = granularity(d, dims);
  if (d.percent(90)) d.set_dtype(1, d.dtype(0));
  const DType result = d.dtype(2, true);
  const double most = d.pick({4.0, 4.0, 200.0});
  d.input(0, dims, {-most, most});
  scales(d, 1, shape, {0.0625, 0.25, 0.5, 1, 2});
  const bool has_zero_point = d.wants(2, 75);
  if (has_zero_point) zero_point(d, shape);
  if (d.percent(has_zero_point ? 20 : 70)) d.set_type("output_dtype", result);
  if (is_float(result)) d.flag("saturate");
  if (d.percent(10)) d.set_type("precision", DType::Float32);
}

void dequantize(Draw& d) {
  const Ints dims = d.shape();
  const Ints shape = granularity(d, dims);
  d.dtype(0, true);
  d.input(0, dims, kCodes);
  d.input(1, shape, {0.0625, 2});
  if (d.wants(2, 75)) zero_point(d, shape);
  if (d.percent(25) || is_narrow(d.dtype(1))) d.set_type("output_dtype", d.output_dtype(0));
}

void dynamic_quantize(Draw& d) {
  const Fill fill = d.pick({Fill{}, kPositive, Fill{-4, -1}});
  d.input(0, d.full_shape(), fill);
}

void matmul_integer(Draw& d) {
  const auto [a, b] = matrix_shapes(d, 1);
  d.input(0, a, kCodes);
  d.input(1, b, kCodes);
  d.maybe_input(2, a.size() == 2 && d.percent(15) ? Ints{a[0]} : Ints{}, kCodes);
  d.maybe_input(3, b.size() == 2 && d.percent(40) ? Ints{b[1]} : Ints{}, kCodes);
}

void conv_integer(Draw& d) {
  const auto [x, weight] = convolution_shapes(d);
  d.input(0, x, kCodes);
  d.input(1, weight, kCodes);
  d.maybe_input(2, {}, kCodes);
  d.maybe_input(3, d.percent(20) ? Ints{weight[0]} : Ints{}, kCodes);
}

/// The eight inputs that QLinearMatMul and QLinearConv share. `channels` is the shape of the weights' scales.
void qlinear(Draw& d, const Ints& x, const Ints& weight, const Ints& channels) {
  const DType dtype = d.pick({DType::UInt8, DType::UInt8, DType::Int8});
  if (d.percent(90)) {
    for (const std::size_t slot : {0, 7}) d.set_dtype(slot, dtype);
    d.set_dtype(3, d.pick({dtype, DType::Int8}));
  }
  d.input(0, x, {-40, 40});
  scales(d, 1, {}, {0.125, 0.25});
  d.input(2, {}, {-20, 20});
  d.input(3, weight, {-10, 10});
  scales(d, 4, channels, {0.125, 0.25, 0.5});
  d.input(5, channels, d.percent(50) ? Fill{0, 0} : kNearZero);
  scales(d, 6, {}, {0.125, 0.5, 1});
  d.input(7, {}, {-20, 120});
}

void qlinear_matmul(Draw& d) {
  const auto [a, b] = matrix_shapes(d, 2);
  qlinear(d, a, b, b.size() == 2 && d.percent(30) ? Ints{b[1]} : Ints{});
}

void qlinear_conv(Draw& d) {
  const auto [x, weight] = convolution_shapes(d);
  qlinear(d, x, weight, d.percent(30) ? Ints{weight[0]} : Ints{});
  d.maybe_input(8, {weight[0]}, {-100, 100});
}

/// Returns how many values a code can have.
std::int64_t draw_codes(Draw& d) {
  if (d.percent(60)) {
    const std::int64_t bits = d.between(1, 8);
    d.set("bits", bits);
    return std::int64_t{1} << bits;
  }
  const std::int64_t radix = d.between(2, 12);
  d.set("radix", radix);
  d.set("group_size", d.between(1, 5));
  return radix;
}

void pack(Draw& d) {
  const Ints dims = d.shape(1, 3);
  d.axis(std::ssize(dims));
  if (d.percent(60)) d.set_type("output_type", d.output_dtype(0, true));
  d.input(0, dims, below(draw_codes(d)));
}

void unpack(Draw& d) {
  const Ints dims = d.shape(1, 3);
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t word = bit_width(d.dtype(0, true));
  // A radix that is a power of two leaves no pattern of bits invalid.
  const std::int64_t bits = d.between(1, 8);
  const std::int64_t group = d.percent(60) ? 0 : d.between(1, 3);
  if (group == 0) {
    d.set("bits", bits);
  } else {
    d.set("radix", std::int64_t{1} << bits);
    d.set("group_size", group);
  }
  const std::int64_t count = dims[axis] * std::max<std::int64_t>(group, 1);
  d.input(0, with(dims, axis, ((count * bits) + word - 1) / word), {0, 4294967295.0});
  d.ints(1, {}, {count});
}

void dequantize_packed(Draw& d) {
  struct Format {
    const char* name;
    std::int64_t elements;
    std::int64_t bytes;
  };
  const auto format = d.pick<Format>({{"gguf:q4_0", 32, 18},
                                      {"gguf:q4_1", 32, 20},
                                      {"gguf:q5_0", 32, 22},
                                      {"gguf:q5_1", 32, 24},
                                      {"gguf:q8_0", 32, 34},
                                      {"gguf:q2_k", 256, 84},
                                      {"gguf:q3_k", 256, 110},
                                      {"gguf:q4_k", 256, 144},
                                      {"gguf:q5_k", 256, 176},
                                      {"gguf:q6_k", 256, 210},
                                      {"gguf:iq2_xxs", 256, 66}});
  const std::int64_t rows = d.between(1, 2);
  d.set("format", std::string(format.name));
  d.set("shape", d.percent(50) ? Ints{rows, format.elements} : Ints{rows * format.elements});
  if (d.percent(50)) d.set_type("output_dtype", d.output_dtype(0));
  d.input(0, {rows * format.bytes}, {0, 63});  // Any two such bytes are a finite scale below 2.
}

}  // namespace

void add_quantization_ops(Recipes& registry) {
  registry.add("QuantizeLinear", quantize);
  registry.add("DequantizeLinear", dequantize);
  registry.add("DynamicQuantizeLinear", dynamic_quantize);
  registry.add("MatMulInteger", matmul_integer);
  registry.add("ConvInteger", conv_integer);
  registry.add("QLinearMatMul", qlinear_matmul);
  registry.add("QLinearConv", qlinear_conv);
  registry.add("Pack", pack);
  registry.add("Unpack", unpack);
  registry.add("DequantizePacked", dequantize_packed);
}

}  // namespace nnferry::cases::sweep

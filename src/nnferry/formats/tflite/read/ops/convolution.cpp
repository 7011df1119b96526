#include <algorithm>

#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/window.h"

namespace nnferry::tflite {
namespace {

Ints kernel_of(const Term& weight) {
  Ints kernel;
  for (std::int64_t axis = 2; axis < weight.rank(); ++axis) kernel.push_back(weight.known_size(axis));
  return kernel;
}

/// `order` gives the weight ONNX's axes.
void convolve(Op& op, const Ints& order) {
  op.ignore({"multiplier"});
  const std::size_t rank = order.size() - 2;
  const Term weight = op.weight(1, order);
  const bool is_symmetric = op.info(1).quantization.scales.size() == 1 && op.operation().type == "CONV_2D";
  Term x = op.rounded_for(1, op.input(), std::ssize(order) - 1, is_symmetric);
  Window window = window_over(x, kernel_of(weight), per_axis(op, "stride", rank, 0), per_axis(op, "dilation", rank, 1),
                              has_same_padding(op));
  if (!window.knows_pads() && (window.is_dilated() || !window.covers_strides())) {
    x = {op.builder(), pad_spatial(op.builder(), x.value(), window.pads_for(op.builder(), x.value()))};
    window.pads.resize(2 * rank);
  }
  Attributes attributes = window.attributes();
  const std::int64_t seen = weight.known_size(1);
  const std::int64_t channels =
      op.operation().type == "DEPTHWISE_CONV_2D" ? x.known_size(1) : x.size(1).known().value_or(seen);
  if (seen < 1 || channels % seen != 0) fail("its weight does not fit its input's channels");
  if (channels != seen) attributes.set("group", channels / seen);
  op.result(op.activated(call("Conv", {x, weight, op.bias(2, 0, 1)}, attributes)));
}

/// What comes off the start of a transposed convolution's whole result: the padding of a convolution of `wanted`.
Size cut_before(const Size& wanted, const Window& window, std::int64_t axis, bool is_same) {
  if (!is_same) return 0;
  const std::int64_t stride = window.strides[axis];
  const Size total = ((wanted - 1) / stride * stride) + window.span(axis) - wanted;
  return (total - smaller(total, 0)) / 2;
}

Term conv_transpose(const Term& x, const Term& weight, const Term& bias, Window window, Sizes wanted, bool is_same) {
  Builder& b = x.builder();
  Ints extra;
  for (const std::int64_t axis : iota(window.rank())) {
    // Only the difference from a whole number of strides counts, which may be known though the sizes are free.
    const std::int64_t stride = window.strides[axis];
    const Dim size = dims_of(x.value())[axis + 2];
    const std::optional<std::int64_t> beyond =
        (elements_of(wanted[axis].term(b).value()).value().at(0) - (size * stride)).value();
    if (!beyond || std::abs(*beyond) > Window::kLargest) break;
    const std::int64_t before =
        cut_before(*beyond + (stride * Window::kLargest), window, axis, is_same).known().value();
    const std::int64_t after = window.span(axis) - stride - before - *beyond;
    if (after <= -stride) break;
    window.pads[axis] = before;
    window.pads[axis + window.rank()] = std::max<std::int64_t>(after, 0);
    extra.push_back(std::max<std::int64_t>(-after, 0));
  }
  if (std::ssize(extra) == window.rank()) {
    Attributes attributes = window.attributes();
    if (std::ranges::max(extra) > 0) attributes.set("output_padding", extra);
    return call("ConvTranspose", {x, weight, bias}, attributes);
  }
  Term y = call("ConvTranspose", {x, weight}, window.unpadded_attributes());
  Sizes pads(window.rank() + 4, 0);
  for (const std::int64_t axis : iota(window.rank())) pads.emplace_back(window.strides[axis] + window.span(axis));
  y = call("Pad", {y, list_of(b, pads)});
  for (const std::int64_t axis : iota(window.rank())) {
    const Size before = cut_before(wanted[axis], window, axis, is_same);
    y = y.slice(axis + 2, before, before + wanted[axis]);
  }
  return bias ? y + bias.with_trailing_axes(window.rank()) : y;
}

/// The operands are the result's shape, the weight, the input and the bias.
void convert_transpose_conv(Op& op, const Ints& order) {
  const std::size_t rank = order.size() - 2;
  const Term weight = op.weight(1, order);
  const Term x = op.rounded_for(1, op.input(2), std::ssize(order) - 1, false);
  const Window window =
      window_over(x, kernel_of(weight), per_axis(op, "stride", rank, 0), per_axis(op, "dilation", rank, 1), false);
  const Sizes shape = op.sizes(0);
  if (shape.size() != order.size()) fail("its result's shape has {} sizes", shape.size());
  const Term bias = op.bias(3, 2, 1);
  op.result(op.activated(
      conv_transpose(x, weight, bias, window, {shape.begin() + 1, shape.end() - 1}, has_same_padding(op))));
}

/// MediaPipe's options are a C struct: the padding, which is 1 for SAME, and the strides across and down.
void convert_transpose_bias(Op& op) {
  const Ints& options = op.operation().raw_options;
  if (options.size() < 3) fail("its options are missing");
  const Term x = op.input();
  const Term weight = op.weight(1, {3, 0, 1, 2});
  const Window window = window_over(x, kernel_of(weight), {options[2], options[1]}, {}, false);
  const bool is_same = options[0] == 1;
  Sizes wanted;
  for (const std::int64_t axis : {0, 1})
    wanted.push_back((x.size(axis + 2) * window.strides[axis]) +
                     (is_same ? 0 : window.kernel[axis] - window.strides[axis]));
  op.result(conv_transpose(x, weight, op.bias(2, 0, 1), window, wanted, is_same));
}

}  // namespace

void add_convolution_ops(Converters& r) {
  r.add("CONV_2D", [](Op& op) { convolve(op, {0, 3, 1, 2}); }, Layout::First);
  r.add("DEPTHWISE_CONV_2D", [](Op& op) { convolve(op, {3, 0, 1, 2}); }, Layout::First);
  r.add("CONV_3D", [](Op& op) { convolve(op, {4, 3, 0, 1, 2}); }, Layout::First);
  r.add("TRANSPOSE_CONV", [](Op& op) { convert_transpose_conv(op, {3, 0, 1, 2}); }, Layout::First);
  r.add("CONV_3D_TRANSPOSE", [](Op& op) { convert_transpose_conv(op, {4, 3, 0, 1, 2}); }, Layout::First);
  r.add("Convolution2DTransposeBias", convert_transpose_bias, Layout::First);
}

}  // namespace nnferry::tflite

// Convolutions.

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/formats/mxnet/write/window.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kMostAxes = 3;

Ints kernel_of(Op& op, const Sym& weight) {
  if (weight.rank() < 3) fail("its weight has no kernel");
  if (weight.rank() - 2 > kMostAxes) fail("MXNet convolves at most {} axes", kMostAxes);
  if (std::optional<Ints> kernel = read_kernel(op, weight.shape)) return *std::move(kernel);
  throw UnknownSize("MXNet needs the size of its kernel before the model runs");
}

std::int64_t groups_of(Op& op, const Sym& weight) {
  const std::int64_t groups = op.integer("group", 1);
  if (groups < 1 || fixed(weight.size(0)) % groups != 0) fail("its {} groups do not fit its weight", groups);
  return groups;
}

Settings layer_settings(const Window& window, const Ints& pads, std::int64_t filters, std::int64_t groups,
                        bool has_bias) {
  return {{"kernel", window.kernel}, {"stride", window.strides}, {"dilate", window.dilations}, {"pad", pads},
          {"num_filter", filters},   {"num_group", groups},      {"no_bias", !has_bias}};
}

Sym convolution(const Window& window, std::int64_t groups, const Sym& x, const Sym& weight,
                const std::optional<Sym>& bias) {
  if (const Dim channels = weight.size(1) * groups; x.size(1).is_static() && x.size(1) != channels)
    fail("its input has {} channels, and its weight {}", x.size(1).to_string(), channels.to_string());
  if (bias && bias->shape != Shape{weight.size(0)}) fail("its bias does not fit its weight");
  const Ints even = shared_pads(window);
  Ints rest = window.pads;
  for (std::size_t i = 0; i < rest.size(); ++i) rest[i] -= even[i % even.size()];
  Syms inputs{pad(x, rest, 0), weight};
  if (bias) inputs.push_back(*bias);
  // oneDNN keeps the weight and the bias of the first run. It leaves float64 to MXNet's own kernel.
  const DType dtype = x.net->varies(weight) || (bias && x.net->varies(*bias)) ? DType::Float64 : x.dtype;
  for (Sym& input : inputs) input = cast(input, dtype);
  const Settings settings = layer_settings(window, even, fixed(weight.size(0)), groups, bias.has_value());
  return cast(x.net->apply("Convolution", inputs, settings, dtype, shape_after(window, x, weight.size(0))), x.dtype);
}

/// The full result of a transposed convolution, as a convolution of the input with zeros between its elements.
Sym spread_and_convolve(Window window, std::int64_t groups, Sym x, Sym weight) {
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t gap = window.strides[axis] - 1;
    if (gap > 0) {
      Shape shape = x.shape;
      shape[axis + 2] = shape[axis + 2] * (gap + 1);
      Ints pads(2 * (x.rank() + 1));
      pads[x.rank() + 1 + axis + 3] = gap;
      x = crop(reshape(pad(unsqueeze(x, axis + 3), pads, 0), shape), axis + 2, 0, gap);
    }
    weight = flip(weight, axis + 2);
    window.strides[axis] = 1;
    window.pads[axis] = window.pads[axis + window.rank()] = window.span(axis) - 1;
  }
  Shape shape = weight.shape;
  shape[0] = weight.size(1) * groups;
  shape[1] = fixed(weight.size(0)) / groups;
  weight = reshape(move_axis(reshape(weight, {groups, shape[1], weight.size(1), -1}), 2, 1), shape);
  return convolution(window, groups, x, weight, std::nullopt);
}

void convert_conv_transpose(Op& op) {
  const Sym x = op.input(0);
  const Sym weight = op.input(1);
  const Window window = read_explicit_window(op, kernel_of(op, weight));
  const std::int64_t rank = window.rank();
  const std::int64_t groups = groups_of(op, weight);
  const Trimming trimming = read_trimming(op, window, x.shape);
  if (!trimming.amounts) throw UnknownSize("its padding depends on a free size");
  Ints pads = *trimming.amounts;
  for (std::int64_t& amount : pads) amount = -amount;

  Sym y;
  // MXNet's plain kernel fails on volumes, and miscomputes a stride together with a dilation. oneDNN's rearranges
  // the weight where it lies, so that must be a variable which nothing else uses.
  if (rank == 3 || !weight.is_foldable() || std::ranges::max(window.dilations) > 1) {
    y = spread_and_convolve(window, groups, x, weight);
  } else {
    Shape shape{x.size(0), weight.size(1) * groups};
    for (std::int64_t axis = 0; axis < rank; ++axis)
      shape.push_back(((x.size(axis + 2) - 1) * window.strides[axis]) + window.span(axis));
    const Settings settings = layer_settings(window, Ints(rank), fixed(shape[1]), groups, false);
    Sym own = weight;
    own.identity = fmt::format("{} {}", fmt::ptr(&op.node()),
                               own.identity.empty() ? own.constant->bytes()->read_all() : own.identity);
    y = op.net().apply("Deconvolution", {x, own}, settings, x.dtype, shape);
  }
  y = pad(y, pads, 0);
  op.result(op.has(2) ? y + along(op.input(2), 1, y.rank()) : y);
}

}  // namespace

Sym convolve(Op& op, const Sym& x, const Sym& weight, const std::optional<Sym>& bias) {
  const Window window = window_over(op, kernel_of(op, weight), x);
  return convolution(window, groups_of(op, weight), x, weight, bias);
}

void add_convolution_ops(Converters& registry) {
  registry.add("Conv", [](Op& op) {
    const Syms operands{op.input(0), op.input(1)};
    op.result(convolve(op, operands[0], operands[1], op.optional_input(2)));
  });
  registry.add("ConvTranspose", convert_conv_transpose);
}

}  // namespace nnferry::mxnet::writing

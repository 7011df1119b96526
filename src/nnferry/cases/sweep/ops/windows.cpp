// Operators that slide a window: convolutions, pools, and their inverses.

#include <algorithm>

#include "nnferry/cases/sweep/ops/products.h"

namespace nnferry::cases::sweep {
namespace {

struct Window {
  Ints input;
  Ints kernel;
  Ints strides;
  Ints dilations;
  Ints pads;
  bool has_auto_pad = false;

  [[nodiscard]] std::int64_t reach(std::size_t axis) const { return ((kernel[axis] - 1) * dilations[axis]) + 1; }
  [[nodiscard]] std::int64_t padding(std::size_t axis) const { return pads[axis] + pads[axis + kernel.size()]; }
  /// With explicit pads, rounded down.
  [[nodiscard]] Ints output() const {
    Ints sizes;
    for (std::size_t axis = 0; axis < kernel.size(); ++axis)
      sizes.push_back(((input[axis] + padding(axis) - reach(axis)) / strides[axis]) + 1);
    return sizes;
  }
};

std::int64_t spatial_rank(Draw& d) { return d.pick({1, 1, 2, 2, 2, 2, 3}); }

Window draw_window(Draw& d, std::int64_t rank) {
  const std::int64_t most = rank > 2 ? 2 : 3;
  Window w{{}, d.list(rank, 1, rank == 1 ? 4 : 3), d.list(rank, 1, most), d.list(rank, 1, 2), Ints(2 * rank, 0)};
  if (!d.maybe("strides", w.strides)) w.strides.assign(rank, 1);
  if (!d.maybe("dilations", w.dilations, 35)) w.dilations.assign(rank, 1);
  if (d.has("auto_pad") && d.percent(30)) {
    const std::string mode = d.choice("auto_pad", {"SAME_UPPER", "SAME_LOWER", "VALID", "NOTSET"});
    w.has_auto_pad = mode != "NOTSET";
  }
  if (!w.has_auto_pad && d.percent(70)) {
    const bool is_even = d.percent(50);
    for (std::int64_t i = 0; i < 2 * rank; ++i)
      w.pads[i] = is_even && i >= rank ? w.pads[i - rank] : d.between(0, w.kernel[i % rank] - 1);
    d.set("pads", w.pads);
  }
  for (std::int64_t axis = 0; axis < rank; ++axis)
    w.input.push_back(std::max<std::int64_t>(w.reach(axis) - w.padding(axis), 1) + d.size(0, rank > 2 ? 2 : 4));
  return w;
}

std::int64_t draw_groups(Draw& d, std::string_view attribute) { return d.percent(55) ? 1 : d.number(attribute, 1, 3); }

void conv(Draw& d) {
  const auto [x, weight] = convolution_shapes(d);
  d.input(0, x);
  d.input(1, weight, kUnit);
  d.maybe_input(2, {weight[0]});
}

void conv_transpose(Draw& d) {
  const std::int64_t rank = spatial_rank(d);
  const Window w = draw_window(d, rank);
  const std::int64_t groups = draw_groups(d, "group");
  const Ints channels{groups * d.between(1, 2), d.between(1, 2)};
  Ints input;
  Ints extra;
  Ints full;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    input.push_back(d.size(1, 3));
    extra.push_back(d.between(0, w.strides[axis] - 1));
    full.push_back((w.strides[axis] * (input[axis] - 1)) + w.reach(axis));
    d.require(full[axis] > w.padding(axis));
  }
  d.maybe("kernel_shape", w.kernel);
  d.maybe("output_padding", extra, 40);
  if (std::ranges::count(w.pads, 0) == 2 * rank && d.percent(25)) {
    for (std::int64_t& size : full) size = std::max<std::int64_t>(size - d.between(0, 2), 1);
    d.set("output_shape", full);
  }
  d.input(0, joined({d.extent(2), channels[0]}, input));
  d.input(1, joined(channels, w.kernel), kUnit);
  d.maybe_input(2, {groups * channels[1]});
}

void deform_conv(Draw& d) {
  const Window w = draw_window(d, 2);
  const std::int64_t groups = std::max<std::int64_t>(draw_groups(d, "group"), 1);
  const std::int64_t offset_groups = std::max<std::int64_t>(draw_groups(d, "offset_group"), 1);
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t maps = groups * d.between(1, 2);
  const std::int64_t taps = offset_groups * element_count(w.kernel);
  // The reference evaluator takes a millisecond for each sample.
  d.require(batch * maps * taps * element_count(w.output()) <= 100);
  d.maybe("kernel_shape", w.kernel);
  d.input(0, joined({batch, groups * offset_groups}, w.input));
  d.input(1, joined({maps, offset_groups}, w.kernel), kUnit);
  d.input(2, joined({batch, 2 * taps}, w.output()), {-2, 2});
  d.maybe_input(3, {maps});
  d.maybe_input(4, joined({batch, taps}, w.output()), {0, 1});
}

void causal_conv(Draw& d) {
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t channels = d.between(1, 3);
  const std::int64_t kernel = d.between(1, 4);
  const std::int64_t dilation = std::max<std::int64_t>(d.number("dilation", 1, 3), 1);
  d.choice("activation", {"none", "silu", "swish"});
  d.input(0, {batch, channels, d.extent(5)});
  d.input(1, {channels, 1, kernel}, kUnit);
  d.maybe_input(2, {channels});
  d.maybe_input(3, {batch, channels, (kernel - 1) * dilation});
}

void draw_norm(Draw& d) {
  if (d.opset() < 2) {
    d.real("p", {1, 2, 3});
  } else {
    d.number("p", 1, 3);
  }
}

void pool(Draw& d) {
  const Window w = draw_window(d, spatial_rank(d));
  d.set("kernel_shape", w.kernel);
  if (!w.has_auto_pad || d.percent(20)) d.flag("ceil_mode");
  d.flag("count_include_pad");
  if (d.percent(30)) d.flag("storage_order");
  draw_norm(d);
  const Fill fill{-4, 4, d.percent(20)};
  d.input(0, joined({d.extent(2), d.size(1, 2)}, w.input), fill);
}

void global_pool(Draw& d) {
  draw_norm(d);
  const Ints front{d.extent(3), d.size()};
  d.input(0, joined(front, d.full_shape(1, 3)));
}

void max_unpool(Draw& d) {
  const Window w = draw_window(d, spatial_rank(d));
  const Ints front{d.size(1, 2), d.size(1, 2)};
  const Ints dims = joined(front, w.output());
  Ints full = front;
  for (std::size_t axis = 0; axis < w.kernel.size(); ++axis)
    full.push_back((w.strides[axis] * (dims[axis + 2] - 1)) + w.kernel[axis] - w.padding(axis));
  const bool fits = std::ranges::min(full) > 0 && element_count(full) >= element_count(dims);
  d.require(fits);
  if (!fits) return;
  d.set("kernel_shape", w.kernel);
  d.input(0, dims);
  // Each index lies in its own channel's plane, as those of MaxPool do.
  const std::int64_t plane = element_count(part(full, 2));
  Random random(d.next());
  Ints indices;
  for (std::int64_t channel = 0; channel < element_count(front); ++channel) {
    for (const std::int64_t place : random.distinct(plane, element_count(w.output())))
      indices.push_back((channel * plane) + place);
  }
  d.ints(1, dims, indices);
  if (d.wants(2, 40)) d.list_operand("output_shape", full);
}

void col2im(Draw& d) {
  const Window w = draw_window(d, d.pick({2, 2, 2, 3}));
  d.input(0, {d.size(1, 2), d.size(1, 2) * element_count(w.kernel), element_count(w.output())});
  d.list_operand("image_shape", w.input);
  d.list_operand("block_shape", w.kernel);
}

}  // namespace

std::pair<Ints, Ints> convolution_shapes(Draw& d) {
  const Window w = draw_window(d, spatial_rank(d));
  const std::int64_t groups = draw_groups(d, "group");
  const Ints channels{groups * d.between(1, 3), d.between(1, 3)};
  d.maybe("kernel_shape", w.kernel);
  return {joined({d.extent(2), groups * channels[1]}, w.input), joined(channels, w.kernel)};
}

void add_windows_ops(Recipes& registry) {
  registry.add("Conv", conv);
  registry.add("ConvTranspose", conv_transpose);
  registry.add("DeformConv", deform_conv);
  registry.add("CausalConvWithState", causal_conv);
  registry.add("AveragePool LpPool MaxPool", pool);
  registry.add("GlobalAveragePool GlobalLpPool GlobalMaxPool", global_pool);
  registry.add("MaxUnpool", max_unpool);
  registry.add("Col2Im", col2im);
}

}  // namespace nnferry::cases::sweep

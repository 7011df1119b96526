#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"
#include "nnferry/formats/mxnet/read/window.h"

namespace nnferry::mxnet::reading {
namespace {

/// What the convolutions have in common. The data and the weight are in ONNX's layout.
struct Layer {
  Window window;
  std::int64_t filters;
  std::int64_t groups;
  bool is_channels_last;
  Term x;

  explicit Layer(Op& op)
      : window(window_of(op)),
        filters(op.count("num_filter")),
        groups(op.count("num_group", 1)),
        is_channels_last(has_channels_last(op)),
        x(is_channels_last ? op.input().move_axis(-1, 1) : op.input()) {
    window.dilations = per_axis(op, "dilate", window.rank(), 1);
    if (x.rank() != window.rank() + 2) fail("its input has {} axes, but needs {}", x.rank(), window.rank() + 2);
    if (filters % groups != 0 || x.size(1).known().value_or(0) % groups != 0) {
      fail("its channels do not fall into {} groups", groups);
    }
  }

  /// The input's channels divided by `parts`, or -1 if they are not known.
  [[nodiscard]] std::int64_t channels(std::int64_t parts) const { return x.size(1).known().value_or(-parts) / parts; }

  Term weight(Op& op, std::size_t slot, std::int64_t first, std::int64_t second) const {
    Ints dims = window.kernel;
    dims.insert(is_channels_last ? dims.end() : dims.begin(), second);
    dims.insert(dims.begin(), first);
    const Term stored = op.weight(slot, dims, x.dtype());
    return is_channels_last ? stored.move_axis(-1, 1) : stored;
  }

  Term bias(Op& op, std::size_t slot, bool lacks_by_default) const {
    return op.flag("no_bias", lacks_by_default) ? Term() : op.weight(slot, {filters}, x.dtype());
  }

  [[nodiscard]] Attributes attributes() const {
    Attributes result = window.attributes();
    result.set("group", groups);
    return result;
  }

  void finish(Op& op, const Term& y) const {
    for (std::int64_t axis = 2; axis < y.rank(); ++axis) {
      if (y.size(axis).known().value_or(1) < 1) fail("its input is too small for its kernel");
    }
    op.result(is_channels_last ? y.move_axis(1, -1) : y);
  }
};

void convert_convolution(Op& op) {
  const Layer layer(op);
  const Term weight = layer.weight(op, 1, layer.filters, layer.channels(layer.groups));
  layer.finish(op, call("Conv", {layer.x, weight, layer.bias(op, 2, false)}, layer.attributes()));
}

void convert_deconvolution(Op& op) {
  Layer layer(op);
  Window& window = layer.window;
  Ints extra = per_axis(op, "adj", window.rank(), 0);
  // A target overrides `pad` and `adj`, unless it is all zeros.
  if (const Ints target = op.ints("target_shape"); target != Ints(target.size())) {
    per_axis(op, "target_shape", window.rank(), 1);
    for (const std::int64_t i : iota(window.rank())) {
      const Size whole = Size(layer.x.known_size(2 + i) - 1) * window.strides[i] + window.span(i);
      const std::int64_t excess = *whole.known() - target[i];
      if (excess < 0) fail("target_shape is larger than its input gives");
      window.pads[i] = (excess + 1) / 2;
      extra[i] = excess % 2;
    }
  }
  // ONNX's output padding stays below the stride, so it is first set against the padding at the end.
  for (const std::int64_t i : iota(window.rank())) {
    const std::int64_t offset = extra[i] < window.strides[i] ? 0 : std::min(extra[i], window.pads[i]);
    window.pads[i + window.rank()] = window.pads[i] - offset;
    extra[i] -= offset;
    if (extra[i] >= window.strides[i]) fail("adj is not below the stride");
  }
  Attributes attributes = layer.attributes();
  attributes.set("output_padding", extra);
  const Term weight = layer.weight(op, 1, layer.channels(1), layer.filters / layer.groups);
  layer.finish(op, call("ConvTranspose", {layer.x, weight, layer.bias(op, 2, true)}, attributes));
}

/// Where a kernel's elements lie before they are displaced: (elements, 2, height, width), with y before x.
Term undisplaced(const Layer& layer, const Term& offsets) {
  Builder& b = offsets.builder();
  const Window& window = layer.window;
  const Term elements = range_of(b, element_count(window.kernel));
  const Terms steps{elements / static_cast<double>(window.kernel[1]),
                    call("Mod", {elements, elements.scalar(static_cast<double>(window.kernel[1]))})};
  Terms coordinates;
  for (const std::int64_t i : {0, 1}) {
    const Term starts =
        range_of(b, offsets.size(2 + i)) * static_cast<double>(window.strides[i]) - static_cast<double>(window.pads[i]);
    const Term places =
        (steps[i] * static_cast<double>(window.dilations[i])).with_trailing_axes(3) + starts.with_trailing_axes(1 - i);
    coordinates.push_back(places.expand(joined({1, 1}, offsets.sizes(2))));
  }
  return concat(coordinates, 1).cast(offsets.dtype());
}

void convert_deformable(Op& op, bool is_modulated) {
  op.ignore({"im2col_step"});
  const Layer layer(op);
  if (layer.window.rank() != 2 || layer.is_channels_last) fail("it takes only the layout NCHW");
  const std::int64_t offset_groups = op.count("num_deformable_group", 1);
  Term offsets = op.input(1);
  Term mask = is_modulated ? op.input(2) : Term();
  if (!is_modulated) {
    // The first version repeats the last row and column up to the edge, and has zeros before the first.
    const Sizes plane = offsets.sizes(2);
    const Term grid = undisplaced(layer, offsets);
    const Term places = offsets.reshape(joined({0, offset_groups, -1, 2}, plane)) + grid;
    const Term limits = list_of(op.builder(), layer.x.sizes(2)).cast(offsets.dtype()).with_trailing_axes(2);
    const Term is_inside = (places >= 0) & (places < limits);
    mask = (is_inside.select(3, 0) & is_inside.select(3, 1)).cast(offsets.dtype()).reshape(joined({0, -1}, plane));
    offsets = (minimum(places, limits - 1) - grid).reshape(joined({0, -1}, plane));
  }
  const std::size_t slot = is_modulated ? 3 : 2;
  const Term weight = layer.weight(op, slot, layer.filters, layer.channels(layer.groups));
  Attributes attributes = layer.attributes();
  attributes.set("offset_group", offset_groups);
  layer.finish(op, call("DeformConv", {layer.x, weight, offsets, layer.bias(op, slot + 1, false), mask}, attributes));
}

/// The data has `channels` of them, or any number if that is negative.
void relate_layer(Relations& node, std::int64_t channels, Slot weight) {
  const std::size_t rank = node.ints("kernel").size() + 2;
  const std::size_t axis = has_channels_last(node) ? rank - 1 : 1;
  Ints dims(rank, -1);
  dims[axis] = channels < 0 ? -1 : channels;
  node.has_dims(0, dims);
  dims[axis] = node.count("num_filter");
  node.has_dims(kResult, dims);
  same_type(node);
  node.same_type(weight, kResult);
}

/// The inputs before the `weight` have one rank.
Relate relate_convolution(Slot weight) {
  return [weight](Relations& node) {
    const std::size_t axis = has_channels_last(node) ? node.ints("kernel").size() + 1 : 1;
    const Size channels = Size(node.stored_size(weight, axis)) * node.count("num_group", 1);
    relate_layer(node, *channels.known(), weight);
    for (Slot slot = 1; slot < weight; ++slot) node.rank_differs(0, slot, 0);
  };
}

}  // namespace

void add_convolution_ops(Converters& registry) {
  registry.add("Convolution", convert_convolution, relate_convolution(1), "rw");
  registry.add("Convolution_v1", convert_convolution, relate_convolution(1), "rw");
  registry.add(
      "_contrib_DeformableConvolution", [](Op& op) { convert_deformable(op, false); }, relate_convolution(2), "ddw");
  registry.add(
      "_contrib_ModulatedDeformableConvolution", [](Op& op) { convert_deformable(op, true); }, relate_convolution(3),
      "dddw");
  registry.add(
      "Deconvolution", convert_deconvolution, [](Relations& node) { relate_layer(node, node.stored_size(1, 0), 1); },
      "dw");
}

}  // namespace nnferry::mxnet::reading

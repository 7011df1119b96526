#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

Term image(Op& op, std::size_t slot = 0) {
  const Term x = op.input(slot);
  if (x.rank() != 4) fail("its input has {} axes, but needs 4", x.rank());
  return x;
}

Term resized(const Term& x, const Size& height, const Size& width, Attributes attributes) {
  return call("Resize", {x, {}, {}, list_of(x.builder(), {x.size(0), x.size(1), height, width})},
              std::move(attributes));
}

/// Not an interpolation, but a transposed convolution of each channel with a stored kernel.
Term upsample_by_kernel(Op& op, std::int64_t scale) {
  const Term x = image(op);
  const std::int64_t channels = op.count("num_filter");
  const std::int64_t size = (2 * scale) - (scale % 2);
  if (x.size(1).known().value_or(channels) != channels) fail("num_filter is not the number of its input's channels");
  return call("ConvTranspose", {x, op.weight(1, {channels, 1, size, size}, x.dtype())},
              {{"kernel_shape", Ints(2, size)},
               {"strides", Ints(2, scale)},
               {"pads", Ints(4, scale / 2)},
               {"group", channels}});
}

void convert_upsampling(Op& op) {
  op.ignore({"num_args", "num_filter"});
  const std::int64_t scale = op.count("scale");
  const bool sums = op.choice("multi_input_mode", {"concat", "sum"}) == "sum";
  if (op.choice("sample_type", {"nearest", "bilinear"}) == "bilinear") return op.result(upsample_by_kernel(op, scale));

  const Attributes repeats{
      {"mode", "nearest"}, {"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  const auto factor = static_cast<double>(scale);
  const Term scales = numbers_of(op.builder(), DType::Float32, {4}, {1, 1, factor, factor});
  Terms parts{call("Resize", {image(op), {}, scales}, repeats)};
  // The further inputs are brought to the size of the first.
  while (parts.size() < op.inputs().size()) {
    parts.push_back(resized(image(op, parts.size()), parts[0].size(2), parts[0].size(3), repeats));
  }
  if (!sums) return op.result(concat(parts, 1));
  for (std::size_t i = 1; i < parts.size(); ++i) parts[0] = parts[0] + parts[i];
  op.result(parts[0]);
}

/// MXNet multiplies in float32, and truncates.
Size scaled(Op& op, const Size& size, double scale) {
  if (!(scale > 0 && scale < 0x1p15)) fail("a scale is {}", scale);
  if (scale == static_cast<int>(scale)) return size * static_cast<int>(scale);
  const Term product = size.term(op.builder()).cast(DType::Float32) * scale;
  if (!size.known()) return Size(product.cast(DType::Int64));
  const float known = static_cast<float>(*size.known()) * static_cast<float>(scale);
  if (known > 0x1p62F) fail("its result is too large");
  return static_cast<std::int64_t>(known);
}

Size bilinear_size(Op& op, std::int64_t axis, std::string_view fixed_name, std::string_view scale_name) {
  const std::string_view mode =
      op.choice("mode", {"size", "like", "odd_scale", "to_even_down", "to_even_up", "to_odd_down", "to_odd_up"});
  op.ignore({fixed_name, scale_name});
  if (mode == "like") return image(op, 1).size(axis);
  const Size size = op.input().size(axis);
  // Whether there is a scale for the height decides for both axes.
  if (mode == "size") return op.text("scale_height") ? scaled(op, size, op.real(scale_name)) : op.count(fixed_name, 1);
  const Size is_odd = size - size / 2 * 2;
  if (mode == "odd_scale") return scaled(op, size - is_odd, op.real(scale_name)) + is_odd;
  const Size change = mode.starts_with("to_even") ? is_odd : Size(1) - is_odd;
  return mode.ends_with("up") ? size + change : size - change;
}

void convert_bilinear_resize(Op& op) {
  const Term x = image(op);
  const Size height = bilinear_size(op, 2, "height", "scale_height");
  const Size width = bilinear_size(op, 3, "width", "scale_width");
  const char* coordinates = op.flag("align_corners", true) ? "align_corners" : "pytorch_half_pixel";
  op.result(resized(x, height, width, {{"mode", "linear"}, {"coordinate_transformation_mode", coordinates}}));
}

void convert_crop(Op& op) {
  op.ignore({"num_args"});
  Term x = image(op);
  const Ints offsets = op.ints("offset", {0, 0});
  const Ints fixed = op.ints("h_w", {0, 0});
  if (offsets.size() != 2 || fixed.size() != 2) fail("offset and h_w need two numbers each");
  for (const std::int64_t i : {0, 1}) {
    const Size size = op.inputs().size() > 1 ? image(op, 1).size(2 + i) : fixed[i];
    const Size begin = op.flag("center_crop") ? (x.size(2 + i) - size) / 2 : offsets[i];
    const Size end = begin + size;
    if (size.known().value_or(1) < 1 || begin.known().value_or(0) < 0 ||
        (x.size(2 + i) - end).known().value_or(0) < 0) {
      fail("the crop does not lie within its input");
    }
    x = x.slice(2 + i, begin, end);
  }
  if (op.inputs().size() > 2) fail("it has {} inputs, but takes at most 2", op.inputs().size());
  op.result(x);
}

/// The grid is (batch, 2, height, width).
void convert_bilinear_sampler(Op& op) {
  op.result(call("GridSample", {image(op), image(op, 1).move_axis(1, -1)}, {{"align_corners", 1}}));
}

/// From (batch, 6) matrices, the places that they take the target's pixels to, as (batch, height, width, 2).
Term affine_grid(Op& op, const Term& matrices) {
  op.choice("transform_type", {"affine"});
  const Ints size = op.ints("target_shape");
  if (size.size() != 2 || std::min(size[0], size[1]) < 2) fail("target_shape needs a height and a width of at least 2");
  const auto from_corner_to_corner = [&](std::int64_t i) {
    const Term steps = range_of(op.builder(), size[i]).cast(matrices.dtype());
    return (steps / (static_cast<double>(size[i] - 1) / 2) - 1).with_trailing_axes(2 - i);
  };
  const Term rows = matrices.reshape({0, 1, 1, 2, 3});
  return rows.select(4, 0) * from_corner_to_corner(1) + rows.select(4, 1) * from_corner_to_corner(0) +
         rows.select(4, 2);
}

void convert_spatial_transformer(Op& op) {
  op.choice("sampler_type", {"bilinear"});
  op.result(call("GridSample", {image(op), affine_grid(op, op.input(1))}, {{"align_corners", 1}}));
}

void relate_images(Relations& node) {
  all_same_rank(node);
  node.has_dims(kResult, Ints(4, -1));
}

}  // namespace

void add_resize_ops(Converters& registry) {
  registry.add("UpSampling", convert_upsampling, relate_images);
  registry.add("_contrib_BilinearResize2D", convert_bilinear_resize, relate_images);
  registry.add("Crop", convert_crop, relate_images);
  registry.add("BilinearSampler", convert_bilinear_sampler, relate_images);
  registry.add(
      "GridGenerator", [](Op& op) { op.result(affine_grid(op, op.input()).move_axis(-1, 1)); },
      [](Relations& node) { node.has_dims(0, {-1, 6}); });
  registry.add("SpatialTransformer", convert_spatial_transformer, [](Relations& node) {
    has_rank(4)(node);
    node.has_dims(1, {-1, 6});
  });
}

}  // namespace nnferry::mxnet::reading

// Operators that sample images, and those that work on boxes.

#include <algorithm>

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

/// Returns whether the node crops.
bool draw_resize_attributes(Draw& d, const std::string& mode) {
  const std::string transform =
      d.choice("coordinate_transformation_mode",
               {"half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_crop_and_resize",
                d.opset() >= 19  ? "half_pixel_symmetric"
                : d.opset() < 13 ? "tf_half_pixel_for_nn"
                                 : "half_pixel"});
  if (mode == "nearest") d.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
  const bool is_smoothed = mode != "nearest" && d.flag("antialias");
  if (mode == "cubic") d.real("cubic_coeff_a", {-0.75, -0.5, -1});
  if (mode == "cubic" || is_smoothed) d.flag("exclude_outside");
  if (transform == "tf_crop_and_resize") d.real("extrapolation_value", {0, 10});
  return transform == "tf_crop_and_resize";
}

/// A rank and the axes that change, mostly such as ONNX Runtime has a kernel for.
std::pair<std::int64_t, Ints> draw_resized_axes(Draw& d, const std::string& mode) {
  if (d.percent(mode == "nearest" ? 50 : 10)) {
    const std::int64_t rank = d.between(1, 5);
    return {rank, d.distinct(rank, d.between(1, 3))};
  }
  switch (d.between(0, mode == "cubic" ? 6 : 9)) {
    case 4: return {4, {1, 2}};
    case 5: return {4, {3}};
    case 6: return {2, {0, 1}};
    case 7: return {3, {2}};
    case 8: return {3, {0, 1, 2}};
    case 9: return {5, {2, 3, 4}};
    default: return {4, {2, 3}};
  }
}

void resize(Draw& d) {
  const bool is_old = d.opset() < 11;
  const std::string mode = d.choice("mode", {"nearest", "linear", is_old ? "linear" : "cubic"});
  const DType dtype = d.dtype(0);
  d.require(mode == "nearest" || is_integer(dtype) || is_trainable(dtype));
  const bool crops = draw_resize_attributes(d, mode);
  const auto [rank, changed] = draw_resized_axes(d, mode);
  const std::int64_t most = changed.size() > 2 ? 3 : changed.size() > 1 ? 7 : 12;
  const bool has_axes = d.maybe("axes", d.either_end(changed, rank), 50);
  const bool by_sizes = !is_old && d.percent(50);
  Ints dims;
  for (std::int64_t axis = 0; axis < rank; ++axis)
    dims.push_back(std::ranges::count(changed, axis) > 0 ? d.size(1, most) : d.size(1, 2));
  Floats roi;
  Floats roi_ends;
  Floats scales;
  Ints sizes;
  for (const std::int64_t axis : has_axes ? changed : iota(rank)) {
    const bool changes = std::ranges::count(changed, axis) > 0;
    roi.push_back(changes ? d.uniform(-0.25, 0.5) : 0);
    roi_ends.push_back(changes ? d.uniform(0.375, 1.25) : 1);
    const double scale =
        d.pick({0.3, 0.5, 0.6, 2.0 / 3, 0.7, 0.75, 1.0, 1.1, 1.25, 4.0 / 3, 1.5, 1.7, 2.0, 2.0, 2.5, 3.0});
    const bool is_allowed = scale * static_cast<double>(dims[axis]) > 1.01 && (scale >= 1 || !d.is("Upsample"));
    scales.push_back(!changes ? 1 : is_allowed ? scale : 2);
    sizes.push_back(changes ? d.between(1, most + 4) : dims[axis]);
  }
  d.input(0, dims, is_float(dtype) ? Fill{} : Fill{-100, 100});
  if (is_old) {
    d.set("scales", scales);
    return d.reals(1, {rank}, scales);
  }
  for (const double end : roi_ends) roi.push_back(end);
  if (d.percent(90)) d.set_dtype(1, is_trainable(dtype) && crops ? dtype : DType::Float32);
  if (crops) {
    d.reals(1, {std::ssize(roi)}, roi);
  } else if (d.wants(1, 15)) {
    d.reals(1, {0}, {});
  }
  if (!by_sizes) return d.reals(2, {std::ssize(scales)}, scales);
  if (d.wants(2, 15)) d.reals(2, {0}, {});
  d.list_operand("sizes", sizes);
  if (has_axes) d.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
}

void upsample(Draw& d) {
  if (!d.has("height_scale")) return resize(d);
  d.choice("mode", {"nearest", "bilinear"});
  d.coefficients({1, 1.5, 2, 3});
  d.input(0, d.full_shape(4, 4));
}

void grid_sample(Draw& d) {
  const bool is_old = d.opset() < 20;
  const std::string mode = d.choice("mode", {"nearest", is_old ? "bilinear" : "linear", is_old ? "bicubic" : "cubic"});
  const std::int64_t rank = is_old || mode == "cubic" ? 2 : d.pick({1, 2, 2, 2, 2, 3, 3});
  const std::int64_t batch = d.size(1, 2);
  d.choice("padding_mode", {"zeros", "border", "reflection"});
  d.flag("align_corners");
  d.require(mode == "nearest" || is_trainable(d.dtype(0)));
  d.set_dtype(1, d.dtype(0));
  const Ints front{batch, d.size(1, 2)};
  d.input(0, joined(front, d.full_shape(rank, rank)));
  Ints grid{batch};
  for (std::int64_t axis = 0; axis < rank; ++axis) grid.push_back(d.size(1, 2));
  const double reach = d.pick({1.0, 1.5, 4.0});
  d.input(1, joined(grid, {rank}), {-reach, reach});
}

void affine_grid(Draw& d) {
  const std::int64_t rank = d.between(2, 3);
  const Ints size = d.full_shape(rank + 2, rank + 2);
  d.flag("align_corners");
  d.input(0, {size[0], rank, rank + 1}, {-2, 2});
  d.list_operand("size", size);
}

/// Rows of two corners each, about `extent` apart at most. With `batch`, each row starts with an index below that.
Floats draw_boxes(Draw& d, std::int64_t count, double extent, std::int64_t batch = 0) {
  Random random(d.next());
  const bool is_whole = random.percent(30);
  const auto coordinate = [&](double low, double high) {
    const double value = random.uniform(low, high);
    return is_whole ? static_cast<double>(static_cast<std::int64_t>(value)) : value;
  };
  Floats values;
  for (std::int64_t row = 0; row < count; ++row) {
    if (batch > 0) values.push_back(static_cast<double>(random.between(0, batch - 1)));
    const Floats box{coordinate(-1, extent / 2), coordinate(-1, extent / 2), coordinate(0, extent),
                     coordinate(0, extent)};
    for (const double value : {box[0], box[1], box[0] + box[2], box[1] + box[3]}) values.push_back(value);
  }
  return values;
}

void roi_align(Draw& d) {
  const Ints dims{d.size(1, 2), d.size(1, 2), d.size(2, 6), d.size(2, 6)};
  const std::int64_t count = d.extent(2);
  d.choice("mode", {"avg", "avg", "max"});
  d.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"});
  d.number("output_height", 1, 3);
  d.number("output_width", 1, 3);
  d.number("sampling_ratio", 0, 2);
  d.real("spatial_scale", {0.5, 1, 1.25});
  d.input(0, dims);
  d.reals(1, {count, 4}, draw_boxes(d, count, 5));
  d.input(2, {count}, below(dims[0]));
}

void max_roi_pool(Draw& d) {
  const Ints dims{d.size(1, 2), d.size(1, 2), d.size(2, 6), d.size(2, 6)};
  const std::int64_t count = d.size(1, 3);
  d.set("pooled_shape", d.list(2, 1, 3));
  d.real("spatial_scale", {0.5, 1, 1.25});
  d.input(0, dims);
  d.reals(1, {count, 5}, draw_boxes(d, count, 5, dims[0]));
}

void non_max_suppression(Draw& d) {
  const std::int64_t batch = d.size(1, 2);
  const std::int64_t count = d.extent(8);
  const Ints one = d.percent(70) ? Ints{1} : Ints{};
  const bool is_centred = d.flag("center_point_box");
  // A box is its centre and sizes, or any two opposite corners.
  d.input(0, {batch, count, 4}, is_centred ? Fill{1, 3} : Fill{0, 4});
  d.input(1, {batch, d.size(1, 3), count}, {0, 1});
  if (d.wants(2, 90)) d.input(2, one, {0, 6});
  if (d.wants(3, 80)) d.input(3, one, {0.03125, 0.75});
  if (d.wants(4, 60)) d.input(4, one, {0, 0.5});
}

/// A Netpbm image, whose pixels follow its header as they are.
void image_decoder(Draw& d) {
  const Ints sizes{d.size(), d.size()};
  const std::string header = fmt::format("P6\n{} {}\n255\n", sizes[0], sizes[1]);
  d.choice("pixel_format", {"RGB", "BGR", "Grayscale"});
  const Ints bytes = joined({header.begin(), header.end()}, Random(d.next()).list(3 * element_count(sizes), 0, 255));
  d.ints(0, {std::ssize(bytes)}, bytes);
}

}  // namespace

void add_sampling_ops(Recipes& registry) {
  registry.add("Resize", resize);
  registry.add("Upsample", upsample);
  registry.add("GridSample", grid_sample);
  registry.add("AffineGrid", affine_grid);
  registry.add("RoiAlign", roi_align);
  registry.add("MaxRoiPool", max_roi_pool);
  registry.add("NonMaxSuppression", non_max_suppression);
  registry.add("ImageDecoder", image_decoder);
}

}  // namespace nnferry::cases::sweep

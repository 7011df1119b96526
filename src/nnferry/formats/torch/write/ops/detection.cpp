#include <algorithm>

#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

Expr pooled_size(const Ints& size) {
  if (size.size() != 2 || std::ranges::min(size) < 1) fail("its output needs a positive height and width");
  return py::ints(size);
}

Expr spatial_scale(Op& op) {
  const double scale = op.real("spatial_scale", 1);
  return kw_unless(scale == 1, "spatial_scale", py::float32(scale));
}

void convert_roi_align(Op& op) {
  const Expr size = pooled_size({op.integer("output_height", 1), op.integer("output_width", 1)});
  const std::int64_t samples = op.integer("sampling_ratio", 0);
  if (samples < 0) fail("sampling_ratio is {}", samples);
  const bool aligned = op.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const std::string mode = op.choice("mode", {"avg", "max"});
  op.result(
      helper("roi_align", {op.input(0), op.input(1), op.input(2), size, spatial_scale(op),
                           kw_unless(samples == 0, "sampling_ratio", samples), kw_unless(aligned, "aligned", false),
                           kw_unless(mode == "avg", "mode", py::str(mode))}));
}

void convert_max_roi_pool(Op& op) {
  op.result(
      helper("max_roi_pool", {op.input(0), op.input(1), pooled_size(op.ints("pooled_shape")), spatial_scale(op)}));
}

void convert_non_max_suppression(Op& op) {
  const auto option = [&](std::string_view name, std::size_t slot) {
    const bool is_given = op.has(slot) && op.type(slot).static_dims() != Ints{0};
    return kw_unless(!is_given, name, is_given ? op.scalar(slot) : Expr());
  };
  op.result(helper("non_max_suppression",
                   {op.input(0), op.input(1), option("limit", 2), option("iou_threshold", 3),
                    option("score_threshold", 4), kw_unless(!op.flag("center_point_box"), "centered", true)}));
}

}  // namespace

void add_detection_ops(Converters& registry) {
  registry.add("RoiAlign", convert_roi_align);
  registry.add("MaxRoiPool", convert_max_roi_pool);
  registry.add("NonMaxSuppression", convert_non_max_suppression);
}

}  // namespace nnferry::pytorch

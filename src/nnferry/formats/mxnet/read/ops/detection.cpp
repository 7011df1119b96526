#include <algorithm>

#include "nnferry/build/boxes.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

bool is_centered(Op& op, std::string_view setting) { return op.choice(setting, {"corner", "center"}) == "center"; }

Corners corners_of(const Term& boxes, bool is_centered) {
  return is_centered ? Corners::of_centered(boxes) : Corners::of(boxes);
}

/// MXNet leaves a box as it is whose first number is negative, taking it for an unused row.
Term in_other_format(const Term& rows, std::int64_t start, bool is_centered) {
  const Term boxes = rows.slice(2, start, start + 4);
  const Corners corners = corners_of(boxes, is_centered);
  const Term changed = is_centered ? corners.joined() : concat({corners.center(), corners.extent()}, -1);
  Terms parts{where(boxes.slice(2, 0, 1) < 0, boxes, changed)};
  if (start > 0) parts.insert(parts.begin(), rows.slice(2, 0, start));
  if (rows.size(2).known() != start + 4) parts.push_back(rows.slice(2, start + 4, kEnd));
  return concat(parts, 2);
}

/// The surviving rows come first, by falling score, and all others are -1.
void convert_box_nms(Op& op) {
  const Term x = op.input();
  const double threshold = op.real("overlap_thresh", 0.5);
  const double least_score = op.real("valid_thresh", 0);
  const std::int64_t limit = op.integer("topk", -1);
  const std::int64_t start = op.integer("coord_start", 2);
  const std::int64_t score_index = op.integer("score_index", 1);
  const std::int64_t id_index = op.integer("id_index", -1);
  const std::int64_t background = op.integer("background_id", -1);
  const bool is_by_class = !op.flag("force_suppress") && id_index >= 0;
  const bool comes_centered = is_centered(op, "in_format");
  const bool changes_format = comes_centered != is_centered(op, "out_format");
  if (threshold < 0) fail("overlap_thresh is negative");
  if (x.rank() < 2 || std::min(start, score_index) < 0 ||
      std::max({start + 3, score_index, id_index}) >= x.size(-1).known().value_or(kEnd)) {
    fail("its input has no such columns");
  }
  if (limit == 0) return op.result(x, "output0");

  const Term all = x.rank() == 3 ? x : x.reshape({-1, x.size(-2), x.size(-1)});
  Term is_valid = all.select(2, score_index) > least_score;
  if (id_index >= 0) is_valid = is_valid & ~equal(all.select(2, id_index), x.scalar(static_cast<double>(background)));
  const Term order = best_first(all.select(2, score_index), is_valid, limit);
  const Term rows = pick_rows(all, order);
  const Term survives = survivors(corners_of(rows.slice(2, start, start + 4), comes_centered),
                                  is_by_class ? rows.select(2, id_index).cast(DType::Int64) : Term(),
                                  pick_rows(is_valid, order), threshold);
  Term y = pick_rows(where(survives.unsqueeze({2}), rows, x.scalar(-1)), set_first(survives));
  if (changes_format) y = in_other_format(y, start, comes_centered);
  if (limit > 0) y = call("Pad", {y, list_of(op.builder(), {0, 0, 0, 0, all.size(1) - y.size(1), 0}), x.scalar(-1)});
  op.result(y.reshape(x.sizes()), "output0");
}

void convert_box_decode(Op& op) {
  const Term deltas = op.input(0) * op.input(0).vector({op.real("std0", 1), op.real("std1", 1), op.real("std2", 1),
                                                        op.real("std3", 1)});
  const Corners anchors = Corners::of(op.input(1));
  const bool are_centered = op.choice("format", {"center", "corner"}) == "center";
  const Term center = are_centered ? anchors.low : anchors.center();
  const Term extent = are_centered ? anchors.high : anchors.extent();
  Term growth = deltas.slice(-1, 2, 4);
  if (const double most = op.real("clip", -1); most > 0) growth = minimum(growth, growth.scalar(most));
  op.result(Corners::decoded(center, extent, deltas.slice(-1, 0, 2), growth).joined());
}

/// Each box of the first input against each of the second.
void convert_box_iou(Op& op) {
  const bool are_centered = is_centered(op, "format");
  Ints axes = iota(op.input(1).rank() - 1);
  for (std::int64_t& axis : axes) axis += op.input(0).rank() - 1;
  op.result(overlap(corners_of(op.input(0).unsqueeze(axes), are_centered), corners_of(op.input(1), are_centered)));
}

Ints pooled_size(Op& op) {
  Ints size = op.ints("pooled_size");
  if (size.size() != 2 || std::ranges::min(size) < 1) fail("pooled_size needs a positive height and width");
  return size;
}

/// A region's first number says which image it lies in. A negative one marks padding, which gives zeros.
Term without_padding(const Term& pooled, const Term& images) {
  return where((images > -1).with_trailing_axes(3), pooled, pooled.scalar(0));
}

void convert_roi_pooling(Op& op) {
  const Term images = op.input(1).select(1, 0);
  const Term regions = concat({images.apply("Relu").unsqueeze({1}), op.input(1).slice(1, 1, 5)}, 1);
  const Attributes attributes{{"pooled_shape", pooled_size(op)}, {"spatial_scale", op.real("spatial_scale")}};
  op.result(without_padding(call("MaxRoiPool", {op.input(0), regions}, attributes), images));
}

void convert_roi_align(Op& op) {
  const Ints size = pooled_size(op);
  const Term images = op.input(1).select(1, 0);
  Term y = call("RoiAlign", {op.input(0), op.input(1).slice(1, 1, 5), images.apply("Relu").cast(DType::Int64)},
                {{"output_height", size[0]},
                 {"output_width", size[1]},
                 {"spatial_scale", op.real("spatial_scale")},
                 {"sampling_ratio", std::max<std::int64_t>(op.integer("sample_ratio", -1), 0)},
                 {"coordinate_transformation_mode", op.flag("aligned") ? "half_pixel" : "output_half_pixel"}});
  if (op.flag("position_sensitive")) {
    // Each bin has a channel of its own: the diagonal of channels by bins.
    const std::int64_t bins = element_count(size);
    const Term square = y.reshape({0, y.size(1) / bins, Size(bins) * bins});
    y = call("Gather", {square, range_of(op.builder(), bins) * static_cast<double>(bins + 1)}, {{"axis", 2}})
            .reshape({0, 0, size[0], size[1]});
  }
  op.result(without_padding(y, images));
}

void relate_box_decode(Relations& node) {
  same_shape(node);
  node.has_dims(0, {-1, -1, 4});
  node.has_dims(1, {1, -1, 4});
}

}  // namespace

void add_detection_ops(Converters& registry) {
  registry.add("_contrib_box_nms _contrib_box_non_maximum_suppression", convert_box_nms, same_shape);
  registry.add("_contrib_box_decode", convert_box_decode, relate_box_decode);
  registry.add("_contrib_box_iou", convert_box_iou, same_type);
  registry.add("ROIPooling", convert_roi_pooling, relate_regions);
  registry.add("_contrib_ROIAlign", convert_roi_align, relate_regions);
}

}  // namespace nnferry::mxnet::reading

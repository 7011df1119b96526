// The two-stage detectors' operators: proposing regions, sorting them into levels, and pooling them.

#include <algorithm>
#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/detection.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// The image of each region.
Value* images_of(Op& op, Builder& b, Value*& x, Value* boxes) {
  Value* counts = rows_of_images(op, "boxes_num", "boxes");
  if (counts != nullptr && fixed_size(x, 0) != 1) return image_of_rows(b, counts, b.size(boxes, 0));
  require_one_image(x, boxes);
  x = b.reshape_exactly(x, b.int_list({b.integer(1), b.shape(x, 1)}));
  return b.full(b.shape(boxes, 0, 1), b.integer(0));
}

Results convert_roi_align(Op& op, Builder& b) {
  Value* x = input_of_rank(op, "x", 4);
  Value* boxes = input_of_rank(op, "boxes", 2);
  Value* images = images_of(op, b, x, boxes);
  return b.op(
      "RoiAlign", {x, boxes, images},
      {{"output_height", positive_integer(op, "pooled_height", 1)},
       {"output_width", positive_integer(op, "pooled_width", 1)},
       {"spatial_scale", op.real("spatial_scale", 1)},
       {"sampling_ratio", std::max<std::int64_t>(op.integer("sampling_ratio", -1), 0)},
       {"coordinate_transformation_mode", std::string(op.flag("aligned") ? "half_pixel" : "output_half_pixel")}});
}

Results convert_roi_pool(Op& op, Builder& b) {
  Value* x = input_of_rank(op, "x", 4);
  Value* boxes = input_of_rank(op, "boxes", 2);
  Value* images = b.unsqueeze(b.cast(images_of(op, b, x, boxes), dtype_of(boxes)), {1});
  const Ints size{positive_integer(op, "pooled_height", 1), positive_integer(op, "pooled_width", 1)};
  return b.op("MaxRoiPool", {x, b.concat({images, boxes}, 1)},
              {{"pooled_shape", size}, {"spatial_scale", op.real("spatial_scale", 1)}});
}

/// The first version's `info` also holds the image's scale, in which it measures the boxes.
Value* is_large_enough(Op& op, Builder& b, Value* boxes, Value* info, double extra) {
  Value* sides = sides_of(b, boxes, extra);
  Value* measured = sides;
  if (op.is_legacy() && op.type() == "generate_proposals")
    measured = b.add(b.div(sides_of(b, boxes, 0), b.gather(info, b.integer(2))), 1.0);
  Value* fits = b.op("GreaterOrEqual", {measured, b.scalar_like(boxes, std::max(op.real("min_size", 0), 1.0))});
  if (extra == 0) return both_hold(b, fits);
  Value* centres = b.add(pair_at(b, boxes, 0), b.mul(sides, 0.5));
  return both_hold(b, b.op("And", {fits, b.op("LessOrEqual", {centres, b.gather(info, b.ints({1, 0}))})}));
}

/// One image's regions, their scores and their count. If none is left, there is one of zeros.
Values propose(Op& op, Builder& b, Value* scores, Value* deltas, Value* info) {
  const double extra = op.flag("pixel_offset", true) ? 1 : 0;
  const auto limit = [&](std::string_view name) { return op.integer(name) > 0 ? op.integer(name) : -1; };
  const Values best = best_of(b, scores, limit("pre_nms_top_n"));
  const auto chosen = [&](Value* table) { return b.gather(b.reshape(table, Ints{-1, 4}), best[1]); };
  deltas = b.mul(chosen(deltas), chosen(op.input("variances")));
  Value* log_scales = b.op("Min", {pair_at(b, deltas, 2), b.scalar_like(deltas, std::log(1000.0 / 16))});
  Value* boxes = decode_boxes(b, chosen(op.input("anchors")), pair_at(b, deltas, 0), log_scales, extra);
  boxes = b.op("Relu", {b.op("Min", {boxes, b.sub(b.gather(info, b.ints({1, 0, 1, 0})), extra)})});
  Value* is_candidate = is_large_enough(op, b, boxes, info, extra);
  const Suppression rule{op.real("nms_thresh"), op.real("eta", 1), extra, limit("post_nms_top_n")};
  Value* kept = rule.threshold > 0 ? suppress(b, b.unsqueeze(boxes, {0}), b.unsqueeze(is_candidate, {0}), rule)
                                   : positions_of(b, is_candidate);
  Value* count = b.op("Max", {b.shape(kept), b.integer(1)});
  const auto rows = [&](Value* table) {
    return b.slice(b.op("Pad", {b.gather(table, kept), b.ints({0, 0, 1, 0})}), 0, b.integer(0), count);
  };
  return {rows(boxes), rows(b.unsqueeze(best[0], {1})), b.cast(count, DType::Int32)};
}

Results convert_generate_proposals(Op& op, Builder& b) {
  const auto by_cell = [&](std::string_view name) {
    return b.flatten(b.move_axis(input_of_rank(op, name, 4), 1, 3), 1);
  };
  Value* scores = by_cell("scores");
  Value* deltas = by_cell("bbox_deltas");
  Value* infos = input_of_rank(op, "im_shape", 2);
  const DType dtype = dtype_of(scores);
  const Values empty{no_rows(b, dtype, {4}), no_rows(b, dtype, {1}), no_rows(b, DType::Int32)};
  const Values results = collect(b, b.size(scores, 0), empty, [&](Value* image) {
    return propose(op, b, b.gather(scores, image), b.gather(deltas, image), b.gather(infos, image));
  });
  for (const char* name : {"rpn_rois", "rpn_roi_probs"}) op.set_lod(name, {Sequences::of_lengths({b, results[2]})});
  return results;
}

/// How many of the rows that belong to `images` each of `count` images has.
Value* rows_per_image(Builder& b, Value* images, Value* count) {
  Value* is_own = b.op("Equal", {b.unsqueeze(b.range(count), {1}), images});
  return b.cast(count_truths(b, is_own, {1}), DType::Int32);
}

Results convert_distribute_fpn_proposals(Op& op, Builder& b) {
  constexpr double kNudge = 1e-6;
  Value* boxes = input_of_rank(op, "fpn_rois", 2);
  Value* counts = rows_of_images(op, "rois_num", "fpn_rois");
  const std::int64_t lowest = positive_integer(op, "min_level");
  const std::int64_t levels = positive_integer(op, "max_level") - lowest + 1;
  if (levels != static_cast<std::int64_t>(op.count("multi_fpn_rois"))) fail("its results do not fit its levels");
  Value* scale = b.op("Sqrt", {area_of(b, boxes, op.flag("pixel_offset", true) ? 1 : 0)});
  scale = b.add(b.div(scale, static_cast<double>(positive_integer(op, "refer_scale"))), kNudge);
  // A level starts at a power of two, so comparing needs no logarithm.
  Floats starts;
  const std::int64_t reference = positive_integer(op, "refer_level");
  for (std::int64_t i = 1; i < levels; ++i) starts.push_back(std::exp2(lowest + i - reference));
  Value* level =
      count_truths(b, b.op("GreaterOrEqual", {b.unsqueeze(scale, {1}), numbers_like(b, boxes, starts)}), {1});
  Value* images = counts != nullptr ? image_of_rows(b, counts, b.size(boxes, 0)) : nullptr;
  Values members;
  Values level_boxes;
  Values level_counts;
  for (std::int64_t i = 0; i < levels; ++i) {
    members.push_back(positions_of(b, b.op("Equal", {level, b.integer(i)})));
    level_boxes.push_back(b.gather(boxes, members.back()));
    if (images == nullptr) continue;
    level_counts.push_back(rows_per_image(b, b.gather(images, members.back()), b.size(counts, 0)));
    op.set_lod("multi_fpn_rois", {Sequences::of_lengths({b, level_counts.back()})}, i);
  }
  op.set("multi_fpn_rois", level_boxes);
  if (images != nullptr) op.set("multi_level_rois_num", level_counts);
  op.set("restore_index", {b.unsqueeze(b.cast(rising_order(b, b.concat(members)), DType::Int32), {1})});
  return {};
}

Results convert_collect_fpn_proposals(Op& op, Builder& b) {
  const Values boxes = op.inputs("multi_level_rois");
  Values counts;
  for (std::size_t i = 0; i < boxes.size(); ++i)
    counts.push_back(rows_of_images(op, "multi_level_rois_num", "multi_level_rois", i));
  if (boxes.empty() || std::ranges::count(counts, nullptr) > 0)
    fail("nothing tells which image each of its boxes is of");
  Values owners;
  for (std::size_t i = 0; i < boxes.size(); ++i) owners.push_back(image_of_rows(b, counts[i], b.size(boxes[i], 0)));
  Value* best = best_of(b, b.flatten(b.concat(op.inputs("multi_level_scores"))), op.integer("post_nms_topn"))[1];
  Value* images = b.gather(b.concat(owners), best);
  Value* kept = rows_per_image(b, images, b.size(counts.front(), 0));
  op.set_lod("fpn_rois", {Sequences::of_lengths({b, kept})});
  return {b.gather(b.concat(boxes), b.gather(best, rising_order(b, images))), kept};
}

}  // namespace

void add_regions_ops(Converters& r) {
  r.add("roi_align: x boxes boxes_num? -> out | =: X ROIs RoisNum -> Out", convert_roi_align);
  r.add("roi_pool: x boxes boxes_num? -> out arg_max | =: X ROIs RoisNum -> Out Argmax", convert_roi_pool);
  constexpr std::string_view kResults =
      "-> RpnRois RpnRoiProbs RpnRoisNum {pre_nms_top_n=pre_nms_topN post_nms_top_n=post_nms_topN}";
  r.add(fmt::format("generate_proposals: scores bbox_deltas im_shape anchors variances -> rpn_rois rpn_roi_probs "
                    "rpn_rois_num | generate_proposals_v2: Scores BboxDeltas ImShape Anchors Variances {0}"
                    " | =: Scores BboxDeltas ImInfo Anchors Variances {0}",
                    kResults),
        convert_generate_proposals);
  r.add(
      "distribute_fpn_proposals: fpn_rois rois_num? -> multi_fpn_rois* multi_level_rois_num* restore_index"
      " | =: FpnRois RoisNum -> MultiFpnRois MultiLevelRoIsNum RestoreIndex",
      convert_distribute_fpn_proposals);
  r.add(
      "collect_fpn_proposals: multi_level_rois* multi_level_scores* multi_level_rois_num*? -> fpn_rois rois_num"
      " | =: MultiLevelRois MultiLevelScores MultiLevelRoIsNum -> FpnRois RoisNum {post_nms_topn=post_nms_topN}",
      convert_collect_fpn_proposals);
}

}  // namespace nnferry::paddle

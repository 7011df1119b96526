// The operators of Faster R-CNN and R-FCN: proposing regions, and pooling them by position.

#include <algorithm>
#include <cmath>

#include "nnferry/build/arithmetic.h"
#include "nnferry/build/boxes.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

/// The width and the height of each anchor, rounded as MXNet's float arithmetic does.
Floats anchor_sides(Op& op, std::int64_t stride) {
  const Floats scales = op.reals("scales", {4, 8, 16, 32});
  Floats sides;
  for (const double ratio : op.reals("ratios", {0.5, 1, 2})) {
    const auto shape = static_cast<float>(ratio);
    const auto side = static_cast<float>(stride);
    const float base = std::floor(std::sqrt(std::floor(side * side / shape)) + 0.5F);
    for (const double each : scales) {
      const auto scale = static_cast<float>(each);
      const float width = base * scale;
      sides.insert(sides.end(), {width, std::floor((width / scale * shape) + 0.5F) * scale});
    }
  }
  return sides;
}

/// 0, 1, ... along `axis` of (images, height, width, anchors, 2).
Term places_along(const Term& like, std::int64_t axis) {
  return range_of(like.builder(), like.size(axis)).cast(like.dtype()).with_trailing_axes(4 - axis);
}

/// (images, height, width, anchors, 5): each box, and its score. That is -1 for one that is too small, or whose anchor
/// lies in the image's padding.
Term scored_boxes(Op& op) {
  const std::int64_t stride = op.count("feature_stride", 16);
  const Floats sides = anchor_sides(op, stride);
  const std::int64_t anchors = std::ssize(sides) / 2;
  const auto by_anchor = [&](const Term& maps, std::int64_t each) {
    return maps.transpose({0, 2, 3, 1}).reshape({0, 0, 0, anchors, each});
  };
  const Term scores = by_anchor(op.input(0).slice(1, anchors, 2 * anchors), 1);
  const Term deltas = by_anchor(op.input(1), 4);
  const Term info = op.input(2).unsqueeze({1, 2, 3});
  const Term image = concat({info.slice(4, 1, 2), info.slice(4, 0, 1)}, 4);
  const Term column = places_along(deltas, 2) * deltas.vector({1, 0});
  const Term cell = column + places_along(deltas, 1) * deltas.vector({0, 1});
  const auto step = static_cast<double>(stride);
  const Term center = cell * step + ((step - 1) / 2);
  const Term extent = numbers_of(op.builder(), deltas.dtype(), {anchors, 2}, sides);

  const Corners shifts = Corners::of(deltas);
  Corners boxes = Corners::around(center, extent - 1.0);
  if (op.flag("iou_loss")) {
    boxes = {boxes.low + shifts.low, boxes.high + shifts.high};
  } else {
    const Term moved = shifts.low * extent + center;
    boxes = Corners::around(moved, shifts.high.apply("Exp") * extent - 1.0);
  }
  const Term last = image - 1.0;
  boxes = {minimum(boxes.low, last).apply("Relu"), minimum(boxes.high, last).apply("Relu")};
  const auto either = [](const Term& pair) { return call("Or", {pair.slice(4, 0, 1), pair.slice(4, 1, 2)}); };
  const Term least = info.slice(4, 2, 3) * static_cast<double>(op.integer("rpn_min_size", 16));
  const Term is_small = either(boxes.extent() + 1.0 < least);
  const Term is_padding = either(cell >= (image / step).apply("Floor"));
  const Term growth = where(is_small, least * 0.5, least.scalar(0));
  return concat({boxes.low - growth, boxes.high + growth, where(is_small | is_padding, scores.scalar(-1), scores)}, 4);
}

/// Each image gets the same number of rows. If it has fewer survivors, they repeat.
void convert_proposal(Op& op) {
  Builder& b = op.builder();
  op.ignore({"workspace"});
  const std::int64_t most = op.integer("rpn_pre_nms_top_n", 6000);
  const std::int64_t wanted = op.count("rpn_post_nms_top_n", 300);
  const double threshold = op.real("threshold", 0.7F);
  if (!(threshold >= 0)) fail("threshold is negative");
  const Term all = scored_boxes(op).reshape({0, -1, 5});
  const Term rows = pick_rows(all, {b, best_of(b, all.select(2, 4).value(), most > 0 ? most : -1)[1]});
  const Corners boxes = Corners::of(rows);
  const Term corners = concat({boxes.low, maximum(boxes.low, boxes.high + 1.0)}, 2);
  const Term chosen = suppress_in_order(corners, {}, std::min(threshold, 1.0), wanted);
  const Term images = range_of(b, rows.size(0)).unsqueeze({1});
  const Term owners = chosen.select(1, 0);
  const auto count = [&](const Term& is_counted) {
    return Term(b, count_truths(b, is_counted.value(), {1})).unsqueeze({1});
  };
  const Term first = count(owners < images);
  const Term places = first + call("Mod", {range_of(b, wanted), count(equal(owners, images))});
  const Term kept = pick_rows(rows, call("Gather", {chosen.select(1, 2), places}));
  const Term labels = images.cast(rows.dtype()).unsqueeze({2}).expand({1, wanted, 1});
  op.result(concat({labels, kept.slice(2, 0, 4)}, 2).reshape({-1, 5}), "output");
  if (op.flag("output_score")) op.result(kept.select(2, 4).reshape({-1, 1}), "score");
}

/// (regions, bins, pixels): 1 where a bin covers a pixel of that axis.
Term bin_masks(Op& op, const Term& regions, std::int64_t column, const Size& pixels, std::int64_t bins) {
  const auto corner = [&](std::int64_t index) {
    return rounded_away(regions.slice(1, index, index + 1).unsqueeze({2}));
  };
  const Term scale = regions.scalar(op.real("spatial_scale"));
  const Term start = corner(column) * scale;
  const Term side =
      maximum((corner(column + 2) + 1.0) * scale - start, regions.scalar(0.1)) / static_cast<double>(bins);
  const Term edges = range_of(op.builder(), bins + 1).cast(regions.dtype()).unsqueeze({1}) * side + start;
  const Term places = range_of(op.builder(), pixels).cast(regions.dtype());
  const Term has_begun = places >= edges.slice(1, 0, bins).apply("Floor");
  return (has_begun & (places < edges.slice(1, 1, kEnd).apply("Ceil"))).cast(regions.dtype());
}

/// Each bin averages its own channels. The rows are summed by a product, which also picks each region's image.
void convert_position_sensitive_pooling(Op& op) {
  Builder& b = op.builder();
  const Term x = op.input(0);
  const Term regions = op.input(1);
  const std::int64_t bins = op.count("pooled_size");
  const std::int64_t depth = op.count("output_dim");
  const std::int64_t groups = op.integer("group_size", 0) == 0 ? bins : op.count("group_size");
  Term maps = x.reshape({x.size(0), depth, groups, groups, x.size(2), x.size(3)});
  for (const std::int64_t axis : groups == bins ? Ints() : Ints{2, 3})
    maps = call("Gather", {maps, range_of(b, bins) * static_cast<double>(groups) / static_cast<double>(bins)},
                {{"axis", axis}});
  maps = maps.transpose({2, 0, 4, 1, 3, 5}).reshape({bins, x.size(0) * x.size(2), -1});

  const Term rows = bin_masks(op, regions, 2, x.size(2), bins).transpose({1, 0, 2});
  const Term columns = bin_masks(op, regions, 1, x.size(3), bins).unsqueeze({1});
  const Term images = regions.slice(1, 0, 1).cast(DType::Int64);
  const Term is_own = equal(images, range_of(b, x.size(0))).cast(x.dtype()).unsqueeze({2});
  const Term picks = (rows.unsqueeze({2}) * is_own).reshape({0, 0, -1});
  const Term strips = call("MatMul", {picks, maps}).reshape({0, 0, depth, bins, -1});
  const Term sums = (strips * columns).reduce("ReduceSum", {4}, false);
  const Term heights = rows.reduce("ReduceSum", {2}, true).unsqueeze({3});
  const Term areas = heights * columns.reduce("ReduceSum", {3}, false);
  op.result((sums / maximum(areas, areas.scalar(1))).transpose({1, 2, 0, 3}));
}

void relate_proposal(Relations& node) {
  node.has_dims(0, {-1, -1, -1, -1});
  node.has_dims(1, {-1, -1, -1, -1});
  node.has_dims(2, {-1, 3});
  node.has_dims(kResult, {-1, 5});
}

}  // namespace

void add_proposals_ops(Converters& registry) {
  registry.add("_contrib_Proposal Proposal", convert_proposal, relate_proposal);
  registry.add("_contrib_MultiProposal", convert_proposal, relate_proposal);
  registry.add("_contrib_PSROIPooling", convert_position_sensitive_pooling, relate_regions);
}

}  // namespace nnferry::mxnet::reading

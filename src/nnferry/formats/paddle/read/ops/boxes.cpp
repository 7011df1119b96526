// Anchors, and the boxes that a network's outputs make of them.

#include <algorithm>
#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/detection.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

constexpr std::size_t kMostAnchors = 1 << 16;  ///< For each cell.

/// The width and the height of an image, in its own type.
Value* extent_of(Builder& b, Value* image) { return b.cast(b.gather(b.shape(image), b.ints({3, 2})), dtype_of(image)); }

/// The column and the row of each cell of a feature map, as [height, width, 2].
Value* cells_of(Builder& b, Value* map) {
  Value* sizes = b.shape(map, 2);
  Value* columns = b.op("Expand", {b.cast(b.range(b.size(map, 3)), dtype_of(map)), sizes});
  Value* rows = b.op("Expand", {b.unsqueeze(b.cast(b.range(b.size(map, 2)), dtype_of(map)), {1}), sizes});
  return b.stack({columns, rows}, 2);
}

Value* pairs_like(Builder& b, const Value* like, const Floats& values) {
  return b.constant(Tensor::from_floats(dtype_of(like), {std::ssize(values) / 2, 2}, values));
}

void add_pair(Floats& pairs, double first, double second) {
  if (pairs.size() >= 2 * kMostAnchors) fail("it has too many anchors");
  pairs.insert(pairs.end(), {first, second});
}

Value* around(Builder& b, Value* centres, Value* sides) {
  return Corners::around({b, centres}, {b, sides}).joined().value();
}

Value* clip_to_unit(Builder& b, Value* x) { return b.op("Clip", {x, b.scalar_like(x, 0), b.scalar_like(x, 1)}); }

Results with_variances(Op& op, Builder& b, Value* boxes) {
  const Floats variances = op.reals("variances");
  if (variances.size() != 4) fail("it has {} variances", variances.size());
  return {boxes, b.op("Expand", {numbers_like(b, boxes, variances), b.shape(boxes)})};
}

/// Where the priors of a feature map lie on its image.
struct PriorGrid {
  Value* image;    ///< Its width and height.
  Value* step;     ///< From one cell to the next.
  Value* centres;  ///< [height, width, 1, 2]

  PriorGrid(Op& op, Builder& b) : image(extent_of(b, input_of_rank(op, "image", 4))) {
    Value* map = input_of_rank(op, "input", 4);
    image = b.cast(image, dtype_of(map));
    const Floats given{op.real("step_w", 0), op.real("step_h", 0)};
    step = given[0] == 0 || given[1] == 0 ? b.div(image, extent_of(b, map)) : numbers_like(b, map, given);
    centres = b.unsqueeze(b.mul(b.add(cells_of(b, map), op.real("offset", 0.5)), step), {2});
  }

  Value* normalized(Builder& b, Value* boxes) const { return b.div(boxes, b.concat({image, image})); }
};

/// 1 comes first, and no ratio twice.
Floats aspect_ratios(Op& op) {
  constexpr double kSame = 1e-6;
  const bool flips = op.flag("flip", true);
  const Floats listed = op.reals("aspect_ratios");
  if (listed.size() > kMostAnchors) fail("it has too many anchors");
  Floats ratios{1};
  for (const double ratio : listed) {
    if (std::ranges::any_of(ratios, [&](double seen) { return std::abs(seen - ratio) < kSame; })) continue;
    ratios.push_back(ratio);
    if (flips) ratios.push_back(1 / ratio);
  }
  return ratios;
}

Results convert_prior_box(Op& op, Builder& b) {
  const PriorGrid grid(op, b);
  const Floats ratios = aspect_ratios(op);
  const Floats least = op.reals("min_sizes");
  const Floats most = op.reals("max_sizes");
  if (!most.empty() && most.size() != least.size()) fail("its max_sizes do not fit its min_sizes");
  const std::size_t square_after = op.flag("min_max_aspect_ratios_order") ? 0 : ratios.size() - 1;
  Floats sides;
  for (std::size_t size = 0; size < least.size(); ++size) {
    for (std::size_t i = 0; i < ratios.size(); ++i) {
      add_pair(sides, least[size] * std::sqrt(ratios[i]), least[size] / std::sqrt(ratios[i]));
      if (i == square_after && !most.empty())
        add_pair(sides, std::sqrt(least[size] * most[size]), std::sqrt(least[size] * most[size]));
    }
  }
  Value* boxes = grid.normalized(b, around(b, grid.centres, pairs_like(b, grid.step, sides)));
  return with_variances(op, b, op.flag("clip", true) ? clip_to_unit(b, boxes) : boxes);
}

/// Each size is repeated on a square lattice within the cell, whose spacing Paddle works out in whole pixels.
Results convert_density_prior_box(Op& op, Builder& b) {
  const PriorGrid grid(op, b);
  const Floats sizes = op.reals("fixed_sizes");
  const Floats ratios = op.reals("fixed_ratios");
  const Ints densities = positive_ints(op, "densities", sizes.size());
  Floats sides;
  Floats places;
  Floats counts;
  for (std::size_t size = 0; size < sizes.size(); ++size) {
    const std::int64_t density = densities[size];
    for (const double ratio : ratios) {
      for (std::int64_t i = 0; i < density * density; ++i) {
        const std::int64_t row = i / density;
        add_pair(sides, sizes[size] * std::sqrt(ratio), sizes[size] / std::sqrt(ratio));
        add_pair(places, static_cast<double>(i % density) + 0.5, static_cast<double>(row) + 0.5);
        add_pair(counts, static_cast<double>(density), static_cast<double>(density));
      }
    }
  }
  Value* step = b.op("Floor", {b.reduce("ReduceMean", grid.step, {0})});
  Value* spacing = b.op("Floor", {b.div(step, pairs_like(b, step, counts))});
  Value* centres = b.add(grid.centres, b.sub(b.mul(pairs_like(b, step, places), spacing), b.mul(step, 0.5)));
  Value* boxes = grid.normalized(b, around(b, centres, pairs_like(b, step, sides)));
  boxes =
      b.concat({b.op("Relu", {pair_at(b, boxes, 0)}), b.op("Min", {pair_at(b, boxes, 2), b.scalar_like(step, 1)})}, 3);
  if (op.flag("clip", true)) boxes = clip_to_unit(b, boxes);
  return with_variances(op, b, op.flag("flatten_to_2d") ? b.flatten(boxes, 0, 2) : boxes);
}

Results convert_anchor_generator(Op& op, Builder& b) {
  Value* map = input_of_rank(op, "Input", 4);
  const Floats stride = op.reals("stride", {16, 16});
  if (stride.size() != 2) fail("it has {} strides", stride.size());
  const Floats sizes = op.reals("anchor_sizes");
  Floats sides;
  for (const double ratio : op.reals("aspect_ratios")) {
    const double width = std::round(std::sqrt(stride[0] * stride[1] / ratio));
    const double height = std::round(static_cast<float>(width * ratio));
    for (const double size : sizes) add_pair(sides, (size / stride[0] * width) - 1, (size / stride[1] * height) - 1);
  }
  Value* step = numbers_like(b, map, stride);
  Value* centres = b.add(b.mul(cells_of(b, map), step), b.mul(b.sub(step, 1.0), op.real("offset", 0.5)));
  return with_variances(op, b, around(b, b.unsqueeze(centres, {2}), pairs_like(b, map, sides)));
}

Results convert_box_coder(Op& op, Builder& b) {
  Value* priors = input_of_rank(op, "prior_box", 2);
  Value* targets = op.input("target_box");
  const double extra = op.flag("box_normalized", true) ? 0 : 1;
  const bool by_rows = op.integer("axis", 0) == 1;
  const Floats listed = op.reals("variance");
  Value* variances = op.optional_input("prior_box_var");
  if (variances == nullptr && !listed.empty()) variances = numbers_like(b, priors, listed);
  const std::string kind = op.text("code_type", "encode_center_size");
  if (kind == "decode_center_size") {
    if (by_rows) priors = b.unsqueeze(priors, {1});
    if (by_rows && variances != nullptr && rank_of(variances) == 2) variances = b.unsqueeze(variances, {1});
    if (variances != nullptr) targets = b.mul(targets, variances);
    return decode_boxes(b, priors, pair_at(b, targets, 0), pair_at(b, targets, 2), extra);
  }
  if (kind != "encode_center_size") fail("its code_type '{}' is unknown", printable(kind));
  targets = b.unsqueeze(targets, {1});
  Value* sides = sides_of(b, priors, extra);
  Value* centres = b.mul(b.add(pair_at(b, targets, 0), pair_at(b, targets, 2)), 0.5);
  Value* shifts = b.div(b.sub(centres, b.add(pair_at(b, priors, 0), b.mul(sides, 0.5))), sides);
  Value* codes = b.concat({shifts, b.op("Log", {b.op("Abs", {b.div(sides_of(b, targets, extra), sides)})})}, 2);
  return variances != nullptr ? b.div(codes, variances) : codes;
}

Results convert_box_clip(Op& op, Builder& b) {
  Value* boxes = op.input("input");
  Value* info = op.input("im_info");
  if (const Lod lod = op.lod("input"); !lod.empty() && !lod.back().is_lone() && fixed_size(info, 0) != 1) {
    info = b.gather(info, lod.back().owners().with_trailing_axes(rank_of(boxes) - 2).value());
  } else {
    if (lod.empty()) require_one_image(info, boxes);
    info = b.reshape(info, Ints{3});
  }
  Value* extent = b.div(b.gather(info, b.ints({1, 0, 1, 0}), -1), b.gather(info, b.ints({2}), -1));
  return b.op("Relu", {b.op("Min", {boxes, b.sub(b.op("Floor", {b.add(extent, 0.5)}), 1.0)})});
}

/// The channels hold x, y, width, height, confidence and the classes for each anchor, after any estimates of overlap.
Results convert_yolo_box(Op& op, Builder& b) {
  Value* x = input_of_rank(op, "x", 4);
  const Floats anchors = op.reals("anchors");
  const std::int64_t count = std::ssize(anchors) / 2;
  const std::int64_t fields = positive_integer(op, "class_num") + 5;
  const bool knows_overlap = op.flag("iou_aware");
  const double share = op.real("iou_aware_factor", 0.5);
  Value* table = knows_overlap ? b.slice(x, 1, count, count * (fields + 1)) : x;
  table = b.reshape_exactly(table, b.int_list({b.size(x, 0), b.ints({count, fields}), b.shape(x, 2)}));
  table = b.transpose(table, {0, 1, 3, 4, 2});
  Value* confidence = b.op("Sigmoid", {b.slice(table, 4, 4, 5)});
  if (knows_overlap) {
    Value* overlap = b.op("Sigmoid", {b.unsqueeze(b.slice(x, 1, 0, count), {4})});
    confidence =
        b.mul(b.op("Pow", {confidence, b.scalar_like(x, 1 - share)}), b.op("Pow", {overlap, b.scalar_like(x, share)}));
  }
  Value* image = b.unsqueeze(b.gather(b.cast(op.input("img_size"), dtype_of(x)), b.ints({1, 0}), 1), {1, 2, 3});
  Value* cell = b.div(image, extent_of(b, x));
  const double stretch = op.real("scale_x_y", 1);
  Value* within = b.sub(b.mul(b.op("Sigmoid", {pair_at(b, table, 0)}), stretch), (stretch - 1) / 2);
  Value* centres = b.mul(b.add(within, cells_of(b, x)), cell);
  const auto ratio = static_cast<double>(positive_integer(op, "downsample_ratio", 32));
  Value* priors = b.mul(b.div(b.unsqueeze(pairs_like(b, x, anchors), {1, 2}), 2 * ratio), cell);
  Value* halves = b.mul(b.op("Exp", {pair_at(b, table, 2)}), priors);
  Values corners{b.sub(centres, halves), b.add(centres, halves)};
  if (op.flag("clip_bbox", true)) corners = {b.op("Relu", {corners[0]}), b.op("Min", {corners[1], b.sub(image, 1.0)})};
  Value* is_faint = b.op("Less", {confidence, op.scalar("conf_thresh", dtype_of(x), 0.01F)});
  const auto listed = [&](Value* each) { return b.flatten(b.where(is_faint, b.scalar_like(x, 0), each), 1, 3); };
  return {listed(b.concat(corners, 4)), listed(b.mul(b.op("Sigmoid", {b.slice(table, 4, 5, fields)}), confidence))};
}

}  // namespace

void add_boxes_ops(Converters& r) {
  r.add("prior_box: input image -> out var | =: Input Image -> Boxes Variances", convert_prior_box);
  r.add_legacy("density_prior_box: input image -> out var | =: Input Image -> Boxes Variances",
               convert_density_prior_box);
  r.add_legacy("anchor_generator: Input -> Anchors Variances", convert_anchor_generator);
  r.add("box_coder: prior_box prior_box_var? target_box -> output_box | =: PriorBox PriorBoxVar TargetBox -> OutputBox",
        convert_box_coder);
  r.add("box_clip: input im_info -> output | =: Input ImInfo -> Output", convert_box_clip);
  r.add("yolo_box: x img_size -> boxes scores | =: X ImgSize -> Boxes Scores", convert_yolo_box);
}

}  // namespace nnferry::paddle

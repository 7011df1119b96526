#include <algorithm>

#include "nnferry/formats/paddle/read/ops/shared/detection.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// One image's best boxes for each class.
struct Candidates {
  Value* scores;   ///< [classes, count], falling.
  Value* indices;  ///< Their places among the image's boxes.
  Value* is_valid;
  Value* counts;  ///< [classes]
};

/// `scores` is [classes, boxes]. Only as many are sorted as pass the threshold in some class.
Candidates candidates_of(Op& op, Builder& b, Value* scores) {
  Value* threshold = op.scalar("score_threshold", dtype_of(scores));
  Value* counts = count_truths(b, b.op("Greater", {scores, threshold}), {1});
  if (const std::int64_t background = op.integer("background_label", 0); background >= 0)
    counts = b.where(b.op("Equal", {b.range(b.size(scores, 0)), b.integer(background)}), b.integer(0), counts);
  if (const std::int64_t most = op.integer("nms_top_k"); most >= 0) counts = b.op("Min", {counts, b.integer(most)});
  const Values best = b.ops("TopK", {scores, b.reduce("ReduceMax", counts, {0}, true)}, {}, 2);
  return {best[0], best[1], b.op("Less", {b.range(b.size(best[0], 1)), b.unsqueeze(counts, {1})}), counts};
}

/// The rows of label, score and box, their indices, and their count, for one image.
Values detections(Builder& b, Value* labels, Value* scores, Value* boxes, Value* indices) {
  const Values columns{b.unsqueeze(b.cast(labels, dtype_of(scores)), {1}), b.unsqueeze(scores, {1}), boxes};
  return {b.concat(columns, 1), b.unsqueeze(b.cast(indices, DType::Int32), {1}), b.cast(b.shape(scores), DType::Int32)};
}

Values no_detections(Builder& b, const Value* boxes, const Value* scores) {
  return {no_rows(b, dtype_of(scores), {2 + fixed_size(boxes, 2).value_or(4)}), no_rows(b, DType::Int32, {1}),
          no_rows(b, DType::Int32)};
}

/// Polygons have 4, 8, 12 or 16 corners.
Value* boxes_of(Op& op, bool takes_polygons) {
  Value* boxes = input_of_rank(op, "bboxes", 3);
  const std::int64_t numbers = fixed_size(boxes, 2).value_or(4);
  if (numbers != 4 && (!takes_polygons || numbers % 8 != 0 || numbers == 0 || numbers > 32))
    fail("its boxes have {} numbers each", numbers);
  return boxes;
}

/// `scores` is [classes, boxes]. `boxes` is [boxes, 4], or has a box for each class in its second axis.
Values suppress_image(Op& op, Builder& b, Value* boxes, Value* scores, Value* offset) {
  const bool is_per_class = rank_of(boxes) == 3;
  const std::int64_t limit = op.integer("keep_top_k");
  const Candidates best = candidates_of(op, b, scores);
  Value* classes = b.size(scores, 0);
  Value* all_labels = b.op("Expand", {b.unsqueeze(b.range(classes), {1}), b.shape(best.indices)});
  Value* all_indices = is_per_class ? b.add(b.mul(best.indices, classes), all_labels) : best.indices;
  if (is_per_class) boxes = b.flatten(boxes, 0, 1);
  const Suppression rule{op.real("nms_threshold", 0.3F), op.real("nms_eta", 1), op.flag("normalized", true) ? 0.0 : 1.0,
                         limit};
  Value* kept = suppress(b, b.gather(boxes, all_indices), best.is_valid, rule);
  const auto of_kept = [&](Value* table) { return b.gather(b.flatten(table), kept); };
  if (limit >= 0) kept = b.gather(kept, best_of(b, of_kept(best.scores), limit)[1]);
  // Rows go by class, and then by falling score, or by their boxes' order if each class has its own.
  if (is_per_class)
    kept = b.gather(kept, rising_order(b, b.add(b.mul(of_kept(all_labels), b.size(scores, 1)), of_kept(best.indices))));
  if (!is_per_class && limit >= 0) kept = b.gather(kept, rising_order(b, kept));
  Value* indices = of_kept(all_indices);
  return detections(b, of_kept(all_labels), of_kept(best.scores), b.gather(boxes, indices), b.add(indices, offset));
}

Values suppress_batch(Op& op, Builder& b) {
  Value* boxes = boxes_of(op, true);
  Value* scores = op.input("scores");
  Value* counts = rows_of_images(op, "rois_num", "bboxes");
  if (rank_of(scores) == 3) {
    return collect(b, b.size(scores, 0), no_detections(b, boxes, scores), [&](Value* image) {
      return suppress_image(op, b, b.gather(boxes, image), b.gather(scores, image), b.mul(image, b.size(scores, 2)));
    });
  }
  if (counts == nullptr) fail("nothing tells which image each of its boxes is of");
  counts = b.cast(b.flatten(counts), DType::Int64);
  Value* ends = b.op("CumSum", {counts, b.integer(0)});
  return collect(b, b.size(counts, 0), no_detections(b, boxes, scores), [&](Value* image) {
    Value* end = b.gather(ends, image);
    Value* begin = b.sub(end, b.gather(counts, image));
    Value* own_scores = b.transpose(b.slice(scores, 0, begin, end), {1, 0});
    return suppress_image(op, b, b.slice(boxes, 0, begin, end), own_scores, b.mul(begin, b.size(scores, 1)));
  });
}

/// Without an index among its results, it says that nothing was found by a lone -1.
Results convert_multiclass_nms(Op& op, Builder& b) {
  Values results = suppress_batch(op, b);
  op.set_lod("out", {Sequences::of_lengths({b, results[2]})});
  op.set_lod("index", {Sequences::of_lengths({b, results[2]})});
  if (op.count("index") > 0) return results;
  const auto nothing = [&] {
    return Values{b.constant(Tensor::from_floats(dtype_of(results[0]), {1, 1}, {-1})), b.add(results[2], 1.0)};
  };
  const Values marked = b.branch(b.op("Equal", {b.size(results[0], 0), b.integer(0)}), nothing,
                                 [&] { return Values{results[0], results[2]}; });
  return {marked[0], nullptr, marked[1]};
}

/// What is left of each score, for one class's boxes in falling order. A NaN is passed over, as in Paddle.
Value* decay_of(Op& op, Builder& b, Value* boxes) {
  const double extra = op.flag("normalized", true) ? 0 : 1;
  const double sigma = op.real("gaussian_sigma", 2);
  Value* one = b.scalar_like(boxes, 1);
  Value* places = b.range(b.size(boxes, 0));
  Value* is_better = b.op("Less", {places, b.unsqueeze(places, {1})});
  const auto among_better = [&](Value* table, Value* otherwise) {
    return b.where(b.op("And", {is_better, b.op("Not", {b.op("IsNaN", {table})})}), table, otherwise);
  };
  Value* overlap = overlap_of(b, b.unsqueeze(boxes, {1}), b.unsqueeze(boxes, {0}), extra);
  Value* worst = b.reduce("ReduceMax", among_better(overlap, b.scalar_like(boxes, 0)), {1});
  Value* decay = op.flag("use_gaussian")
                     ? b.op("Exp", {b.mul(b.sub(b.mul(worst, worst), b.mul(overlap, overlap)), sigma)})
                     : b.div(b.sub(one, overlap), b.sub(one, worst));
  return b.reduce("ReduceMin", among_better(decay, one), {1});
}

Values decay_image(Op& op, Builder& b, Value* boxes, Value* scores, Value* offset) {
  const Candidates best = candidates_of(op, b, scores);
  Value* present = positions_of(b, b.op("Greater", {best.counts, b.integer(0)}));
  const Values empty{no_rows(b, DType::Int64), no_rows(b, dtype_of(scores)), no_rows(b, DType::Int64)};
  const Values all = collect(b, b.size(present, 0), empty, [&](Value* turn) {
    Value* label = b.gather(present, turn);
    Value* count = b.gather(best.counts, label);
    const auto of_class = [&](Value* table) { return b.slice(b.gather(table, label), 0, b.integer(0), count); };
    Value* indices = of_class(best.indices);
    Value* decayed = b.mul(of_class(best.scores), decay_of(op, b, b.gather(boxes, indices)));
    Value* kept = positions_of(b, b.op("Greater", {decayed, op.scalar("post_threshold", dtype_of(scores), 0)}));
    return Values{b.op("Expand", {label, b.shape(kept)}), b.gather(decayed, kept), b.gather(indices, kept)};
  });
  const Values top = best_of(b, all[1], op.integer("keep_top_k"));
  Value* indices = b.gather(all[2], top[1]);
  return detections(b, b.gather(all[0], top[1]), top[0], b.gather(boxes, indices), b.add(indices, offset));
}

Results convert_matrix_nms(Op& op, Builder& b) {
  Value* boxes = boxes_of(op, false);
  Value* scores = input_of_rank(op, "scores", 3);
  const Values results = collect(b, b.size(scores, 0), no_detections(b, boxes, scores), [&](Value* image) {
    return decay_image(op, b, b.gather(boxes, image), b.gather(scores, image), b.mul(image, b.size(scores, 2)));
  });
  op.set_lod("out", {Sequences::of_lengths({b, results[2]})});
  return results;
}

/// The boxes come best first. One without an area neither suppresses nor is suppressed, like an empty one in ONNX.
Results convert_nms(Op& op, Builder& b) {
  Value* boxes = b.cast(input_of_rank(op, "x", 2), DType::Float32);
  Value* zero = b.scalar_like(boxes, 0);
  Value* has_area = both_hold(b, b.op("Greater", {sides_of(b, boxes, 0), zero}));
  boxes = b.unsqueeze(b.where(b.unsqueeze(has_area, {1}), boxes, zero), {0});
  const double threshold = op.real("threshold", 1);
  if (!(threshold >= 0)) fail("its threshold is {}", threshold);
  const Term all(b, boxes);
  return suppress_in_order(all, {}, std::min(threshold, 1.0), all.size(1)).select(1, 2).value();
}

}  // namespace

void add_suppression_ops(Converters& r) {
  r.add(
      "multiclass_nms3: bboxes scores rois_num? -> out index nms_rois_num"
      " | =: BBoxes Scores RoisNum -> Out Index NmsRoisNum"
      " | multiclass_nms2: BBoxes Scores - -> Out Index - | multiclass_nms: BBoxes Scores - -> Out - -",
      convert_multiclass_nms);
  r.add("matrix_nms: bboxes scores -> out index roisnum | =: BBoxes Scores -> Out Index RoisNum", convert_matrix_nms);
  r.add("nms: x -> out | =: Boxes -> KeepBoxesIdxs {threshold=iou_threshold}", convert_nms);
}

}  // namespace nnferry::paddle

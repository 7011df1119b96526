#include "nnferry/formats/paddle/read/ops/shared/detection.h"

#include <algorithm>
#include <limits>

#include "nnferry/build/polygons.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"

namespace nnferry::paddle {
namespace {

Value* member(Builder& b, Value* pairs, std::int64_t index) { return b.gather(pairs, b.integer(index), -1); }

Value* any_holds(Builder& b, Value* mask) {
  return b.op("Greater", {count_truths(b, mask, iota(rank_of(mask))), b.integer(0)});
}

bool are_polygons(const Value* boxes) { return fixed_size(boxes, -1).value_or(4) != 4; }

Value* suppress_natively(Builder& b, Value* boxes, Value* is_candidate, const Suppression& rule) {
  Value* count = b.size(boxes, 1);
  if (rule.extra != 0) boxes = b.add(boxes, numbers_like(b, boxes, {0, 0, rule.extra, rule.extra}));
  const Size limit = rule.limit < 0 ? Term(b, boxes).size(1) : rule.limit;
  Value* rows = suppress_in_order({b, boxes}, Term(b, is_candidate).unsqueeze({1}), rule.threshold, limit).value();
  return b.add(b.mul(member(b, rows, 0), count), member(b, rows, 2));
}

/// Each turn keeps the best remaining box of every group.
Value* suppress_in_turns(Builder& b, Value* boxes, Value* is_candidate, const Suppression& rule) {
  Value* count = b.size(boxes, 1);
  Value* places = b.range(count);
  Value* firsts = b.unsqueeze(b.mul(b.range(b.size(boxes, 0)), count), {1});
  Value* all_boxes = b.flatten(boxes, 0, 1);
  Value* infinity = b.scalar_like(boxes, std::numeric_limits<double>::infinity());
  const auto turn = [&](Value* /*counter*/, const Values& carried) {
    Value* remains = carried[0];
    Value* threshold = carried[3];
    Value* best = b.op("ArgMax", {b.cast(remains, DType::Float32)}, {{"axis", 1}});
    Value* is_best = b.op("And", {remains, b.op("Equal", {places, best})});
    Value* winners = b.gather(all_boxes, b.add(firsts, best));
    Value* overlap = are_polygons(boxes) ? polygon_overlap({b, boxes}, {b, winners}).value()
                                         : overlap_of(b, boxes, winners, rule.extra);
    Value* worst = b.op("Max", {carried[2], b.where(b.op("IsNaN", {overlap}), infinity, overlap)});
    if (rule.eta < 1)
      threshold =
          b.where(b.op("Greater", {threshold, b.scalar_like(boxes, 0.5)}), b.mul(threshold, rule.eta), threshold);
    remains = b.op("And", {b.op("Xor", {remains, is_best}), b.op("LessOrEqual", {worst, threshold})});
    return Builder::Turn{{remains, b.op("Or", {carried[1], is_best}), worst, threshold}, any_holds(b, remains)};
  };
  Value* sizes = b.shape(is_candidate);
  const Values initial{is_candidate, b.full(sizes, b.scalar(DType::Bool, 0)), b.full(sizes, b.scalar_like(boxes, 0)),
                       b.scalar_like(boxes, rule.threshold)};
  const Values last = b.loop(rule.limit < 0 ? count : b.integer(rule.limit), any_holds(b, is_candidate), initial, turn);
  return positions_of(b, b.flatten(last[1]));
}

}  // namespace

Value* pair_at(Builder& b, Value* boxes, std::int64_t first) {
  return b.slice(boxes, rank_of(boxes) - 1, first, first + 2);
}

Value* sides_of(Builder& b, Value* boxes, double extra) { return (Corners::of({b, boxes}).extent() + extra).value(); }

Value* both_hold(Builder& b, Value* pairs) { return b.op("And", {member(b, pairs, 0), member(b, pairs, 1)}); }

Value* area_of(Builder& b, Value* boxes, double extra) {
  Value* zero = b.scalar_like(boxes, 0);
  Value* sides = sides_of(b, boxes, 0);
  return area({b, b.where(b.op("Less", {sides, zero}), zero, b.add(sides, extra))}).value();
}

Value* overlap_of(Builder& b, Value* first, Value* second, double extra) {
  Value* touch = b.scalar(DType::Bool, 1);
  Values sides;
  for (const std::int64_t axis : {0, 1}) {
    const Values starts{member(b, first, axis), member(b, second, axis)};
    const Values ends{member(b, first, axis + 2), member(b, second, axis + 2)};
    Value* apart = b.op("Or", {b.op("Greater", {starts[0], ends[1]}), b.op("Greater", {starts[1], ends[0]})});
    touch = axis == 0 ? b.op("Not", {apart}) : b.op("And", {touch, b.op("Not", {apart})});
    sides.push_back(b.add(b.sub(b.op("Min", ends), b.op("Max", starts)), extra));
  }
  Value* shared = b.mul(sides[0], sides[1]);
  Value* together = b.sub(b.add(area_of(b, first, extra), area_of(b, second, extra)), shared);
  return b.where(touch, b.div(shared, together), b.scalar_like(first, 0));
}

Value* decode_boxes(Builder& b, Value* anchors, Value* shifts, Value* log_scales, double extra) {
  const Corners from = Corners::of({b, anchors});
  const Term sides = from.extent() + extra;
  const Corners to = Corners::decoded(from.low + sides * 0.5, sides, {b, shifts}, {b, log_scales});
  return Corners{to.low, to.high - extra}.joined().value();
}

Value* image_of_rows(Builder& b, Value* counts, Value* total) {
  Value* ends = b.op("CumSum", {b.cast(b.flatten(counts), DType::Int64), b.integer(0)});
  return count_truths(b, b.op("GreaterOrEqual", {b.unsqueeze(b.range(total), {1}), ends}), {1});
}

Values collect(Builder& b, Value* count, const Values& empty, const std::function<Values(Value* index)>& body) {
  if (constant_ints(count) == Ints{1}) return body(b.integer(0));
  return b.loop(count, nullptr, empty, [&](Value* index, const Values& carried) {
    Values results = body(index);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = b.concat({carried[i], results[i]});
    return Builder::Turn{results};
  });
}

Value* no_rows(Builder& b, DType dtype, Ints row_dims) {
  row_dims.insert(row_dims.begin(), 0);
  return b.constant(Tensor::from_ints(dtype, std::move(row_dims), {}));
}

/// ONNX's operator agrees with Paddle on boxes that have an area. Where pixels are counted, Paddle also takes boxes
/// that are less than a pixel apart for disjoint: that matters only if they are so thin that a pixel exceeds the
/// threshold.
Value* suppress(Builder& b, Value* boxes, Value* is_candidate, const Suppression& rule) {
  const bool shrinks = rule.eta < 1 && rule.threshold > 0.5;
  if (shrinks || are_polygons(boxes) || !(rule.threshold > 0 && rule.threshold <= 1) ||
      dtype_of(boxes) != DType::Float32)
    return suppress_in_turns(b, boxes, is_candidate, rule);
  const double thinnest = rule.extra * ((1 / rule.threshold) - 1) / 2;
  Value* is_plain = both_hold(b, b.op("Greater", {sides_of(b, boxes, 0), b.scalar_like(boxes, thinnest)}));
  Value* has_odd_box = any_holds(b, b.op("And", {is_candidate, b.op("Not", {is_plain})}));
  return b
      .branch(
          has_odd_box, [&] { return Values{suppress_in_turns(b, boxes, is_candidate, rule)}; },
          [&] { return Values{suppress_natively(b, boxes, is_candidate, rule)}; })
      .front();
}

Value* rows_of_images(Op& op, std::string_view counts, std::string_view boxes, std::size_t index) {
  if (const Values given = op.inputs(counts); index < given.size()) return given[index];
  const Lod lod = op.lod(boxes, index);
  return lod.empty() ? nullptr : lod.back().lengths().value();
}

void require_one_image(const Value* images, const Value* boxes) {
  if (fixed_size(images, 0).value_or(boxes->producer() == nullptr ? 1 : 0) == 1) return;
  fail("nothing tells which image each of its boxes is of: give --input a batch of 1");
}

}  // namespace nnferry::paddle

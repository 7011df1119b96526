#include "nnferry/build/boxes.h"

#include <algorithm>

namespace nnferry {

Corners Corners::around(const Term& center, const Term& extent) {
  const Term half = extent * 0.5;
  return {center - half, center + half};
}

Corners Corners::decoded(const Term& center, const Term& extent, const Term& shifts, const Term& log_scales) {
  return around(shifts * extent + center, log_scales.apply("Exp") * extent);
}

Term area(const Term& extent) { return extent.select(-1, 0) * extent.select(-1, 1); }

Term overlap(const Corners& a, const Corners& b) {
  const Term shared = area((minimum(a.high, b.high) - maximum(a.low, b.low)).apply("Relu"));
  return where(shared > 0, shared / (area(a.extent()) + area(b.extent()) - shared), shared.scalar(0));
}

Term suppress_in_order(const Term& boxes, const Term& is_candidate, double threshold, const Size& limit) {
  // The order stands in for the scores, which settles ties.
  const Term ranks = falling_ranks(boxes.builder(), boxes.size(1));
  const Term scores = is_candidate ? where(is_candidate, ranks, ranks.scalar(-1)) : ranks.expand({boxes.size(0), 1, 1});
  return call("NonMaxSuppression",
              {boxes, scores, limit.term(boxes.builder()), ranks.vector({threshold}), ranks.vector({0})});
}

Term survivors(const Corners& boxes, const Term& classes, const Term& is_valid, double threshold) {
  if (threshold >= 1) return is_valid;
  Term is_candidate = is_valid.unsqueeze({1});
  if (classes)
    is_candidate = is_candidate & equal(classes.unsqueeze({1}), classes.reshape({-1}).apply("Unique").unsqueeze({1}));
  // ONNX would turn a box round whose corners are swapped. Here it is empty.
  const Term corners = concat({boxes.low, maximum(boxes.low, boxes.high)}, -1).cast(DType::Float32);
  const Term chosen = suppress_in_order(corners, is_candidate, threshold, is_valid.size(1));
  const Term places = call("Gather", {chosen, ints_of(chosen.builder(), {0, 2})}, {{"axis", 1}});
  return call("ScatterND", {corners.filled(is_valid.sizes(), 0), places, corners.filled({places.size(0)}, 1)}) > 0;
}

}  // namespace nnferry

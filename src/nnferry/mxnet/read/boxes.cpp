#include "nnferry/mxnet/read/boxes.h"

#include <algorithm>

namespace nnferry::mxnet::reading {
namespace {

Term area(const Term& extent) { return extent.select(-1, 0) * extent.select(-1, 1); }

/// count, count - 1, ... 1 where a (batch, count) mask is set, and 0 elsewhere.
Term precedence(const Term& mask) {
  const Term positions = range_of(mask.builder(), mask.size(1));
  const Term falling = (mask.size(1).scalar_like(positions) - positions).cast(DType::Float32);
  return where(mask, falling, falling.scalar(0));
}

Term top_positions(const Term& keys, const Size& limit) {
  return call_many("TopK", {keys, limit.term(keys.builder())}, {{"axis", 1}}, 2)[1];
}

}  // namespace

Corners Corners::around(const Term& center, const Term& extent) {
  const Term half = extent * 0.5;
  return {center - half, center + half};
}

Term overlap(const Corners& a, const Corners& b) {
  const Term shared = area((minimum(a.high, b.high) - maximum(a.low, b.low)).apply("Relu"));
  return where(shared > 0, shared / (area(a.extent()) + area(b.extent()) - shared), shared.scalar(0));
}

Term best_first(const Term& scores, const Term& is_valid, const Size& limit) {
  return top_positions(where(is_valid, scores, scores.scalar(-std::numeric_limits<double>::infinity())), limit);
}

Term set_first(const Term& mask) { return top_positions(precedence(mask), mask.size(1)); }

Term pick_rows(const Term& rows, const Term& positions) {
  if (rows.rank() == 2) return call("GatherElements", {rows, positions}, {{"axis", 1}});
  return call("GatherElements", {rows, positions.unsqueeze({2}).expand({1, 1, rows.size(2)})}, {{"axis", 1}});
}

Term survivors(const Corners& boxes, const Term& classes, const Term& is_valid, double threshold) {
  if (threshold >= 1) return is_valid;
  Builder& b = is_valid.builder();
  // The order stands in for the scores, which settles ties.
  Term scores = precedence(is_valid).unsqueeze({1});
  if (classes) {
    const Term distinct = classes.reshape({-1}).apply("Unique");
    scores = where(equal(classes.unsqueeze({1}), distinct.unsqueeze({1})), scores, scores.scalar(0));
  }
  // ONNX would turn a box round whose corners are swapped. In MXNet it is empty.
  const Term corners = concat({boxes.low, maximum(boxes.low, boxes.high)}, -1).cast(DType::Float32);
  const Term chosen = call("NonMaxSuppression", {corners, scores, is_valid.size(1).term(b), scores.vector({threshold}),
                                                 scores.vector({0.5})});
  const Term places = call("Gather", {chosen, ints_of(b, {0, 2})}, {{"axis", 1}});
  return call("ScatterND", {scores.filled(is_valid.sizes(), 0), places, scores.filled({places.size(0)}, 1)}) > 0;
}

}  // namespace nnferry::mxnet::reading

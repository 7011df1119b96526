#include "nnferry/build/ranking.h"

#include <limits>

namespace nnferry {

Value* positions_of(Builder& b, Value* mask) { return b.squeeze(b.op("NonZero", {mask}), {0}); }

Value* count_truths(Builder& b, Value* mask, const Ints& axes) {
  return b.cast(b.reduce("ReduceSum", b.cast(mask, DType::Int32), axes), DType::Int64);
}

Values best_of(Builder& b, Value* scores, std::int64_t limit) {
  Value* count = b.shape(scores, rank_of(scores) - 1);
  return b.ops("TopK", {scores, limit < 0 ? count : b.op("Min", {count, b.integer(limit)})}, {}, 2);
}

Value* rising_order(Builder& b, Value* keys) { return b.ops("TopK", {keys, b.shape(keys)}, {{"largest", 0}}, 2)[1]; }

Term best_first(const Term& scores, const Term& is_valid, std::int64_t limit) {
  const Term keys = where(is_valid, scores, scores.scalar(-std::numeric_limits<double>::infinity()));
  return {keys.builder(), best_of(keys.builder(), keys.value(), limit)[1]};
}

Term falling_ranks(Builder& b, const Size& count) {
  const Term places = range_of(b, count);
  return (count.scalar_like(places) - places).cast(DType::Float32);
}

Term set_first(const Term& mask) { return best_first(falling_ranks(mask.builder(), mask.size(1)), mask, -1); }

Term pick_rows(const Term& rows, const Term& positions) {
  if (rows.rank() == 2) return call("GatherElements", {rows, positions}, {{"axis", 1}});
  return call("GatherElements", {rows, positions.unsqueeze({2}).expand({1, 1, rows.size(2)})}, {{"axis", 1}});
}

}  // namespace nnferry

#include "nnferry/formats/paddle/read/sequences.h"

#include "nnferry/build/ranking.h"

namespace nnferry::paddle {

Sequences Sequences::of_lengths(const Term& lengths) {
  Builder& b = lengths.builder();
  return {b, 0, 0, {b, b.flatten(lengths.cast(DType::Int64).value())}};
}

// At least 1, so that a reduction over the steps is defined.
Size Sequences::longest() const {
  return lengths_ ? Size(maximum(lengths_.reduce("ReduceMax", {0}, true), lengths_.scalar(1))) : length_;
}

Term Sequences::lengths() const { return lengths_ ? lengths_ : length_.term(*builder_).expand({count_}); }

Term Sequences::starts() const {
  if (!lengths_) return range_of(*builder_, count_) * length_.term(*builder_);
  return call("CumSum", {lengths_, lengths_.scalar(0)}) - lengths_;
}

Term Sequences::mask() const {
  const Term steps = range_of(*builder_, longest());
  return steps < lengths().unsqueeze({1});
}

Term Sequences::places() const {
  return lengths_ ? Term(*builder_, positions_of(*builder_, mask().reshape({-1}).value()))
                  : range_of(*builder_, count_ * length_);
}

Term Sequences::owners() const { return places() / longest().term(*builder_); }
Term Sequences::steps() const { return call("Mod", {places(), longest().term(*builder_)}); }

Term Sequences::padded(const Term& rows, const Term& fill) const {
  if (is_lone()) return rows.unsqueeze({0});
  if (!lengths_) return rows.reshape(nnferry::joined({count_, length_}, rows.sizes(1)));
  const Term with_fill = concat({rows, fill.expand(nnferry::joined({1}, rows.sizes(1)))}, 0);
  const Term indices = starts().unsqueeze({1}) + range_of(*builder_, longest());
  return call("Gather", {with_fill, where(mask(), indices, rows.size(0).term(*builder_))});
}

Term Sequences::joined(const Term& padded) const {
  if (is_lone()) return padded.squeeze({0});
  const Term all(*builder_, builder_->flatten(padded.value(), 0, 1));
  return lengths_ ? call("Gather", {all, places()}) : all;
}

}  // namespace nnferry::paddle

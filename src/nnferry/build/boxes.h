#pragma once

#include "nnferry/build/ranking.h"

/// What the detection operators share. A box's four numbers lie along the last axis.
namespace nnferry {

/// Two points or extents, each with x and y along the last axis.
struct Corners {
  Term low;
  Term high;

  static Corners of(const Term& boxes) { return {boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)}; }
  static Corners around(const Term& center, const Term& extent);
  /// From x, y, width and height.
  static Corners of_centered(const Term& boxes) { return around(boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)); }

  /// The box of this `center` and `extent`, shifted in units of its sides, and scaled.
  static Corners decoded(const Term& center, const Term& extent, const Term& shifts, const Term& log_scales);

  [[nodiscard]] Term center() const { return (low + high) * 0.5; }
  [[nodiscard]] Term extent() const { return high - low; }
  [[nodiscard]] Term joined() const { return concat({low, high}, -1); }
  [[nodiscard]] Corners unsqueeze(const Ints& axes) const { return {low.unsqueeze(axes), high.unsqueeze(axes)}; }
};

/// The product of a width and a height, without the last axis.
Term area(const Term& extent);

/// The area that two boxes share over the area that they cover, without the last axis. They broadcast.
Term overlap(const Corners& a, const Corners& b);

/// Greedy suppression of (batch, count, 4) float32 boxes that stand in order, among the (batch, classes, count)
/// `is_candidate`, or among all if that is omitted. Gives a row of batch, class and position for each survivor, and at
/// most `limit` for each class.
Term suppress_in_order(const Term& boxes, const Term& is_candidate, double threshold, const Size& limit);

/// Greedy suppression of (batch, count) boxes that stand in order: which are valid, and overlap no earlier survivor by
/// more than `threshold`. Boxes of different `classes`, if those are given, leave each other alone.
Term survivors(const Corners& boxes, const Term& classes, const Term& is_valid, double threshold);

}  // namespace nnferry

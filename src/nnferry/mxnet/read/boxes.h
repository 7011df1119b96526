#pragma once

#include "nnferry/build/term.h"

/// What the detection operators share. A box's four numbers lie along the last axis.
namespace nnferry::mxnet::reading {

/// Two points or extents, each with x and y along the last axis.
struct Corners {
  Term low;
  Term high;

  static Corners of(const Term& boxes) { return {boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)}; }
  static Corners around(const Term& center, const Term& extent);
  /// From x, y, width and height.
  static Corners of_centered(const Term& boxes) { return around(boxes.slice(-1, 0, 2), boxes.slice(-1, 2, 4)); }

  [[nodiscard]] Term center() const { return (low + high) * 0.5; }
  [[nodiscard]] Term extent() const { return high - low; }
  [[nodiscard]] Term joined() const { return concat({low, high}, -1); }
  [[nodiscard]] Corners unsqueeze(const Ints& axes) const { return {low.unsqueeze(axes), high.unsqueeze(axes)}; }
};

/// The area that two boxes share over the area that they cover, without the last axis. They broadcast.
Term overlap(const Corners& a, const Corners& b);

/// For (batch, count) `scores`, the positions of the `limit` best, in order. Of equal ones the first wins, and those
/// that are not `is_valid` come last.
Term best_first(const Term& scores, const Term& is_valid, const Size& limit);
/// The positions at which a (batch, count) mask is set, in order, and then the others.
Term set_first(const Term& mask);
/// The (batch, count) `positions` of each batch's rows or numbers.
Term pick_rows(const Term& rows, const Term& positions);

/// Greedy suppression of (batch, count) boxes that stand in order: which are valid, and overlap no earlier survivor by
/// more than `threshold`. Boxes of different `classes`, if those are given, leave each other alone.
Term survivors(const Corners& boxes, const Term& classes, const Term& is_valid, double threshold);

}  // namespace nnferry::mxnet::reading

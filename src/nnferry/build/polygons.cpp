// A vertical line enters and leaves a polygon at edges that run in opposite directions. So the area that two polygons
// share is half the sum, over each pair of their edges, of the area between the two, signed by their directions. This
// needs no list of the crossings, and it changes smoothly where edges or corners meet.

#include "nnferry/build/polygons.h"

namespace nnferry {
namespace {

/// The corners lie along the last axis.
struct Edges {
  Term x;
  Term y;
  Term run;
  Term rise;

  /// Measured from the first corner of `origin`, which keeps the numbers small.
  static Edges of(const Term& polygon, const Term& origin) {
    Builder& b = polygon.builder();
    const auto coordinate = [&](std::int64_t index) {
      const Term all(b, b.slice(polygon.value(), polygon.rank() - 1, index, kEnd, 2));
      return all - origin.slice(-1, index, index + 1);
    };
    const auto step = [](const Term& from) {
      return concat({from.slice(-1, 1, kEnd), from.slice(-1, 0, 1)}, -1) - from;
    };
    const Term x = coordinate(0);
    const Term y = coordinate(1);
    return {x, y, step(x), step(y)};
  }

  [[nodiscard]] Term area() const {
    const Term from_run = y * run;
    return (x * rise - from_run).reduce("ReduceSum", {-1}, false).apply("Abs") * 0.5;
  }
  [[nodiscard]] Edges unsqueeze(std::int64_t axis) const {
    return {x.unsqueeze({axis}), y.unsqueeze({axis}), run.unsqueeze({axis}), rise.unsqueeze({axis})};
  }
  [[nodiscard]] Term height_at(const Term& place) const {
    const Term width = where(run.apply("Abs") > 0, run, run.scalar(1));
    return y + ((place - x) / width).clip(x.scalar(0), x.scalar(1)) * rise;
  }
};

Term shared_area(const Edges& a, const Edges& b) {
  const Term a_end = a.x + a.run;
  const Term b_end = b.x + b.run;
  const Term left = call("Max", {minimum(a.x, a_end), minimum(b.x, b_end)});
  const Term right = call("Min", {maximum(a.x, a_end), maximum(b.x, b_end)});
  const auto gap_at = [&](const Term& place) { return call("Sub", {a.height_at(place), b.height_at(place)}); };
  const Term first = gap_at(left);
  const Term last = gap_at(right);
  // Between edges that cross, a trapezium becomes two triangles.
  const Term both = call("Add", {first.apply("Abs"), last.apply("Abs")});
  const Term crossing = (first * last * -2.0).apply("Relu");
  const Term twice_mean_gap = both - crossing / where(both > 0, both, both.scalar(1));
  const Term signs = call("Mul", {a.run.apply("Sign"), b.run.apply("Sign")});
  const Term between = (right - left).apply("Relu") * twice_mean_gap * signs;
  return between.reduce("ReduceSum", {-2, -1}, false).apply("Abs") * 0.25;
}

}  // namespace

Term polygon_overlap(const Term& a, const Term& b) {
  // What the signed sum leaves of polygons that share nothing.
  constexpr double kNoise = 1e-5;
  const Edges second = Edges::of(b, b);
  const Term first_area = Edges::of(a, a).area();
  const Term second_area = second.area();
  const Edges rows = Edges::of(a, b).unsqueeze(-1);
  const Term shared = minimum(shared_area(rows, second.unsqueeze(-2)), minimum(first_area, second_area));
  const Term covered = first_area + second_area - shared;
  const Term overlap = shared / covered;
  return where(overlap > kNoise, overlap, overlap.scalar(0));
}

}  // namespace nnferry

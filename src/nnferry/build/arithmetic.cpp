#include "nnferry/build/arithmetic.h"

#include <numbers>

#include "nnferry/analysis/symbols.h"

namespace nnferry {

Term truncated(const Term& x) { return where(x < 0, x.apply("Ceil"), x.apply("Floor")); }

// Adding 0.5 first would round twice.
Term rounded_away(const Term& x) {
  const Term whole = truncated(x);
  return where((x - whole).apply("Abs") >= 0.5, whole + x.apply("Sign"), whole);
}

Term has_sign_bit(const Term& x) { return is_float(x.dtype()) ? (x < 0) | (x.apply("Reciprocal") < 0) : x < 0; }

Term floor_remainder(const Term& x, const Term& y) {
  if (!is_float(x.dtype())) return call("Mod", {x, y});
  const Term rest = call("Mod", {x, y}, {{"fmod", 1}});
  return where(rest.apply("Sign") * y < 0, rest + y, rest);
}

Term floor_quotient(const Term& x, const Term& y) {
  return (is_never_negative(x.value()) && is_never_negative(y.value()) ? x : x - floor_remainder(x, y)) / y;
}

Term arc_tangent(const Term& y, const Term& x) {
  const Term is_diagonal = equal(x.apply("Abs"), y.apply("Abs"));  // Also of two zeros or two infinities.
  const Term angle = where(is_diagonal, x.apply("Sign") * y.apply("Sign"), y / x).apply("Atan");
  const Term turn = where(has_sign_bit(y), x.scalar(-std::numbers::pi), x.scalar(std::numbers::pi));
  return where(has_sign_bit(x), angle + turn, angle);
}

}  // namespace nnferry

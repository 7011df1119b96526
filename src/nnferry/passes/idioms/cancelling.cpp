// Steps that undo each other, or do nothing.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

Value* merge_transposes(const Match& m, Builder& b) {
  const std::optional<std::int64_t> rank = m["x"]->type.rank();
  if (!rank || m["x"]->constant) return nullptr;
  const Ints first = permutation_of(m.node("inner"), *rank);
  Ints order = permutation_of(m.root(), *rank);
  for (std::int64_t& axis : order) axis = first[axis];
  if (std::ranges::is_sorted(order)) return m["x"];
  if (m.crosses_modules("inner")) return nullptr;
  return b.op("Transpose", {m["x"]}, {{"perm", order}});
}

bool is_plain_integer(DType dtype) { return is_integer(dtype) && !is_packed(dtype); }

/// Whether every value of one type is a value of the other.
bool holds(DType wide, DType narrow) {
  if (narrow == DType::Bool) return is_plain_integer(wide) || is_trainable(wide);
  if (is_trainable(narrow)) return is_trainable(wide) && bit_width(wide) > bit_width(narrow);
  return is_plain_integer(narrow) && is_plain_integer(wide) && bit_width(wide) > bit_width(narrow) &&
         (is_unsigned(narrow) || !is_unsigned(wide));
}

Value* merge_casts(const Match& m, Builder& b) {
  const DType from = m["x"]->type.dtype;
  const DType to = m.result()->type.dtype;
  if (!holds(m["inner"]->type.dtype, from) || m["x"]->constant) return nullptr;
  if (from == to) return m["x"];
  const bool is_plain = to == DType::Bool || is_trainable(to) || (is_plain_integer(to) && !is_float(from));
  return is_plain ? b.cast(m["x"], to) : nullptr;
}

/// For an operation with a number that changes nothing. `is_close` is not enough here.
Replacement unchanged_by(double number) {
  return [number](const Match& m, Builder& /*b*/) {
    // Adding 0 to a float turns -0 into 0, which a division can tell.
    const bool is_exact = m.number("number") == number && (number != 0 || !is_float(m["x"]->type.dtype));
    return is_exact && m.keeps_rank_of("x") ? m["x"] : nullptr;
  };
}

Value* drop_empty_padding(const Match& m, Builder& /*b*/) {
  const std::optional<Ints> pads = constant_ints(m["pads"]);
  return pads && std::ranges::count(*pads, 0) == std::ssize(*pads) ? m["x"] : nullptr;
}

/// `x.masked_fill(x != 0, a).masked_fill(x == 0, b)` leaves nothing of `x`.
Value* fill_both_ways(const Match& m, Builder& b) {
  const bool fits = m.number("first") == m.number("second") && m["x"]->type.shape && m.keeps_rank_of("x");
  return fits ? b.where(m["equal"], m["yes"], m["no"]) : nullptr;
}

}  // namespace

void add_cancelling_rules(Rules& rules) {
  rules.add(op("Transpose", {shared("Transpose", {"x"}).as("inner")}), merge_transposes);
  rules.add(op("Cast", {shared("Cast", {"x"}).as("inner")}), merge_casts);
  rules.add(op("Not", {shared("Not", {"x"})}), [](const Match& m, Builder& /*b*/) { return m["x"]; });
  for (const std::string_view name : {"Mul", "Div", "And"})
    rules.add(op(name, {"x", scalar("number")}), unchanged_by(1));
  for (const std::string_view name : {"Add", "Sub", "Or"})
    rules.add(op(name, {"x", scalar("number")}), unchanged_by(0));
  const Pattern unequal = shared("Not", {shared("Equal", {"x", scalar("first")})});
  const Pattern equal = shared("Equal", {"x", scalar("second")}).as("equal");
  rules.add(op("Where", {equal, "yes", op("Where", {unequal, "no", "x"})}), fill_both_ways);
  rules.add(op("Pad", {"x", "pads"}), drop_empty_padding);
}

}  // namespace nnferry::idioms

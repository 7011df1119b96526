// Operators that cut, join, repeat and pool sequences. `sequences.h` says how those are held.

#include <algorithm>
#include <limits>

#include "nnferry/build/ranking.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Term take(const Term& rows, const Term& indices) { return call("Gather", {rows, indices}); }
Term flat(const Term& x) { return {x.builder(), x.builder().flatten(x.value())}; }

/// Gives the result `out` these sequences, within the outer levels of the operand `x`.
void replace_last_level(Op& op, const Sequences& sequences) {
  Lod lod = op.lod("x");
  if (!lod.empty()) lod.pop_back();
  lod.push_back(sequences);
  op.set_lod("out", lod);
}

/// For each of `wanted`, as many rows as it is long, from the row in `starts` on.
Term take_runs(const Term& rows, const Term& starts, const Sequences& wanted) {
  const Term first = take(starts, wanted.owners());
  return take(rows, first + wanted.steps());
}

Value* lod_reset(Op& op, Builder& b) {
  Term offsets(b, op.optional_input("y"));
  const Ints listed = op.ints("target_lod");
  Lod lod = op.flag("append") ? op.lod("x") : Lod();
  if (const Lod other = op.lod("y"); !other.empty()) {
    lod = other;
  } else if (offsets && is_float(offsets.dtype())) {
    lod = {op.sequences("y")};
  } else if (!offsets && listed.size() == 2) {
    lod.push_back(Sequences::alike(b, 1, Term(b, op.input("x")).size(0)));
  } else {
    offsets = offsets ? flat(offsets) : ints_of(b, listed);
    const Term ends = offsets.slice(0, 1, kEnd);
    lod.push_back(Sequences::of_lengths(ends - offsets.slice(0, 0, -1)));
  }
  op.set_lod("out", lod);
  return op.input("x");
}

Term pooled(const Term& x, const Sequences& sequences, std::string_view kind) {
  if (kind == "MAX") return sequences.padded(x, -kInfinity).reduce("ReduceMax", {1}, false);
  const Term all = sequences.padded(x);
  if (kind == "FIRST") return all.select(1, 0);
  if (kind == "LAST" && sequences.are_alike()) return all.select(1, -1);
  if (kind == "AVERAGE" && sequences.are_alike()) return all.reduce("ReduceMean", {1}, false);
  if (kind == "SUM") return all.reduce("ReduceSum", {1}, false);
  const Term lengths = maximum(sequences.lengths(), ints_of(x.builder(), {1})).with_trailing_axes(x.rank() - 1);
  if (kind == "LAST") {
    const Term last = (lengths - 1.0).expand(joined({1}, x.sizes(1))).unsqueeze({1});
    return call("GatherElements", {all, last}, {{"axis", 1}}).squeeze({1});
  }
  if (kind != "AVERAGE" && kind != "SQRT") fail("its pooltype '{}' is unknown", printable(kind));
  const Term count = lengths.cast(x.dtype());
  return all.reduce("ReduceSum", {1}, false) / (kind == "SQRT" ? count.apply("Sqrt") : count);
}

Value* sequence_pool(Op& op, Builder& b) {
  const Term x(b, op.input("x"));
  const Sequences sequences = op.sequences("x");
  const Term if_empty = x.scalar(op.real("pad_value", 0));
  Lod outer = op.lod("x");
  if (!outer.empty()) outer.pop_back();
  op.set_lod("out", outer);
  const Term y = pooled(x, sequences, op.text("pooltype", "AVERAGE"));
  if (sequences.are_alike()) return y.value();
  return where((sequences.lengths() > 0).with_trailing_axes(x.rank() - 1), y, if_empty).value();
}

Value* sequence_softmax(Op& op, Builder& b) {
  const Sequences sequences = op.sequences("x");
  return sequences.joined(sequences.padded({b, op.input("x")}, -kInfinity).apply("Softmax", {{"axis", 1}})).value();
}

/// Convolves (count, steps, channels) along its steps. The first window starts at step `first`.
Term convolve_steps(const Term& x, const Term& filter, std::int64_t first, std::int64_t groups) {
  const std::int64_t last = first + filter.known_size(2) - 1;
  const Ints pads{std::max<std::int64_t>(-first, 0), std::max<std::int64_t>(last, 0)};
  Attributes attributes{{"pads", pads}};
  if (groups > 1) attributes.set("group", groups);
  const Term y = call("Conv", {x.transpose({0, 2, 1}), filter}, attributes);
  return y.slice(2, std::max<std::int64_t>(first, 0), last < 0 ? last : kEnd).transpose({0, 2, 1});
}

Value* sequence_conv(Op& op, Builder& b) {
  op.ignore({"PaddingData"});
  if (op.flag("paddingTrainable")) fail("its padding is trained, which has no converter");
  if (op.integer("contextStride", 1) != 1) fail("its contextStride is not 1");
  const std::int64_t length = positive_integer(op, "contextLength");
  const std::int64_t first = op.integer("contextStart", 0);
  if (first < -kLargestSetting || first > kLargestSetting) fail("its contextStart is {}", first);
  const Term stored(b, input_of_rank(op, "Filter", 2));
  const Term filter = stored.reshape({length, stored.size(0) / length, stored.size(1)}).transpose({2, 1, 0});
  const Sequences sequences = op.sequences("X");
  return sequences.joined(convolve_steps(sequences.padded({b, input_of_rank(op, "X", 2)}), filter, first, 1)).value();
}

/// Each channel looks ahead on its own.
Value* row_conv(Op& op, Builder& b) {
  const Term x(b, op.input("X"));
  const Term filter = Term(b, input_of_rank(op, "Filter", 2)).transpose({1, 0}).unsqueeze({1});
  if (x.rank() == 3) return convolve_steps(x, filter, 0, filter.known_size(0)).value();
  const Sequences sequences = op.sequences("X");
  return sequences.joined(convolve_steps(sequences.padded(x), filter, 0, filter.known_size(0))).value();
}

/// Repeats each sequence of `x`, or each row of a plain one, as often as its partner in `y` is long.
Value* sequence_expand(Op& op, Builder& b) {
  const Term x(b, op.input("x"));
  const Lod levels = op.lod("y").empty() ? Lod{op.sequences("y")} : op.lod("y");
  const Term sources = levels[normalize_axis(op.integer("ref_level", -1), std::ssize(levels))].owners();
  op.set_lod("out", {});
  if (op.lod("x").empty()) return take(x, sources).value();
  const Sequences own = op.sequences("x");
  const Sequences repeated = Sequences::of_lengths(take(own.lengths(), sources));
  op.set_lod("out", {repeated});
  return take_runs(x, take(own.starts(), sources), repeated).value();
}

Value* sequence_expand_as(Op& op, Builder& b) {
  op.set_lod("out", {op.sequences("y")});
  return take({b, op.input("x")}, op.sequences("y").owners()).value();
}

Value* sequence_concat(Op& op, Builder& b) {
  const Terms parts = terms_of(b, op.inputs("x"));
  Lod all;
  Terms padded;
  for (const Term& part : parts) padded.push_back(all.emplace_back(op.sequences("x", all.size())).padded(part));
  if (parts.empty()) fail("it has no operands");
  const Term side_by_side = concat(padded, 1);
  if (std::ranges::all_of(all, &Sequences::are_alike)) {
    const Sequences longer = Sequences::alike(b, all.front().count(), side_by_side.size(1));
    op.set_lod("out", {longer});
    return longer.joined(side_by_side).value();
  }
  Terms masks;
  for (const Sequences& each : all) masks.push_back(each.mask());
  Value* mask = concat(masks, 1).value();
  op.set_lod("out", {Sequences::of_lengths({b, count_truths(b, mask, {1})})});
  Value* places = positions_of(b, b.flatten(mask));
  return b.gather(b.flatten(side_by_side.value(), 0, 1), places);
}

Value* sequence_reverse(Op& op, Builder& b) {
  const Term x(b, op.input("x"));
  const Sequences sequences = op.sequences("x");
  if (sequences.is_lone()) return b.slice(x.value(), 0, -1, -kEnd, -1);
  const Term starts = sequences.starts();
  const Term last = take(starts + sequences.lengths() - 1.0, sequences.owners());
  return take(x, last - sequences.steps()).value();
}

Value* sequence_reshape(Op& op, Builder& b) {
  const Term x(b, input_of_rank(op, "x", 2));
  const std::int64_t width = positive_integer(op, "new_dim");
  const Sequences own = op.sequences("x");
  const Size old_width = x.size(1);
  replace_last_level(op, own.are_alike()
                             ? Sequences::alike(b, own.count(), own.longest() * old_width / width)
                             : Sequences::of_lengths(own.lengths() * old_width.term(b) / static_cast<double>(width)));
  return x.reshape({-1, width}).value();
}

Value* sequence_slice(Op& op, Builder& b) {
  const Sequences wanted = Sequences::of_lengths({b, op.input("length")});
  const Term offsets = flat({b, op.input("offset")}).cast(DType::Int64);
  replace_last_level(op, wanted);
  return take_runs({b, op.input("x")}, op.sequences("x").starts() + offsets, wanted).value();
}

Results sequence_pad(Op& op, Builder& b) {
  const Term x(b, op.input("x"));
  const Term given(b, op.input("pad_value"));
  const Term fill = is_single(given.value()) ? Term(b, b.as_scalar(given.value())) : given.reshape(x.sizes(1));
  const Sequences sequences = op.sequences("x");
  Term y = sequences.padded(x, fill);
  if (const std::int64_t steps = op.integer("padded_length", -1); steps >= 0)
    y = concat({y, fill.expand(joined({y.size(0), steps}, x.sizes(1)))}, 1).slice(1, 0, steps);
  op.set_lod("out", {});
  op.set_lod("length", {});
  return {y.value(), sequences.lengths().value()};
}

Value* sequence_unpad(Op& op, Builder& b) {
  Term x(b, op.input("x"));
  if (x.rank() == 2) x = x.unsqueeze({2});
  const Sequences sequences = Sequences::of_lengths({b, op.input("length")});
  op.set_lod("out", {sequences});
  const Term starts = Sequences::alike(b, x.size(0), x.size(1)).starts();
  return take_runs({b, b.flatten(x.value(), 0, 1)}, starts, sequences).value();
}

/// Each step with those that follow it.
Value* sequence_enumerate(Op& op, Builder& b) {
  const std::int64_t width = positive_integer(op, "win_size");
  const Term x = flat({b, op.input("x")});
  const Term fill = x.scalar(op.real("pad_value", 0));
  const Sequences sequences = op.sequences("x");
  const Term all = call("Pad", {sequences.padded(x, fill), ints_of(b, {0, 0, 0, width - 1}), fill});
  const Term firsts = range_of(b, sequences.longest()).unsqueeze({1});
  return sequences.joined(call("Gather", {all, firsts + range_of(b, width)}, {{"axis", 1}})).value();
}

/// The tokens of (count, steps) for which `is_kept` holds, as a column.
Term keep_tokens(Op& op, const Term& tokens, const Term& is_kept) {
  Builder& b = tokens.builder();
  replace_last_level(op, Sequences::of_lengths({b, count_truths(b, is_kept.value(), {1})}));
  const Term places(b, positions_of(b, flat(is_kept).value()));
  return take(flat(tokens), places).unsqueeze({1});
}

Value* sequence_erase(Op& op, Builder& b) {
  const Sequences sequences = op.sequences("x");
  const Term tokens = sequences.padded(flat({b, op.input("x")}));
  const Term is_listed = equal(tokens.unsqueeze({2}), ints_of(b, op.ints("tokens")).cast(tokens.dtype()));
  const Term is_unlisted = Term(b, count_truths(b, is_listed.value(), {2})) < 1;
  return keep_tokens(op, tokens, sequences.mask() & is_unlisted).value();
}

Value* sequence_scatter(Op& op, Builder& b) {
  const Term rows = op.sequences("Ids").owners().unsqueeze({1});
  const Term columns = flat({b, op.input("Ids")}).cast(DType::Int64).unsqueeze({1});
  op.set_lod("Out", {});
  return call("ScatterND", {{b, input_of_rank(op, "X", 2)}, concat({rows, columns}, 1), flat({b, op.input("Updates")})},
              {{"reduction", "add"}})
      .value();
}

/// Which of the (count, steps) tokens CTC's best path spells.
Term is_spelled(Op& op, const Term& tokens, const Term& is_step) {
  const Term is_letter = is_step & ~equal(tokens, tokens.scalar(op.real("blank", 0)));
  if (!op.flag("merge_repeated", true)) return is_letter;
  const Term before = call("Pad", {tokens, ints_of(tokens.builder(), {0, 1, 0, 0}), tokens.scalar(-1)}).slice(1, 0, -1);
  return is_letter & ~equal(tokens, before);
}

/// Sequences that spell nothing at all give a lone -1.
Results ctc_align(Op& op, Builder& b) {
  const Term x(b, op.input("x"));
  const Term fill = x.scalar(op.real("padding_value", 0));
  if (!op.has("lengths") || !op.lod("x").empty()) {
    const Sequences sequences = op.sequences("x");
    const Term tokens = sequences.padded(flat(x));
    const Term kept = keep_tokens(op, tokens, is_spelled(op, tokens, sequences.mask()));
    const Size rows(maximum(kept.size(0).term(b), ints_of(b, {1})));
    return concat({kept, numbers_of(b, x.dtype(), {1, 1}, {-1})}, 0).slice(0, 0, rows).value();
  }
  const Term steps = range_of(b, x.size(1));
  const Term is_kept = is_spelled(op, x, steps < flat({b, op.input("lengths")}).cast(DType::Int64).unsqueeze({1}));
  const Term order = set_first(is_kept);
  const Term counts(b, count_truths(b, is_kept.value(), {1}));
  return {pick_rows(where(is_kept, x, fill), order).value(), counts.cast(x.dtype()).unsqueeze({1}).value()};
}

}  // namespace

void add_sequence_ops(Converters& r) {
  r.add("lod_reset: x y? -> out | =", lod_reset);
  r.add_legacy("sequence_pool: x -> out max_index | =: X -> Out MaxIndex", sequence_pool);
  r.add_legacy("sequence_softmax: x -> out | =", sequence_softmax);
  r.add_legacy("sequence_conv: X PaddingData Filter -> Out", sequence_conv);
  r.add_legacy("row_conv: X Filter -> Out", row_conv);
  r.add_legacy("sequence_expand: x y -> out | =", sequence_expand);
  r.add_legacy("sequence_expand_as: x y -> out | =", sequence_expand_as);
  r.add_legacy("sequence_concat: x* -> out | =", sequence_concat);
  r.add_legacy("sequence_reverse: x -> out | =: X -> Y", sequence_reverse);
  r.add_legacy("sequence_reshape: x -> out | =", sequence_reshape);
  r.add_legacy("sequence_slice: x offset length -> out | =: X Offset Length -> Out", sequence_slice);
  r.add_legacy("sequence_pad: x pad_value -> out length | =: X PadValue -> Out Length", sequence_pad);
  r.add_legacy("sequence_unpad: x length -> out | =: X Length -> Out", sequence_unpad);
  r.add_legacy("sequence_enumerate: x -> out | =", sequence_enumerate);
  r.add_legacy("sequence_erase: x -> out | =", sequence_erase);
  r.add_legacy("sequence_scatter: X Ids Updates -> Out", sequence_scatter);
  r.add("ctc_align: x lengths? -> out out_lengths | =: Input InputLength -> Output OutputLength", ctc_align);
}

}  // namespace nnferry::paddle

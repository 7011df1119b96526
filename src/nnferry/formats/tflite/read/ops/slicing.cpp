// Operators that cut and pad.

#include <algorithm>
#include <bitset>
#include <ranges>

#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// What one Slice node takes.
class Cuts {
 public:
  explicit Cuts(const Term& x) : x_(x) {}

  void add(std::int64_t axis, const Size& begin, const Size& end, std::int64_t step = 1) {
    if (step == 1 && begin.known() == 0 && end.known() >= fixed_size(x_.value(), axis).value_or(kEnd)) return;
    axes_.push_back(axis);
    begins_.push_back(begin);
    ends_.push_back(end);
    steps_.push_back(step);
  }

  [[nodiscard]] Term result() const {
    Builder& b = x_.builder();
    if (axes_.empty()) return x_;
    const bool has_steps = steps_ != Ints(steps_.size(), 1);
    return call("Slice", {x_, list_of(b, begins_), list_of(b, ends_), ints_of(b, axes_),
                          has_steps ? ints_of(b, steps_) : Term()});
  }

 private:
  Term x_;
  Ints axes_;
  Sizes begins_;
  Sizes ends_;
  Ints steps_;
};

/// A size of -1 takes the rest.
void convert_slice(Op& op) {
  Builder& b = op.builder();
  const Term x = op.input();
  const Sizes begins = op.sizes(1);
  const Sizes sizes = op.sizes(2);
  if (std::ssize(begins) != x.rank() || sizes.size() != begins.size()) fail("its bounds do not fit its input");
  Cuts cuts(x);
  for (const std::int64_t axis : iota(x.rank())) {
    const Size& size = sizes[axis];
    Size end = size.known() == -1 ? kEnd : begins[axis] + size;
    if (!size.known() && !is_never_negative(size.term(b).value()))
      end = Size(where(size.term(b) < 0, ints_of(b, {kEnd}), end.term(b)));
    cuts.add(op.axis(axis), begins[axis], end);
  }
  op.result(cuts.result());
}

/// Python's indexing. Bit i of a mask speaks of entry i of the bounds.
void convert_strided_slice(Op& op) {
  const auto mask = [&](std::string_view name) {
    return std::bitset<32>(static_cast<std::uint32_t>(op.integer(name, 0)));
  };
  const auto ellipsis = mask("ellipsis_mask");
  const auto added = mask("new_axis_mask") & ~ellipsis;
  const auto dropped = mask("shrink_mask");
  const auto open_begins = mask("begin_mask");
  const auto open_ends = mask("end_mask");
  const bool ends_are_offsets = op.flag("ends_are_offsets");
  if ((added | dropped).any()) op.keep_plain();
  const Term x = op.input();
  const Sizes begins = op.sizes(1);
  const Sizes ends = op.sizes(2);
  const Ints steps = op.known(3, "strides");
  if (begins.size() != steps.size() || ends.size() != steps.size() || steps.size() > added.size())
    fail("its bounds do not fit each other");
  Cuts cuts(x);
  std::vector<std::pair<std::int64_t, Size>> picks;
  Ints new_axes;
  std::int64_t axis = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const bool is_backwards = steps[i] < 0;
    const Size begin = open_begins[i] ? (is_backwards ? -1 : 0) : begins[i];
    if (ellipsis[i]) {
      axis = x.rank();
      for (std::size_t later = i + 1; later < steps.size(); ++later) axis -= added[later] ? 0 : 1;
    } else if (added[i]) {
      new_axes.push_back(axis - std::ssize(picks) + std::ssize(new_axes));
    } else if (dropped[i]) {
      picks.emplace_back(axis++, begin);
    } else {
      Size end = open_ends[i] ? (is_backwards ? -kEnd : kEnd) : ends_are_offsets ? begin + ends[i] : ends[i];
      // ONNX would start at the first element.
      if (is_backwards && begin.known() && *begin.known() < -fixed_size(x.value(), op.axis(axis)).value_or(kEnd))
        end = 0;
      cuts.add(op.axis(axis++), begin, end, steps[i]);
    }
  }
  Term y = cuts.result();
  for (const auto& [picked, index] : picks | std::views::reverse)
    y = call("Gather", {y, index.term(op.builder()).squeeze({0})}, {{"axis", picked}});
  op.result(y.unsqueeze(new_axes));
}

/// All the starts, then all the ends, in the operand's layout.
Sizes pads_of(Op& op, const Term& x) {
  const Sizes pairs = op.sizes(1);
  if (std::ssize(pairs) != 2 * x.rank()) fail("its paddings do not fit its input");
  Sizes pads;
  for (const std::int64_t side : {0, 1}) {
    for (const std::int64_t axis : op.arranged(iota(x.rank()))) pads.push_back(pairs[(2 * axis) + side]);
  }
  return pads;
}

void convert_pad(Op& op) {
  const Term x = op.input();
  const Term fill = op.has(2) ? Term(op.builder(), op.builder().as_scalar(op.input(2).value())) : Term();
  op.result(call("Pad", {x, list_of(op.builder(), pads_of(op, x)), fill}));
}

void convert_mirror_pad(Op& op) {
  Term x = op.input();
  const Sizes pads = pads_of(op, x);
  if (!op.flag("is_symmetric")) return op.result(call("Pad", {x, list_of(op.builder(), pads)}, {{"mode", "reflect"}}));
  for (const std::int64_t axis : iota(x.rank())) {
    const Size& before = pads[axis];
    const Size& after = pads[axis + x.rank()];
    if (before.known() == 0 && after.known() == 0) continue;
    const Term mirror(op.builder(), op.builder().slice(x.value(), axis, -1, -kEnd, -1));
    x = concat({mirror.slice(axis, x.size(axis) - before, kEnd), x, mirror.slice(axis, 0, after)}, axis);
  }
  op.result(x);
}

/// Each start is moved so that the update fits.
void convert_dynamic_update_slice(Op& op) {
  Builder& b = op.builder();
  const Term x = op.input(0);
  const Term update = op.input(1);
  Sizes pads = op.sizes(2);
  if (std::ssize(pads) != x.rank() || update.rank() != x.rank()) fail("its starts do not fit its operands");
  for (const std::int64_t axis : iota(x.rank())) {
    const Size room = x.size(axis) - update.size(axis);
    pads[axis] = smaller(pads[axis] - smaller(pads[axis], 0), room);
    pads.push_back(room - pads[axis]);
  }
  const Term listed = list_of(b, pads);
  const Term is_new = call("Pad", {numbers_of(b, DType::Int32, {}, {1}).expand(update.sizes()), listed}) > 0;
  op.result(where(is_new, call("Pad", {update, listed}), x));
}

/// Puts `fill` between the elements.
void convert_dilate(Op& op) {
  Builder& b = op.builder();
  Term x = op.input();
  const Term fill(b, b.as_scalar(op.input(2).value()));
  const Ints steps = op.known(1, "dilations");
  if (std::ssize(steps) != x.rank()) fail("its dilations do not fit its input");
  for (const std::int64_t axis : iota(x.rank())) {
    if (steps[axis] == 1) continue;
    if (steps[axis] < 1) fail("a dilation is {}", steps[axis]);
    const Term spaced =
        call("Pad", {x.unsqueeze({axis + 1}), ints_of(b, {0, steps[axis] - 1}), fill, ints_of(b, {axis + 1})});
    x = Term(b, b.flatten(spaced.value(), axis, axis + 1)).slice(axis, 0, 1 - steps[axis]);
  }
  op.result(x);
}

}  // namespace

void add_slicing_ops(Converters& r) {
  r.add("SLICE", convert_slice, Layout::Any, Elements::Moved);
  r.add("STRIDED_SLICE", convert_strided_slice, Layout::Any, Elements::Moved);
  r.add("PAD PADV2", convert_pad, Layout::Any);
  r.add("MIRROR_PAD", convert_mirror_pad, Layout::Any);
  r.add("DYNAMIC_UPDATE_SLICE", convert_dynamic_update_slice);
  r.add("DILATE", convert_dilate);
}

}  // namespace nnferry::tflite

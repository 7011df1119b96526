// Operators that read parts of a tensor, or add to its ends.

#include <algorithm>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

/// The first `count` elements, or all if there are fewer.
Sym head_of(const Sym& x, std::int64_t axis, const Dim& count) {
  Net& net = *x.net;
  const Dim& size = x.size(axis);
  if (count == size) return x;
  const bool is_inside = (size - count).at_least(0);
  // Only a fixed bound can be clamped.
  if (!is_inside && !size.is_static()) throw UnknownSize("MXNet needs its bounds before the model runs");
  Sym ruler = expand(net.scalar(x.dtype, 0), {count});
  if (!is_inside) ruler = slice(ruler, 0, 0, fixed(size), 1);
  Shape shape = x.shape;
  shape[axis] = ruler.size(0);
  return net.apply("slice_like", {x, with_rank(along(ruler, axis, x.rank()), x.rank())}, {{"axes", Ints{axis}}},
                   x.dtype, shape);
}

/// A slice whose bounds are made from free sizes, none of which is 0 in MXNet.
Sym slice_by_sizes(const Sym& x, std::int64_t axis, const Dim& start, const Dim& end) {
  const Dim& size = x.size(axis);
  const Dim stop = end.at_least(std::int64_t{1} << 31) ? size : end;
  const Dim back = size - stop;
  const Dim last = size - start;
  // A bound that falls below zero counts from the back. Up to two before the end, that is the same as clamping it.
  const bool is_start_plain = start.at_least(0) || (last.is_static() && fixed(last) <= 2);
  const bool is_stop_plain = stop.at_least(0) || (back.is_static() && fixed(back) <= 2);
  if (!is_start_plain || !is_stop_plain) throw UnknownSize("MXNet needs its bounds before the model runs");
  const std::int64_t dropped = std::max<std::int64_t>(back.value().value_or(0), 0);
  if (start.is_static() && start.at_least(0) && back.is_static()) return crop(x, axis, fixed(start), dropped);
  if (last.is_static() && back.is_static()) {
    if (!start.at_least(0) && last == 2) return crop(slice(x, axis, -2, kEnd, 1), axis, 0, dropped);
    return flip(narrow(flip(x, axis), axis, dropped, fixed(last) - dropped), axis);
  }
  if (start.is_static() && start.at_least(0)) return crop(head_of(x, axis, stop), axis, fixed(start), 0);
  if (!start.at_least(0) || !(stop - start).at_least(0) || !back.at_least(0))
    throw UnknownSize("MXNet needs its bounds before the model runs");
  return take(x, positions(*x.net, stop - start) + size_value(*x.net, start), axis);
}

void convert_slice(Op& op) {
  Sym x = op.input();
  const Shape starts = op.sizes(1, "starts");
  const Shape ends = op.sizes(2, "ends");
  const Ints axes = op.has(3) ? op.known_ints(3, "axes") : iota(std::ssize(starts));
  const Ints steps = op.has(4) ? op.known_ints(4, "steps") : Ints(starts.size(), 1);
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    fail("its starts, ends, axes and steps differ in length");
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = normalize_axis(axes[i], x.rank());
    const Dim end = steps[i] > 0 && ends[i] == x.size(axis) ? kEnd : ends[i];
    if (steps[i] == 1 && !(starts[i].is_static() && end.is_static())) {
      x = slice_by_sizes(x, axis, starts[i], end);
    } else {
      x = slice(x, axis, fixed(starts[i]), fixed(end), steps[i]);
    }
  }
  op.result(x);
}

void convert_split(Op& op) {
  op.ignore({"num_outputs"});
  const Sym x = op.input();
  const std::int64_t axis = normalize_axis(op.integer("axis", 0), x.rank());
  const std::int64_t count = std::ssize(op.node().outputs());
  Ints sizes = op.known_ints(1, "sizes");
  if (sizes.empty()) {
    const std::int64_t total = fixed(x.size(axis));
    const std::int64_t chunk = (total + count - 1) / count;
    for (std::int64_t i = 0; i < count; ++i) sizes.push_back(std::clamp<std::int64_t>(total - (i * chunk), 0, chunk));
  }
  if (std::ssize(sizes) != count) fail("it has {} sizes for {} outputs", sizes.size(), count);
  for (std::int64_t slot = 0, first = 0; slot < count; first += sizes[slot++]) {
    if (sizes[slot] < 0 || sizes[slot] >= (std::int64_t{1} << 31)) fail("a size is {}", sizes[slot]);
    if (op.wants(slot)) op.result(slot, narrow(x, axis, first, sizes[slot]));
  }
}

void convert_gather(Op& op) {
  const Sym x = op.input(0);
  const Sym indices = op.input(1);
  const std::int64_t axis = op.integer("axis", 0);
  const bool is_one = indices.rank() == 0 && indices.constant;
  op.result(is_one ? pick(x, axis, indices.constant->ints().front()) : take(x, indices, axis));
}

/// Makes one axis of those that are indexed, and one index of each tuple.
void convert_gather_nd(Op& op) {
  const Sym x = op.input(0);
  const Sym tuples = op.input(1);
  const std::int64_t batch = op.integer("batch_dims", 0);
  const std::int64_t width = fixed(tuples.size(-1));
  if (batch < 0 || batch >= tuples.rank() || batch + width > x.rank()) fail("its indices do not fit its data");
  const std::int64_t depth = batch + width;
  Sym index = size_value(op.net(), 0);
  for (std::int64_t axis = 0; axis < depth; ++axis) {
    const Sym own = axis < batch ? along(positions(op.net(), tuples.size(axis)), axis, tuples.rank() - 1)
                                 : from_front(pick(tuples, -1, axis - batch), x.size(axis));
    index = (index * size_value(op.net(), x.size(axis))) + own;
  }
  Shape rows(x.shape.begin() + depth, x.shape.end());
  rows.insert(rows.begin(), product({x.shape.begin(), x.shape.begin() + depth}));
  op.result(take(reshape(x, rows), index, 0));
}

Sym pad_by_copies(Sym x, std::int64_t axis, std::int64_t before, std::int64_t after, std::string_view mode) {
  Net& net = *x.net;
  x = crop(x, axis, std::max<std::int64_t>(-before, 0), std::max<std::int64_t>(-after, 0));
  before = std::max<std::int64_t>(before, 0);
  after = std::max<std::int64_t>(after, 0);
  if (before == 0 && after == 0) return x;
  const Sym index = positions(net, x.size(axis) + before + after, -before);
  if (mode == "wrap") return take(x, index, axis);
  const Sym last = size_value(net, x.size(axis)) - 1;
  if (mode == "edge") return take(x, clamp(index, 0, last), axis);
  const Sym period = maximum(last * 2, 1);
  const Sym phase = truncated_mod(absolute(index), period);
  return take(x, minimum(phase, period - phase), axis);
}

void convert_pad(Op& op) {
  Sym x = op.input();
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const Ints given = op.known_ints(1, "pads");
  const Ints axes = op.has(3) ? op.known_ints(3, "axes") : iota(x.rank());
  if (given.size() != 2 * axes.size()) fail("it has {} pads for {} axes", given.size(), axes.size());
  if (std::ranges::any_of(given, [](std::int64_t pad) { return pad <= -(1LL << 31) || pad >= (1LL << 31); }))
    fail("a pad is out of range");
  Ints pads(2 * x.rank());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::int64_t axis = normalize_axis(axes[i], x.rank());
    pads[axis] = given[i];
    pads[axis + x.rank()] = given[i + axes.size()];
  }
  if (mode == "constant") return op.result(pad(x, pads, op.has(2) ? op.scalar(2) : 0));
  for (std::int64_t axis = 0; axis < x.rank(); ++axis)
    x = pad_by_copies(x, axis, pads[axis], pads[axis + x.rank()], mode);
  op.result(x);
}

void convert_reverse_sequence(Op& op) {
  const Sym x = op.input(0);
  const std::int64_t time_axis = op.integer("time_axis", 0);
  const Sym lengths = along(op.input(1), op.integer("batch_axis", 1), x.rank());
  const Sym time = along(positions(op.net(), x.size(time_axis)), time_axis, x.rank());
  op.result(take_along(x, expand(where(less(time, lengths), lengths - 1 - time, time), x.shape), time_axis));
}

void convert_compress(Op& op) {
  const std::optional<std::int64_t> axis = op.attribute<std::int64_t>("axis");
  Ints kept;
  for (std::int64_t index = 0; const std::int64_t is_kept : op.known_ints(1, "condition")) {
    if (is_kept != 0) kept.push_back(index);
    ++index;
  }
  const Sym x = axis ? op.input() : flatten(op.input());
  op.result(take(x, op.net().constant(Tensor::of(kept)), axis.value_or(0)));
}

}  // namespace

void add_selection_ops(Converters& registry) {
  registry.add("Slice", convert_slice);
  registry.add("Split", convert_split);
  registry.add("Gather", convert_gather);
  registry.add("GatherElements", [](Op& op) {
    const Sym x = op.input(0);
    op.result(take_along(x, op.input(1), op.integer("axis", 0)));
  });
  registry.add("GatherND", convert_gather_nd);
  registry.add("Pad", convert_pad);
  registry.add("ReverseSequence", convert_reverse_sequence);
  registry.add("Compress", convert_compress);
}

}  // namespace nnferry::mxnet::writing

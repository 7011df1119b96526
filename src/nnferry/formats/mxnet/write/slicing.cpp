// Array functions that take parts of a tensor, or add to its ends.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/mxnet/write/arrays.h"
#include "nnferry/graph/views.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kBeyond = (std::int64_t{1} << 31) - 1;  ///< No axis is as long.

Shape resized(const Sym& x, std::int64_t axis, const Dim& size) {
  Shape shape = x.shape;
  shape[normalize_axis(axis, x.rank())] = size;
  return shape;
}

std::string bound(std::int64_t number) {
  return number >= kBeyond || number <= -kBeyond ? "None" : std::to_string(number);
}

/// `x`, which binds only if its first `head` and its last `tail` elements overlap: together they are longer than it.
Sym if_ends_overlap(const Sym& x, std::int64_t axis, std::int64_t head, std::int64_t tail) {
  const Sym ends = crop(concat({slice(x, axis, 0, head, 1), slice(x, axis, -tail, kEnd, 1)}, axis), axis, 1, 0);
  const Settings settings{{"axes", Ints{axis}}};
  const Sym ruler = x.net->apply("slice_like", {ends, x}, settings, x.dtype, x.shape);
  return x.net->apply("slice_like", {x, ruler}, settings, x.dtype, x.shape);
}

/// Crops what the bounds leave out at any size, and moves them to match. Where nothing is left, `slice_axis` then fails
/// to bind, while `slice` would give a size that MXNet takes as unknown.
Sym crop_to_bounds(const Sym& x, std::int64_t axis, std::int64_t& start, std::int64_t& end, std::int64_t step) {
  start = std::clamp(start, -kBeyond, kBeyond);
  const bool is_open = end >= kBeyond || end <= -kBeyond;
  const bool is_from_edge = step > 0 ? start == -kBeyond || start == 0 : start == kBeyond || start == -1;
  if (!is_open && !is_from_edge && (start < 0) == (step > 0) && (end < 0) != (step > 0))
    return step > 0 ? if_ends_overlap(x, axis, end, -start) : if_ends_overlap(x, axis, start + 1, -end - 1);
  if (!is_open && (start < 0) == (end < 0) && (step > 0 ? start >= end : start <= end))
    fail("MXNet has no empty tensors");
  const std::int64_t front = step > 0 ? std::max<std::int64_t>(start, 0) : (end >= 0 ? end + 1 : 0);
  const std::int64_t back = step > 0 && end < 0 ? -end : 0;
  if (start > -kBeyond && start < kBeyond) start += start >= 0 ? -front : back;
  if (!is_open && step > 0) end = end < 0 ? kBeyond : end - front;
  if (step < 0 && end >= 0) end = -kBeyond;
  return crop(x, axis, front, back);
}

/// Only `slice` clamps its bounds to a free size.
Sym slice_free_axis(const Sym& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  constexpr std::int64_t kMostAxes = 5;
  if (x.rank() > kMostAxes) throw UnknownSize("MXNet slices a free size only up to rank 5");
  if (step > 0 ? start >= kBeyond || end <= -kBeyond || end == 0 : end >= kBeyond || end == -1)
    fail("MXNet has no empty tensors");
  const auto tuple = [&](std::int64_t number) {
    Strings items(axis, "None");
    items.push_back(bound(number));
    return fmt::format("({},)", fmt::join(items, ", "));
  };
  // Going backwards, MXNet does not clamp a start that lies before the first element.
  if (step < 0 && start < -1) throw UnknownSize("where it starts going backwards depends on a free size");
  const Dim size = x.net->symbols().apply("slice", {x.size(axis), start, end, step}, true);
  const Sym cropped = crop_to_bounds(x, axis, start, end, step);
  // oneDNN does not clamp the start, and can fail on a slice of the channels. It leaves float64 alone.
  const Sym plain = step == 1 && x.dtype == DType::Float32 ? cast(cropped, DType::Float64) : cropped;
  const Settings settings{
      {"begin", tuple(start)}, {"end", tuple(end)}, {"step", tuple(std::clamp(step, 1 - kBeyond, kBeyond - 1))}};
  return cast(x.net->apply("slice", {plain}, settings, plain.dtype, resized(x, axis, size)), x.dtype);
}

/// MXNet's own Pad takes the spatial axes of images and volumes of floats.
std::optional<Sym> pad_spatial(const Sym& x, const Ints& starts, const Ints& ends, const Sym& value) {
  if ((x.rank() != 4 && x.rank() != 5) || !is_float(x.dtype) || !value.constant) return std::nullopt;
  const double number = value.constant->floats().front();
  if (std::max({starts[0], starts[1], ends[0], ends[1]}) > 0) return std::nullopt;
  if (!is_spellable(number, x.dtype) && !std::isinf(number)) return std::nullopt;
  Ints widths;
  Shape shape = x.shape;
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    widths.insert(widths.end(), {starts[axis], ends[axis]});
    shape[axis] = shape[axis] + starts[axis] + ends[axis];
  }
  if (shape == x.shape) return x;
  const Settings settings{{"mode", "constant"}, {"pad_width", widths}, {"constant_value", number}};
  return x.net->apply("Pad", {x}, settings, x.dtype, shape);
}

}  // namespace

Sym narrow(const Sym& x, std::int64_t axis, std::int64_t first, std::int64_t count) {
  axis = normalize_axis(axis, x.rank());
  const std::int64_t size = x.size(axis).value().value_or(kBeyond);
  if (count < 1) fail("MXNet has no empty tensors");
  if (first < 0 || first > size - count) fail("it reads beyond the end of axis {}", axis);
  if (count == size) return x;
  if (x.is_foldable()) {
    return x.viewed(view::slice(*x.constant, axis, first, first + count),
                    fmt::format("part {} {} {} of {}", axis, first, count, fmt::join(fixed(x.shape), ",")));
  }
  const Settings settings{{"axis", axis}, {"begin", first}, {"end", first + count}};
  return x.net->apply("slice_axis", {x}, settings, x.dtype, resized(x, axis, count));
}

Sym crop(const Sym& x, std::int64_t axis, std::int64_t front, std::int64_t back) {
  if (front == 0 && back == 0) return x;
  const Dim size = x.size(axis) - front - back;
  if (size.is_static()) return narrow(x, axis, front, fixed(size));
  const Settings settings{
      {"axis", normalize_axis(axis, x.rank())}, {"begin", front}, {"end", back == 0 ? "None" : std::to_string(-back)}};
  return x.net->apply("slice_axis", {x}, settings, x.dtype, resized(x, axis, size));
}

Sym pick(const Sym& x, std::int64_t axis, std::int64_t index) {
  if (index < 0 && !x.size(axis).is_static())
    return take(x, x.net->scalar(DType::Int64, static_cast<double>(index)), axis);
  return squeeze(narrow(x, axis, index < 0 ? index + fixed(x.size(axis)) : index, 1), axis);
}

Sym slice(const Sym& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  axis = normalize_axis(axis, x.rank());
  if (step == 0) fail("a step is zero");
  if (const std::optional<std::int64_t> size = x.size(axis).value()) {
    const SliceRange range = SliceRange::clamp(start, end, step, *size);
    if (range.step == 1 || range.count <= 1) return narrow(x, axis, range.first, range.count);
    return take(x, positions(*x.net, range.count, range.first, range.step), axis);
  }
  if (step == 1 && start >= 0 && start < kBeyond && end >= kBeyond) return crop(x, axis, start, 0);
  if (step == -1 && (start == -1 || start >= kBeyond) && end <= -kBeyond) return flip(x, axis);
  return slice_free_axis(x, axis, start, end, step);
}

Sym take(const Sym& x, const Sym& indices, std::int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  Shape shape = x.shape;
  const Sym list = with_rank(indices, 1);
  shape.insert(shape.erase(shape.begin() + axis), list.shape.begin(), list.shape.end());
  const Sym y = x.net->apply("take", {x, list}, {{"axis", axis}, {"mode", "wrap"}}, x.dtype, shape);
  return indices.rank() == 0 ? squeeze(y, axis) : y;
}

Sym from_front(const Sym& indices, const Dim& size) {
  const Sym whole = cast(indices, DType::Int64);
  return where(less(whole, 0), whole + size_value(*indices.net, size), whole);
}

Sym flat_positions(const Sym& x, const Sym& indices, std::int64_t axis) {
  if (indices.rank() != x.rank()) fail("its indices do not have the rank of its data");
  Net& net = *x.net;
  axis = normalize_axis(axis, x.rank());
  Sym flat;
  for (std::int64_t each = 0; each < x.rank(); ++each) {
    const Sym own =
        each == axis ? from_front(indices, x.size(axis)) : along(positions(net, indices.size(each)), each, x.rank());
    flat = each == 0 ? own : (flat * size_value(net, x.size(each))) + own;
  }
  flat.shape = indices.shape;
  return flat;
}

Sym take_along(const Sym& x, const Sym& indices, std::int64_t axis) {
  return take(flatten(x), flat_positions(x, indices, axis), 0);
}

Sym pad(Sym x, const Ints& pads, const Sym& value) {
  const std::int64_t count = std::ssize(pads) / 2;
  if (count > x.rank()) fail("it has pads for {} axes of {}", count, x.rank());
  Ints starts(x.rank());
  Ints ends(x.rank());
  for (std::int64_t i = 0, axis = x.rank() - count; i < count; ++i, ++axis) {
    starts[axis] = std::clamp<std::int64_t>(pads[i], 0, kBeyond);
    ends[axis] = std::clamp<std::int64_t>(pads[i + count], 0, kBeyond);
  }
  const Sym filling = reshape(as_tensor(value, x), {});
  if (std::optional<Sym> padded = pad_spatial(x, starts, ends, filling)) {
    x = *std::move(padded);
  } else {
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      Syms parts{x};
      if (starts[axis] > 0) parts.insert(parts.begin(), expand(filling, resized(x, axis, starts[axis])));
      if (ends[axis] > 0) parts.push_back(expand(filling, resized(x, axis, ends[axis])));
      x = concat(parts, axis);
    }
  }
  const auto cut = [](std::int64_t amount) { return -std::clamp<std::int64_t>(amount, -kBeyond, 0); };
  for (std::int64_t i = 0; i < count; ++i) x = crop(x, i - count, cut(pads[i]), cut(pads[i + count]));
  return x;
}

}  // namespace nnferry::mxnet::writing

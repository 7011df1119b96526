// Array functions that keep every element.

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/formats/mxnet/write/arrays.h"
#include "nnferry/graph/views.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kMostAxes = 6;  ///< Of `transpose`, and of whatever oneDNN is given.

bool is_free(const Dim& size) { return !size.is_static(); }

/// Reshape's codes for a shape with several free sizes. A cursor runs over the input's sizes: 0 copies one, -3 joins
/// two, and -4 splits one. -1 may stand once for what is left, but not after a split: MXNet then sets another axis.
std::optional<Ints> reshape_codes(const Shape& from, const Shape& to, std::optional<std::size_t> rest) {
  Ints codes;
  for (std::size_t axis = 0, cursor = 0; axis < to.size(); ++axis, ++cursor) {
    const Dim& size = to[axis];
    const bool has_next = axis + 1 < to.size() && !(is_free(size) && is_free(to[axis + 1]));
    if (cursor < from.size() && from[cursor] == size) {
      codes.push_back(size.value().value_or(0));
    } else if (cursor + 1 < from.size() && from[cursor] * from[cursor + 1] == size) {
      codes.push_back(-3);
      ++cursor;
    } else if (cursor < from.size() && has_next && size * to[axis + 1] == from[cursor]) {
      codes.insert(codes.end(), {-4, size.value().value_or(-1), to[++axis].value().value_or(-1)});
    } else if (is_free(size) && (rest.value_or(axis) != axis || codes.size() != axis)) {
      return std::nullopt;
    } else {
      if (is_free(size)) rest = axis;
      codes.push_back(size.value().value_or(-1));
    }
  }
  return codes;
}

/// The same node under a shape that MXNet holds alike.
Sym relabelled(Sym x, Shape shape) {
  x.shape = std::move(shape);
  if (x.constant) x.constant = x.constant->reshaped(fixed(x.shape));
  return x;
}

}  // namespace

Sym reshape(const Sym& x, Shape shape) {
  std::optional<std::size_t> rest;
  const auto is_open = [](const Dim& size) { return is_free(size) || size == -1; };
  const bool has_one_open = std::ranges::count_if(shape, is_open) == 1;
  // A lone size that is not known is what the others leave, whatever it was given as.
  const auto open = has_one_open ? std::ranges::find_if(shape, is_open) : std::ranges::find(shape, Dim(-1));
  if (open != shape.end()) {
    *open = 1;
    const std::optional<Dim> quotient = product(x.shape).divided_by(product(shape));
    *open = quotient.value_or(Dim::size());
    if (!quotient) rest = open - shape.begin();
  }
  if (shape == x.shape) return x;
  const Dim count = product(shape);
  if (const Dim had = product(x.shape); had.is_static() && (count.is_static() ? count != had : has_one_open))
    fail("it cannot give {} elements that shape", had.to_string());
  if (count == 1 && x.rank() <= 1 && shape.size() <= 1 && product(x.shape) == 1) return relabelled(x, shape);
  if (x.is_foldable() && count.is_static()) return x.viewed(x.constant->reshaped(fixed(shape)), "reshape");

  // oneDNN takes on the Reshape of up to four axes, whatever the rank of the result.
  if (std::ssize(shape) > kMostAxes && x.rank() <= 4) {
    if (rest) shape[*rest] = -1;
    return reshape(unsqueeze(x, x.rank()), shape);
  }

  std::optional<Ints> codes = held_dims(shape);
  std::ranges::replace(*codes, 0, -1);
  if (std::ranges::count(*codes, -1) > 1) codes = reshape_codes(x.shape, shape, rest);
  if (codes) return x.net->apply("Reshape", {x}, {{"shape", *codes}}, x.dtype, shape);
  // This one works in place, and oneDNN would go on seeing the old shape. It leaves float64 alone.
  const Sym plain = x.dtype == DType::Float32 ? cast(x, DType::Float64) : x;
  const Sym like = expand(x.net->scalar(plain.dtype, 0), shape);
  return cast(x.net->apply("reshape_like", {plain, like}, {}, plain.dtype, shape), x.dtype);
}

Sym flatten(const Sym& x) { return reshape(x, {-1}); }

Sym unsqueeze(const Sym& x, std::int64_t axis) {
  axis = normalize_axis(axis, x.rank() + 1);
  Shape shape = x.shape;
  shape.insert(shape.begin() + axis, 1);
  if (x.rank() == 0 || x.is_foldable()) return reshape(x, shape);
  return x.net->apply("expand_dims", {x}, {{"axis", axis}}, x.dtype, shape);
}

Sym squeeze(const Sym& x, std::int64_t axis) {
  axis = normalize_axis(axis, x.rank());
  Shape shape = x.shape;
  shape.erase(shape.begin() + axis);
  if (shape.empty() || x.is_foldable()) return reshape(x, shape);
  return x.net->apply("squeeze", {x}, {{"axis", Ints{axis}}}, x.dtype, shape);
}

Sym with_rank(Sym x, std::int64_t rank) {
  if (x.rank() < rank && std::ranges::count_if(x.shape, is_free) <= 1) {
    Shape shape = x.shape;
    shape.insert(shape.begin(), rank - x.rank(), 1);
    return reshape(x, shape);
  }
  while (x.rank() < rank) x = unsqueeze(x, 0);
  return x;
}

Sym along(const Sym& list, std::int64_t axis, std::int64_t rank) {
  Shape shape(rank - normalize_axis(axis, rank), 1);
  shape[0] = -1;
  return reshape(list, shape);
}

Sym transpose(const Sym& x, const Ints& permutation) {
  if (!std::ranges::is_permutation(permutation, iota(x.rank()))) fail("its permutation does not fit its input");
  if (std::ranges::is_sorted(permutation)) return x;
  if (x.is_foldable())
    return x.viewed(view::transpose(*x.constant, permutation), fmt::format("{}", fmt::join(permutation, ",")) + "T" +
                                                                   fmt::format("{}", fmt::join(fixed(x.shape), ",")));
  if (x.rank() <= kMostAxes) {
    Shape shape;
    for (const std::int64_t axis : permutation) shape.push_back(x.shape[axis]);
    return x.net->apply("transpose", {x}, {{"axes", permutation}}, x.dtype, shape);
  }
  Sym y = x;
  Ints order = iota(x.rank());
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const std::int64_t other = std::ranges::find(order, permutation[axis]) - order.begin();
    if (other == axis) continue;
    Shape shape = y.shape;
    std::swap(shape[axis], shape[other]);
    std::swap(order[axis], order[other]);
    y = x.net->apply("SwapAxis", {y}, {{"dim1", axis}, {"dim2", other}}, x.dtype, shape);
  }
  return y;
}

Sym move_axis(const Sym& x, std::int64_t from, std::int64_t to) {
  from = normalize_axis(from, x.rank());
  Ints permutation = iota(x.rank());
  permutation.erase(permutation.begin() + from);
  permutation.insert(permutation.begin() + normalize_axis(to, x.rank()), from);
  return transpose(x, permutation);
}

Sym concat(const Syms& parts, std::int64_t axis) {
  if (parts.empty()) fail("MXNet has no empty tensors");
  const Sym& first = parts.front();
  axis = normalize_axis(axis, first.rank());
  if (parts.size() == 1) return first;
  Shape shape = first.shape;
  shape[axis] = 0;
  for (const Sym& part : parts) {
    if (part.rank() != first.rank() || part.dtype != first.dtype) fail("what it joins differs in rank or type");
    for (std::int64_t each = 0; each < first.rank(); ++each) {
      if (each == axis || part.shape[each].is_static())
        shape[each] = each == axis ? shape[each] + part.shape[each] : part.shape[each];
    }
  }
  if (!std::ranges::all_of(parts, &Sym::is_foldable)) {
    // oneDNN leaves float64 alone.
    const DType dtype = first.rank() > kMostAxes && first.dtype == DType::Float32 ? DType::Float64 : first.dtype;
    Syms inputs;
    for (const Sym& part : parts) inputs.push_back(cast(part, dtype));
    const Settings settings{{"dim", axis}, {"num_args", std::ssize(parts)}};
    return cast(first.net->apply("Concat", inputs, settings, dtype, shape), first.dtype);
  }
  std::vector<Tensor> tensors;
  std::string step = fmt::format("join {}", axis);
  for (const Sym& part : parts) {
    tensors.push_back(*part.constant);
    step += fmt::format(" {} {:?}", fmt::join(fixed(part.shape), ","),
                        part.identity.empty() ? part.constant->bytes()->read_all() : part.identity);
  }
  return first.viewed(view::concat(tensors, axis), step);
}

Sym stack(Syms parts, std::int64_t axis) {
  for (Sym& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Sym flip(const Sym& x, std::int64_t axis) {
  if (x.size(axis) == 1) return x;
  return x.net->apply("reverse", {x}, {{"axis", Ints{normalize_axis(axis, x.rank())}}}, x.dtype, x.shape);
}

}  // namespace nnferry::mxnet::writing

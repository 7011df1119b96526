// No operator of MXNet takes a shape from the elements of a tensor. A free size is copied from an axis that has it.

#include <algorithm>

#include "nnferry/formats/mxnet/write/arrays.h"

namespace nnferry::mxnet::writing {
namespace {

Sym ones(Net& net, const Dim& size) { return expand(net.scalar(DType::Int64, 1), {size}); }

/// A tensor with an axis of `size`, made from the tensors that there are: by a product, a sum or a fixed difference.
std::optional<Sym> make_carrier(Net& net, const Dim& size) {
  for (std::size_t i = 0, count = net.carriers().size(); i < count; ++i) {
    const Dim known = net.carriers()[i].size;
    const auto is_at_hand = [&](const Dim& part) {
      return part.is_static() ? part.at_least(1) : net.carrier(part).has_value();
    };
    const Dim rest = size - known;
    if (is_at_hand(rest)) return concat({ones(net, known), ones(net, rest)}, 0);
    if (rest.is_static()) return crop(ones(net, known), 0, -fixed(rest), 0);
    if (const std::optional<Dim> share = known.divided_by(size); share && share->is_static() && share->at_least(1))
      return reshape(ones(net, known), {-1, *share});
    // Each factor lowers the degree, so this ends.
    if (const std::optional<Dim> factor = size.divided_by(known); factor && factor->at_least(0))
      return flatten(expand(net.scalar(DType::Int64, 1), {known, *factor}));
  }
  return std::nullopt;
}

Net::Carrier carrier_of(Net& net, const Dim& size) {
  if (std::optional<Net::Carrier> carrier = net.carrier(size)) return *std::move(carrier);
  if (std::optional<Sym> made = make_carrier(net, size)) return {*std::move(made), 0, size};
  throw UnknownSize("MXNet needs a size here that is known only at run time");
}

/// Repeats an axis of size 1.
Sym stretch(const Sym& x, std::int64_t axis, const Dim& size) {
  Net& net = *x.net;
  Shape shape = x.shape;
  shape[axis] = size;
  if (size.is_static())
    return net.apply("broadcast_axis", {x}, {{"axis", Ints{axis}}, {"size", Ints{fixed(size)}}}, x.dtype, shape);
  const Net::Carrier carrier = carrier_of(net, size);
  const Settings axes{{"lhs_axes", Ints{axis}}, {"rhs_axes", Ints{carrier.axis}}};
  return net.apply("broadcast_like", {x, carrier.tensor}, axes, x.dtype, shape);
}

}  // namespace

Shape broadcast_shape(Net& net, const Shape& a, const Shape& b) {
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const std::int64_t first = a[a.size() - back].value().value_or(1);
    const std::int64_t second = b[b.size() - back].value().value_or(1);
    if (first != second && first != 1 && second != 1) fail("the sizes {} and {} do not broadcast", first, second);
  }
  return net.symbols().broadcast(a, b);
}

Sym expand(Sym x, const Shape& shape) {
  Net& net = *x.net;
  const Shape result = broadcast_shape(net, x.shape, shape);
  x = with_rank(x, std::ssize(result));
  for (std::int64_t axis = x.rank() - 1, i = std::ssize(shape) - 1; i >= 0; --axis, --i) {
    const Dim& size = shape[i];
    if (size == 1 || size == x.size(axis)) continue;
    if (x.size(axis) == 1) {
      x = stretch(x, axis, size);
    } else if (!x.size(axis).is_static()) {  // Either may turn out to be 1.
      Shape grown = x.shape;
      grown[axis] = result[axis];
      const Sym factors = along(expand(net.scalar(x.dtype, 1), {size}), axis, x.rank());
      x = net.apply("broadcast_mul", {x, factors}, {}, x.dtype, grown);
    }
  }
  return x;
}

Sym positions(Net& net, const Dim& count, std::int64_t start, std::int64_t step) {
  if (count.is_static() && fixed(count) <= Net::kSmall) {
    Ints numbers = iota(fixed(count));
    for (std::int64_t& number : numbers) number = start + (number * step);
    return net.constant(Tensor::of(numbers));
  }
  const Sym counter = count.is_static()
                          ? net.apply("_arange", {}, {{"start", 0}, {"stop", fixed(count)}, {"dtype", DType::Int64}},
                                      DType::Int64, {count})
                          : cumulative_sum(ones(net, count), 0) - 1;
  return (counter * size_value(net, step)) + size_value(net, start);
}

Sym size_value(Net& net, const Dim& size) {
  if (size.is_static()) return net.constant(Tensor::from_ints(DType::Int64, {}, {fixed(size)}));
  const Net::Carrier carrier = carrier_of(net, size);
  return pick(net.apply("shape_array", {carrier.tensor}, {}, DType::Int64, {carrier.tensor.rank()}), 0, carrier.axis);
}

}  // namespace nnferry::mxnet::writing

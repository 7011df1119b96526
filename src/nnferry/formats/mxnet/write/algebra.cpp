// Array functions that sum or multiply along axes.

#include <algorithm>

#include "nnferry/formats/mxnet/write/arrays.h"

namespace nnferry::mxnet::writing {
namespace {

Shape batch_of(const Sym& x) { return {x.shape.begin(), x.shape.end() - 2}; }

void check_inner(const Dim& a, const Dim& b) {
  if (a.is_static() && b.is_static() && a != b) fail("its inner sizes are {} and {}", a.to_string(), b.to_string());
}

Sym batched_product(const Sym& a, const Sym& b) {
  // MXNet multiplies matrices only of floats.
  if (!is_float(a.dtype)) return reduce("sum", unsqueeze(a, -1) * unsqueeze(b, -3), {-2}, false);
  const auto spread = [](const Sym& x, const Sym& other) {
    Shape shape = batch_of(other);
    shape.insert(shape.end(), {1, 1});
    return expand(x, shape);
  };
  Shape shape = broadcast_shape(*a.net, batch_of(a), batch_of(b));
  shape.insert(shape.end(), {a.size(-2), b.size(-1)});
  return a.net->apply("batch_dot", {spread(a, b), spread(b, a)}, {}, a.dtype, shape);
}

}  // namespace

Ints axes_from(std::int64_t first, std::int64_t rank) {
  Ints axes = iota(rank - first);
  for (std::int64_t& axis : axes) axis += first;
  return axes;
}

Ints sorted_axes(Ints axes, std::int64_t rank) {
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

Sym reduce(std::string_view op, Sym x, Ints axes, bool keeps_axes) {
  constexpr std::int64_t kMostAxes = 5;
  axes = sorted_axes(std::move(axes), x.rank());
  while (!axes.empty()) {
    const Ints now(x.rank() > kMostAxes ? axes.end() - 1 : axes.begin(), axes.end());
    axes.resize(axes.size() - now.size());
    Shape shape;
    for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
      const bool is_reduced = std::ranges::binary_search(now, axis);
      if (!is_reduced || keeps_axes) shape.push_back(is_reduced ? 1 : x.size(axis));
    }
    x = x.net->apply(op, {x}, {{"axis", now}, {"keepdims", keeps_axes}}, x.dtype, shape);
  }
  return x;
}

Sym arg_extreme(const Sym& x, std::int64_t axis, bool largest) {
  axis = normalize_axis(axis, x.rank());
  if (x.dtype == DType::Int64) {
    const Sym is_extreme = equal(x, reduce(largest ? "max" : "min", x, {axis}, true));
    return arg_extreme(is_extreme, axis, true);
  }
  // MXNet gives the position in the type of the elements.
  const bool fits_float32 = x.dtype != DType::Int32 && x.size(axis).value().value_or(1 << 30) <= (1 << 24);
  const Sym real = cast(x, x.dtype != DType::Float64 && fits_float32 ? DType::Float32 : DType::Float64);
  Shape shape = x.shape;
  shape[axis] = 1;
  const Settings settings{{"axis", axis}, {"keepdims", true}};
  return cast(x.net->apply(largest ? "argmax" : "argmin", {real}, settings, real.dtype, shape), DType::Int64);
}

Sym cumulative_sum(const Sym& x, std::int64_t axis) {
  return x.net->apply("_np_cumsum", {x}, {{"axis", normalize_axis(axis, x.rank())}}, x.dtype, x.shape);
}

Sym dense(const Sym& x, const Sym& weight, const std::optional<Sym>& bias) {
  if (weight.rank() != 2) fail("its weight is no matrix");
  check_inner(x.size(-1), weight.size(1));
  // oneDNN keeps its own copy of a layer's weight and bias, so they must never change.
  if (!is_float(x.dtype) || !weight.constant || x.rank() < 2) {
    const Sym y = matmul(x, transpose(weight, {1, 0}));
    return bias ? y + *bias : y;
  }
  if (bias && !bias->constant) return dense(x, weight) + *bias;
  Shape shape = x.shape;
  shape.back() = weight.size(0);
  const Settings settings{{"num_hidden", fixed(weight.size(0))}, {"no_bias", !bias}, {"flatten", false}};
  return x.net->apply("FullyConnected", bias ? Syms{x, weight, *bias} : Syms{x, weight}, settings, x.dtype, shape);
}

Sym matmul(const Sym& a, const Sym& b) {
  if (a.rank() == 0 || b.rank() == 0) fail("it multiplies a scalar");
  if (b.rank() == 1) return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  if (a.rank() == 1) return squeeze(matmul(unsqueeze(a, 0), b), -2);
  check_inner(a.size(-1), b.size(-2));
  if (b.rank() > 2 || !is_float(a.dtype)) return batched_product(a, b);
  if (b.is_foldable()) {
    const Sym weight = transpose(b, {1, 0});
    return dense(a, weight);
  }
  Shape shape = a.shape;
  shape.back() = b.size(1);
  return a.net->apply("dot", {a, b}, {}, a.dtype, shape);
}

}  // namespace nnferry::mxnet::writing

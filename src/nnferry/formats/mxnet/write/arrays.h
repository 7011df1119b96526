#pragma once

#include <cstdint>
#include <limits>
#include <string_view>

#include "nnferry/formats/mxnet/write/net.h"
#include "nnferry/graph/questions.h"

/// Array functions with numpy's meaning, of any rank and with free sizes. Each picks those of MXNet's operators that
/// are exact in both of its CPU back ends. Axes may count from the back. Truth values are uint8.
namespace nnferry::mxnet::writing {

// Layout: layout.cpp.

/// One size may be -1.
Sym reshape(const Sym& x, Shape shape);
Sym flatten(const Sym& x);
Sym unsqueeze(const Sym& x, std::int64_t axis);
Sym squeeze(const Sym& x, std::int64_t axis);
/// Adds axes in front.
Sym with_rank(Sym x, std::int64_t rank);
/// A list, shaped so that it broadcasts along `axis` of a tensor of `rank`.
Sym along(const Sym& list, std::int64_t axis, std::int64_t rank);
Sym transpose(const Sym& x, const Ints& permutation);
Sym move_axis(const Sym& x, std::int64_t from, std::int64_t to);
Sym concat(const Syms& parts, std::int64_t axis);
Sym stack(Syms parts, std::int64_t axis);
Sym flip(const Sym& x, std::int64_t axis);

// Parts: slicing.cpp.

/// `count` elements from `first`, which must all be there.
Sym narrow(const Sym& x, std::int64_t axis, std::int64_t first, std::int64_t count);
/// Takes elements off both ends.
Sym crop(const Sym& x, std::int64_t axis, std::int64_t front, std::int64_t back);
/// One position, without its axis.
Sym pick(const Sym& x, std::int64_t axis, std::int64_t index);
/// Python's `start:end:step`.
Sym slice(const Sym& x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step);
/// Indices may count from the back.
Sym take(const Sym& x, const Sym& indices, std::int64_t axis);
/// `indices` has the rank of `x`, and gives the result its shape.
Sym take_along(const Sym& x, const Sym& indices, std::int64_t axis);
/// Where in the flattened `x` each of the indices of `take_along` points.
Sym flat_positions(const Sym& x, const Sym& indices, std::int64_t axis);
/// Indices as int64, with `size` added to the negative ones.
Sym from_front(const Sym& indices, const Dim& size);
/// `pads` has the starts and then the ends of the last axes. A negative one crops.
Sym pad(Sym x, const Ints& pads, const Sym& value);

// Free sizes: sizes.cpp.

/// Broadcasts `x` and `shape` together.
Sym expand(Sym x, const Shape& shape);
/// `start`, `start + step` and so on, as int64.
Sym positions(Net& net, const Dim& count, std::int64_t start = 0, std::int64_t step = 1);
/// A size as an int64 scalar.
Sym size_value(Net& net, const Dim& size);
Shape broadcast_shape(Net& net, const Shape& a, const Shape& b);

// Arithmetic: arithmetic.cpp. Operands have one type, and are broadcast.

Sym cast(const Sym& x, DType to);
/// `x` as a tensor, of the type of `like` if it is a plain number.
Sym as_tensor(const Sym& x, const Sym& like);
/// One of MXNet's functions of a float, by its name.
Sym unary(std::string_view op, const Sym& x);
Sym operator-(const Sym& x);
Sym operator+(const Sym& a, const Sym& b);
Sym operator-(const Sym& a, const Sym& b);
Sym operator*(const Sym& a, const Sym& b);
/// Truncates integers.
Sym operator/(const Sym& a, const Sym& b);
/// With the sign of `a`.
Sym truncated_mod(const Sym& a, const Sym& b);
/// With the sign of `b`.
Sym floored_mod(const Sym& a, const Sym& b);
/// Of floats.
Sym power(const Sym& a, const Sym& b);
Sym absolute(const Sym& x);
Sym round_to_even(const Sym& x);
Sym relu(const Sym& x);
Sym softplus(const Sym& x);
Sym elu(const Sym& x, double alpha);
/// These three pass a NaN on.
Sym maximum(const Sym& a, const Sym& b);
Sym minimum(const Sym& a, const Sym& b);
Sym clamp(const Sym& x, const Sym& low, const Sym& high);

Sym equal(const Sym& a, const Sym& b);
Sym unequal(const Sym& a, const Sym& b);
Sym less(const Sym& a, const Sym& b);
Sym less_or_equal(const Sym& a, const Sym& b);
Sym greater(const Sym& a, const Sym& b);
Sym greater_or_equal(const Sym& a, const Sym& b);
Sym where(const Sym& condition, const Sym& yes, const Sym& no);

/// Whether MXNet reads a setting back as this number.
bool is_spellable(double number, DType dtype);

// Sums and products: algebra.cpp.

/// `op` is `sum`, `prod`, `max`, `min` or, for floats, `mean`.
Sym reduce(std::string_view op, Sym x, Ints axes, bool keeps_axes);
/// The axes from `first` on.
Ints axes_from(std::int64_t first, std::int64_t rank);
/// Counted from the front, in rising order, and each once.
Ints sorted_axes(Ints axes, std::int64_t rank);
/// The first position of the largest or the smallest element, on an axis that stays with size 1.
Sym arg_extreme(const Sym& x, std::int64_t axis, bool largest);
Sym cumulative_sum(const Sym& x, std::int64_t axis);
Sym matmul(const Sym& a, const Sym& b);
/// `x` times the transpose of the matrix `weight`, plus a `bias` that is one number for each of its rows.
Sym dense(const Sym& x, const Sym& weight, const std::optional<Sym>& bias = std::nullopt);

}  // namespace nnferry::mxnet::writing

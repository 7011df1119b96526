#include "nnferry/mxnet/write/window.h"

#include <algorithm>

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kLargest = std::int64_t{1} << 30;

Ints read_list(Op& op, std::string_view name, std::size_t count, std::int64_t fallback, std::int64_t least) {
  Ints values = op.ints(name);
  if (values.empty()) values.assign(count, fallback);
  if (values.size() != count) fail("{} has {} entries, but needs {}", name, values.size(), count);
  if (std::ranges::min(values) < least || std::ranges::max(values) > kLargest) fail("{} is out of range", name);
  return values;
}

}  // namespace

Window Window::read_explicit(Op& op, Ints kernel) {
  const std::size_t rank = kernel.size();
  if (rank == 0 || std::ranges::min(kernel) < 1 || std::ranges::max(kernel) > kLargest)
    fail("its kernel is out of range");
  return {std::move(kernel), read_list(op, "strides", rank, 1, 1), read_list(op, "dilations", rank, 1, 1),
          read_list(op, "pads", 2 * rank, 0, 0)};
}

Window Window::read(Op& op, Ints kernel, const Sym& x) {
  Window window = read_explicit(op, std::move(kernel));
  if (x.rank() != window.rank() + 2) fail("its kernel does not fit its input");
  const std::string mode = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode != "NOTSET") std::ranges::fill(window.pads, 0);
  for (std::int64_t axis = 0; mode.starts_with("SAME") && axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const Dim& size = x.size(axis + 2);
    // The padding depends on the size only through its remainder by the stride.
    const std::int64_t rest = window.span(axis) == 1 || size.divided_by(stride) ? 0 : fixed(size) % stride;
    const std::int64_t total = std::max<std::int64_t>(0, window.span(axis) - (rest == 0 ? stride : rest));
    window.pads[axis] = mode == "SAME_LOWER" ? total - (total / 2) : total / 2;
    window.pads[axis + window.rank()] = total - window.pads[axis];
  }
  return window;
}

Ints Window::even_pads() const {
  Ints even;
  for (std::int64_t axis = 0; axis < rank(); ++axis) even.push_back(std::min(pads[axis], pads[axis + rank()]));
  return even;
}

Shape Window::result_shape(const Sym& x, const Dim& channels) const {
  Shape shape{x.size(0), channels};
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    const Dim room = x.size(axis + 2) + pads[axis] + pads[axis + rank()] - span(axis);
    if (room.is_static() && fixed(room) < 0) fail("its kernel is larger than its input");
    if (room.is_static() || strides[axis] == 1) {
      shape.push_back(room.is_static() ? (fixed(room) / strides[axis]) + 1 : room + 1);
    } else {
      shape.push_back(x.net->symbols().apply("steps", {room, strides[axis]}, true));
    }
  }
  return shape;
}

}  // namespace nnferry::mxnet::writing

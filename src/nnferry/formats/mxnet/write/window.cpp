#include "nnferry/formats/mxnet/write/window.h"

#include <algorithm>

namespace nnferry::mxnet::writing {

Window window_over(Op& op, Ints kernel, const Sym& x) {
  Window window = read_window(op, std::move(kernel), x.shape);
  if (!window.knows_pads()) throw UnknownSize("its padding depends on a free size");
  return window;
}

Ints shared_pads(const Window& window) {
  Ints shared = window.starts();
  std::ranges::transform(shared, window.ends(), shared.begin(), std::ranges::min);
  return shared;
}

Shape shape_after(const Window& window, const Sym& x, const Dim& channels) {
  Shape shape{x.size(0), channels};
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const Dim room = x.size(axis + 2) + window.pads[axis] + window.pads[axis + window.rank()] - window.span(axis);
    if (room.is_static() && fixed(room) < 0) fail("its kernel is larger than its input");
    if (room.is_static() || window.strides[axis] == 1) {
      shape.push_back(room.is_static() ? (fixed(room) / window.strides[axis]) + 1 : room + 1);
    } else {
      shape.push_back(x.net->symbols().apply("steps", {room, window.strides[axis]}, true));
    }
  }
  return shape;
}

}  // namespace nnferry::mxnet::writing

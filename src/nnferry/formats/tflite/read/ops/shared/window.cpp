#include "nnferry/formats/tflite/read/ops/shared/window.h"

namespace nnferry::tflite {

Ints per_axis(Op& op, std::string_view name, std::size_t rank, std::int64_t fallback) {
  Ints all;
  for (const char axis : std::string_view("dhw").substr(3 - rank))
    all.push_back(op.integer(fmt::format("{}_{}", name, axis), fallback));
  return all;
}

Window window_over(const Term& x, Ints kernel, Ints strides, Ints dilations, bool is_same) {
  Window window = Window::checked(std::move(kernel), std::move(strides), std::move(dilations), {});
  if (x.rank() != window.rank() + 2) fail("its input has {} axes, not {}", x.rank(), window.rank() + 2);
  if (is_same) window.pad_as_same(x.value()->type.shape);
  return window;
}

bool has_same_padding(Op& op) { return op.integer("padding", 0) == 0; }

}  // namespace nnferry::tflite

#include "nnferry/formats/torch/write/ops/shared/window.h"

#include <algorithm>

namespace nnferry::pytorch {

Expr pads_for(const Window& window, const Expr& x) {
  if (window.knows_pads()) return py::ints(window.pads);
  Ints spans;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) spans.push_back(window.span(axis));
  return helper("same_pads",
                {x, py::ints(spans), py::ints(window.strides), kw_unless(!window.pads_more_at_start, "lower", true)});
}

Ints kernel_of(Op& op, std::size_t weight) {
  if (std::optional<Ints> kernel = read_kernel(op, op.type(weight).shape)) return *std::move(kernel);
  fail("the size of its kernel is known only at run time");
}

Expr compact(const Ints& values) {
  const bool is_uniform = !values.empty() && std::ranges::count(values, values[0]) == std::ssize(values);
  return is_uniform ? Expr(values[0]) : py::ints(values);
}

Exprs torch_pad_order(const Exprs& pads) {
  const std::size_t rank = pads.size() / 2;
  Exprs ordered;
  for (std::size_t axis = rank; axis > 0; --axis)
    ordered.insert(ordered.end(), {pads[axis - 1], pads[axis - 1 + rank]});
  while (!ordered.empty() && ordered.back().as_int() == 0 && ordered[ordered.size() - 2].as_int() == 0)
    ordered.resize(ordered.size() - 2);
  return ordered;
}

}  // namespace nnferry::pytorch

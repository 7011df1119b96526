#include "nnferry/torch/window.h"

#include <algorithm>

namespace nnferry::pytorch {
namespace {

Ints read_list(Op& op, std::string_view name, std::size_t count, std::int64_t fallback, std::int64_t least) {
  Ints values = op.ints(name);
  if (values.empty()) values.assign(count, fallback);
  if (values.size() != count) fail("{} has {} entries, but needs {}", name, values.size(), count);
  if (std::ranges::min(values) < least || std::ranges::max(values) > Window::kLargest) fail("{} is out of range", name);
  return values;
}

}  // namespace

Window Window::read_explicit(Op& op, Ints kernel) {
  const std::size_t rank = kernel.size();
  if (rank == 0 || std::ranges::min(kernel) < 1) fail("its kernel is empty");
  if (std::ranges::max(kernel) > kLargest) fail("its kernel is too large");
  return {std::move(kernel), read_list(op, "strides", rank, 1, 1), read_list(op, "dilations", rank, 1, 1),
          read_list(op, "pads", 2 * rank, 0, 0)};
}

Window Window::read(Op& op, Ints kernel) {
  Window window = read_explicit(op, std::move(kernel));
  const std::string mode = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "NOTSET") return window;
  window.pads_more_at_start = mode == "SAME_LOWER";
  window.pads.reset();
  Ints pads(2 * window.rank());
  for (std::size_t axis = 0; mode != "VALID" && axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const std::optional<std::int64_t> size = op.dim(0, static_cast<std::int64_t>(axis) + 2).value();
    if (!size && stride > 1 && window.span(axis) > 1) return window;
    const std::int64_t last_step = (((size.value_or(1) % stride) + stride - 1) % stride) + 1;
    const std::int64_t total = std::max<std::int64_t>(0, window.span(axis) - last_step);
    pads[axis] = window.pads_more_at_start ? total - (total / 2) : total / 2;
    pads[axis + window.rank()] = total - pads[axis];
  }
  window.pads = std::move(pads);
  return window;
}

bool Window::is_dilated() const { return std::ranges::max(dilations) > 1; }

std::optional<Ints> Window::even_pads() const {
  if (!pads) return std::nullopt;
  const auto middle = pads->begin() + std::ssize(kernel);
  return std::equal(pads->begin(), middle, middle) ? std::optional(Ints(pads->begin(), middle)) : std::nullopt;
}

Expr Window::pads_for(const Expr& x) const {
  if (pads) return py::ints(*pads);
  Ints spans;
  for (std::size_t axis = 0; axis < rank(); ++axis) spans.push_back(span(axis));
  return helper("same_pads", {x, py::ints(spans), py::ints(strides), kw_unless(!pads_more_at_start, "lower", true)});
}

Ints kernel_of(Op& op, std::size_t weight) {
  const std::optional<Shape>& shape = op.type(weight).shape;
  Ints stated = op.ints("kernel_shape");
  const std::optional<Ints> sizes =
      shape && shape->size() > 2 ? static_values({shape->begin() + 2, shape->end()}) : std::nullopt;
  if (!sizes && stated.empty()) fail("the size of its kernel is known only at run time");
  if (sizes && !stated.empty() && stated != *sizes) fail("kernel_shape does not fit its weight");
  return sizes.value_or(stated);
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

#include "nnferry/convert/window_attributes.h"

#include <algorithm>

namespace nnferry {
namespace {

std::string read_mode(AttributeReader& node) {
  return node.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
}

}  // namespace

std::optional<Ints> read_kernel(AttributeReader& node, const std::optional<Shape>& weight) {
  Ints stated = node.ints("kernel_shape");
  std::optional<Ints> sizes =
      weight && weight->size() > 2 ? static_values({weight->begin() + 2, weight->end()}) : std::nullopt;
  if (sizes && !stated.empty() && stated != *sizes) fail("kernel_shape does not fit its weight");
  return stated.empty() ? std::move(sizes) : std::move(stated);
}

Window read_explicit_window(AttributeReader& node, Ints kernel) {
  return Window::checked(std::move(kernel), node.ints("strides"), node.ints("dilations"), node.ints("pads"));
}

Window read_window(AttributeReader& node, Ints kernel, const std::optional<Shape>& input) {
  Window window = read_explicit_window(node, std::move(kernel));
  if (input && std::ssize(*input) != window.rank() + 2) fail("its kernel does not fit its input");
  const std::string mode = read_mode(node);
  window.pads_more_at_start = mode == "SAME_LOWER";
  if (mode == "VALID") std::ranges::fill(window.pads, 0);
  if (mode.starts_with("SAME")) window.pad_as_same(input);
  return window;
}

Trimming read_trimming(AttributeReader& node, const Window& window, const std::optional<Shape>& input) {
  const std::int64_t rank = window.rank();
  if (input && std::ssize(*input) != rank + 2) fail("its kernel does not fit its input");
  const std::string mode = read_mode(node);
  Trimming result{node.ints("output_padding", Ints(rank)), node.ints("output_shape"), mode == "SAME_UPPER"};
  Ints& wanted = result.wanted;
  if (std::ssize(wanted) == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  const auto fits = [&](const Ints& list) {
    return std::ssize(list) == rank && std::ranges::min(list) >= 0 && std::ranges::max(list) <= Window::kLargest;
  };
  if (!fits(result.extra) || (!wanted.empty() && !fits(wanted)))
    fail("output_padding or output_shape does not fit its kernel");

  Ints amounts = mode == "NOTSET" ? window.pads : Ints(2 * rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    if (!wanted.empty() || mode.starts_with("SAME")) {
      const std::int64_t stride = window.strides[axis];
      const std::optional<std::int64_t> size = input ? (*input)[axis + 2].value() : std::nullopt;
      if (!wanted.empty() && (!size || *size > Window::kLargest)) return result;
      const std::int64_t surplus =
          window.span(axis) + result.extra[axis] - stride + (wanted.empty() ? 0 : (*size * stride) - wanted[axis]);
      const std::int64_t total = std::max<std::int64_t>(surplus, 0);
      amounts[axis] = result.cuts_more_at_end ? total / 2 : total - (total / 2);
      amounts[axis + rank] = (wanted.empty() ? total : surplus) - amounts[axis];
    }
    amounts[axis + rank] -= result.extra[axis];
  }
  result.amounts = std::move(amounts);
  return result;
}

}  // namespace nnferry

#include "nnferry/paddle/spatial.h"

#include <algorithm>

#include "nnferry/paddle/operands.h"

namespace nnferry::paddle {
namespace {

/// Paddle lists one padding for both ends of each axis, or the two ends axis by axis.
Ints explicit_pads(const Ints& listed, std::size_t rank) {
  if (listed.size() != rank && listed.size() != 2 * rank) fail("it has {} paddings for {} axes", listed.size(), rank);
  Ints pads(2 * rank);
  const std::size_t per_axis = listed.size() / rank;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    pads[axis] = listed[axis * per_axis];
    pads[axis + rank] = listed[((axis + 1) * per_axis) - 1];
  }
  for (const std::int64_t pad : pads) {
    if (pad < 0 || pad > kLargestSetting) fail("a padding is {}", pad);
  }
  return pads;
}

std::optional<Ints> same_pads(const Window& window, const Value* x) {
  Ints pads(2 * window.rank());
  for (std::size_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t stride = window.strides[axis];
    const std::optional<std::int64_t> size = fixed_size(x, static_cast<std::int64_t>(axis) + 2);
    if (!size && stride > 1 && window.kernel[axis] > 1) return std::nullopt;
    const std::int64_t total = std::max<std::int64_t>(window.kernel[axis] - 1 - ((size.value_or(1) - 1) % stride), 0);
    pads[axis] = total / 2;
    pads[axis + window.rank()] = total - (total / 2);
  }
  return pads;
}

}  // namespace

bool has_channels_last(Op& op) {
  const std::string format = op.text("data_format", "NCHW");
  if (format == "NHWC" || format == "NDHWC" || format == "NLC" || format == "NWC") return true;
  if (format.starts_with("NC") || format == "AnyLayout" || format == "ANYLAYOUT") return false;
  fail("its data format '{}' is unknown", printable(format));
}

Value* with_channels_first(Op& op, Builder& b, Value* x, const std::function<Value*(Value*)>& compute) {
  if (rank_of(x) < 2) fail("its input has no channels");
  if (!has_channels_last(op)) return compute(x);
  Value* y = compute(b.move_axis(x, rank_of(x) - 1, 1));
  return b.move_axis(y, 1, rank_of(y) - 1);
}

Value* pad_spatial(Builder& b, Value* x, const Values& pads, double fill) {
  Values all = pads;
  all.insert(all.begin() + (std::ssize(pads) / 2), b.ints({0, 0}));
  all.insert(all.begin(), b.ints({0, 0}));
  Value* list = b.int_list(all);
  if (constant_ints(list) == Ints(pads.size() + 4)) return x;
  return b.op("Pad", {x, list, fill == 0 ? nullptr : b.scalar_like(x, fill)});
}

Window Window::read(Op& op, const Value* x, Ints kernel) {
  const std::size_t rank = kernel.size();
  if (rank == 0 || rank_of(x) != std::ssize(kernel) + 2)
    fail("its input has {} axes, but its kernel {}", rank_of(x), rank);
  Window window{std::move(kernel), positive_ints(op, "strides", rank), positive_ints(op, "dilations", rank), {}};
  const Ints listed = op.ints("paddings", Ints(rank));
  const std::string algorithm = op.text("padding_algorithm", "EXPLICIT");
  if (algorithm == "SAME") {
    window.dilations = Ints(rank, 1);
    window.pads = same_pads(window, x);
  } else {
    window.pads = algorithm == "VALID" ? Ints(2 * rank) : explicit_pads(listed, rank);
  }
  return window;
}

Values Window::pads_for(Builder& b, Value* x) const {
  Values all(2 * rank());
  for (std::size_t axis = 0; axis < rank(); ++axis) {
    if (pads) {
      all[axis] = b.integer((*pads)[axis]);
      all[axis + rank()] = b.integer((*pads)[axis + rank()]);
      continue;
    }
    Value* last = b.sub(b.size(x, static_cast<std::int64_t>(axis) + 2), 1.0);
    Value* lacking = b.sub(b.integer(kernel[axis] - 1), b.op("Mod", {last, b.integer(strides[axis])}));
    Value* total = b.op("Max", {lacking, b.integer(0)});
    all[axis] = b.div(total, 2.0);
    all[axis + rank()] = b.sub(total, all[axis]);
  }
  return all;
}

Attributes Window::attributes() const {
  Attributes all{{"kernel_shape", kernel}, {"strides", strides}};
  if (dilations != Ints(rank(), 1)) all.set("dilations", dilations);
  return all;
}

bool Window::covers_strides() const { return std::ranges::equal(kernel, strides, std::greater_equal<>()); }

}  // namespace nnferry::paddle

#include "nnferry/build/window.h"

#include <algorithm>

#include "nnferry/build/builder.h"

namespace nnferry {
namespace {

Ints checked_list(Ints values, std::string_view name, std::size_t count, std::int64_t least) {
  if (values.empty()) values.assign(count, least);
  if (values.size() != count) fail("{} has {} entries, but needs {}", name, values.size(), count);
  if (std::ranges::min(values) < least || std::ranges::max(values) > Window::kLargest) fail("{} is out of range", name);
  return values;
}

}  // namespace

Window Window::checked(Ints kernel, Ints strides, Ints dilations, Ints pads) {
  const std::size_t rank = kernel.size();
  if (rank == 0) fail("its kernel is empty");
  return {checked_list(std::move(kernel), "its kernel", rank, 1), checked_list(std::move(strides), "strides", rank, 1),
          checked_list(std::move(dilations), "dilations", rank, 1), checked_list(std::move(pads), "pads", 2 * rank, 0)};
}

bool Window::is_dilated() const { return std::ranges::max(dilations) > 1; }

std::optional<Ints> Window::even_pads() const {
  return knows_pads() && starts() == ends() ? std::optional(starts()) : std::nullopt;
}

bool Window::covers_strides() const { return std::ranges::equal(kernel, strides, std::greater_equal<>()); }

void Window::pad_as_same(const std::optional<Shape>& input) {
  pads.assign(2 * rank(), 0);
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    const std::int64_t stride = strides[axis];
    const Dim size = input ? (*input)[normalize_axis(axis + 2, std::ssize(*input))] : Dim::size();
    // The padding depends on the size only through its remainder by the stride.
    const bool has_no_rest = stride == 1 || span(axis) == 1 || size.divided_by(stride);
    if (!has_no_rest && !size.is_static()) return pads.clear();
    const std::int64_t last_step = has_no_rest ? stride : size.value().value() % stride;
    const std::int64_t total = std::max<std::int64_t>(0, span(axis) - last_step);
    pads[axis] = pads_more_at_start ? total - (total / 2) : total / 2;
    pads[axis + rank()] = total - pads[axis];
  }
}

Window Window::padded_evenly(const Ints& both_ends) const {
  Window other{kernel, strides, dilations, both_ends};
  other.pads.insert(other.pads.end(), both_ends.begin(), both_ends.end());
  return other;
}

Values Window::pads_for(Builder& b, Value* x) const {
  Values all(2 * rank());
  for (std::int64_t axis = 0; axis < rank(); ++axis) {
    if (knows_pads()) {
      all[axis] = b.integer(pads[axis]);
      all[axis + rank()] = b.integer(pads[axis + rank()]);
      continue;
    }
    Value* last = b.sub(b.size(x, axis + 2), 1.0);
    Value* lacking = b.sub(b.integer(span(axis) - 1), b.op("Mod", {last, b.integer(strides[axis])}));
    Value* total = b.op("Max", {lacking, b.integer(0)});
    all[axis] = b.div(b.add(total, pads_more_at_start ? 1.0 : 0.0), 2.0);
    all[axis + rank()] = b.sub(total, all[axis]);
  }
  return all;
}

Attributes Window::unpadded_attributes() const {
  Attributes all{{"kernel_shape", kernel}, {"strides", strides}};
  if (is_dilated()) all.set("dilations", dilations);
  return all;
}

Attributes Window::attributes() const {
  Attributes all = unpadded_attributes();
  if (knows_pads()) all.set("pads", pads);
  if (!knows_pads()) all.set("auto_pad", std::string(pads_more_at_start ? "SAME_LOWER" : "SAME_UPPER"));
  return all;
}

Value* pad_spatial(Builder& b, Value* x, const Values& pads, double fill) {
  Values all = pads;
  all.insert(all.begin() + (std::ssize(pads) / 2), b.ints({0, 0}));
  all.insert(all.begin(), b.ints({0, 0}));
  Value* list = b.int_list(all);
  if (const std::optional<Ints> known = constant_ints(list); known && known == Ints(known->size())) return x;
  return b.op("Pad", {x, list, fill == 0 ? nullptr : b.scalar_like(x, fill)});
}

}  // namespace nnferry

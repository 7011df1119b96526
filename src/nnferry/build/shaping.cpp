// The Builder's sizes, and its operators that only move elements.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/build/builder.h"

namespace nnferry {

Value* Builder::reshape(Value* x, Value* sizes) {
  const std::optional<Shape> wanted = sizes->constant ? std::nullopt : elements_of(sizes);
  if (!wanted) return op("Reshape", {x, sizes});
  const Shape from = x->type.shape.value_or(Shape());
  Ints fixed;
  std::size_t computed = 0;
  for (const Dim& dim : *wanted) {
    const bool is_kept = fixed.size() < from.size() && dim == from[fixed.size()];
    computed += dim.is_static() || is_kept ? 0 : 1;
    fixed.push_back(dim.value().value_or(is_kept ? 0 : -1));
  }
  // One computed size is what the others leave, as long as none of those can be zero.
  const auto is_open = [this](std::int64_t size) { return size < 0 || (size == 0 && has_empty_tensors_); };
  const bool is_rest = computed == 1 && std::ranges::count_if(fixed, is_open) == 1;
  return op("Reshape", {x, computed == 0 || is_rest ? ints(fixed) : sizes});
}

Value* Builder::reshape_exactly(Value* x, Value* sizes) {
  const std::optional<Shape> wanted = elements_of(sizes);
  bool is_plain = wanted && x->type.shape;
  for (std::size_t axis = 0; is_plain && axis < wanted.value().size(); ++axis) {
    const Dim& dim = wanted.value()[axis];
    is_plain = dim.at_least(1) || dim == -1 || (dim.at_least(0) && axis < dims_of(x).size() && dim == dims_of(x)[axis]);
  }
  return is_plain ? reshape(x, sizes) : op("Reshape", {x, sizes}, {{"allowzero", std::int64_t{1}}});
}

Value* Builder::flatten(Value* x, std::int64_t first, std::int64_t last) {
  const std::int64_t rank = rank_of(x);
  if (rank == 0) return unsqueeze(x, {0});
  first = normalize_axis(first, rank);
  last = normalize_axis(last, rank);
  if (first > last) fail("axis {} comes after axis {}", first, last);
  if (first == last) return x;
  if (first == 1 && last == rank - 1) return op("Flatten", {x}, {{"axis", first}});
  Ints sizes(static_cast<std::size_t>(first), 0);
  const std::int64_t merged = product({dims_of(x).begin() + first, dims_of(x).begin() + last + 1}).value().value_or(-1);
  sizes.push_back(merged > 0 ? merged : -1);
  return reshape(x, last == rank - 1 ? ints(sizes) : concat({ints(sizes), shape(x, last + 1)}));
}

Value* Builder::as_scalar(Value* x) {
  if (x->type.rank() == 0) return x;
  const Node* source = x->producer();
  if (source != nullptr && keeps_element_order(*source) && source->input(0)->type.rank() == 0) return source->input(0);
  if (x->type.static_dims() && !is_single(x)) fail("an operand is {}, not a single number", x->type.to_string());
  return x->type.shape ? squeeze(x, iota(rank_of(x))) : reshape(x, Ints{});
}

Value* Builder::unsqueeze(Value* x, const Ints& axes) { return axes.empty() ? x : op("Unsqueeze", {x, ints(axes)}); }
Value* Builder::squeeze(Value* x, const Ints& axes) { return axes.empty() ? x : op("Squeeze", {x, ints(axes)}); }

Value* Builder::with_trailing_axes(Value* x, std::int64_t count) {
  Ints axes = iota(count);
  for (std::int64_t& axis : axes) axis += rank_of(x);
  return unsqueeze(x, axes);
}

Value* Builder::along_axis(Value* list, std::int64_t axis, std::int64_t rank) {
  Ints axes = iota(rank - normalize_axis(axis, rank));
  axes.erase(axes.begin());
  return unsqueeze(list, axes);
}

Value* Builder::transpose(Value* x, Ints permutation) {
  if (!std::ranges::is_permutation(permutation, iota(x->type.rank().value_or(std::ssize(permutation)))))
    fail("its axes are no permutation of its operand's");
  if (const Node* earlier = x->producer(); earlier != nullptr && earlier->is("Transpose")) {
    const Ints first = permutation_of(*earlier, std::ssize(permutation));
    for (std::int64_t& axis : permutation) axis = first[axis];
    x = earlier->input(0);
  }
  return std::ranges::is_sorted(permutation) ? x : op("Transpose", {x}, {{"perm", permutation}});
}

Value* Builder::move_axis(Value* x, std::int64_t from, std::int64_t to) {
  if (from == to) return x;
  const std::int64_t rank = rank_of(x);
  Ints order = iota(rank);
  order.erase(order.begin() + normalize_axis(from, rank));
  order.insert(order.begin() + normalize_axis(to, rank), normalize_axis(from, rank));
  return transpose(x, order);
}

Value* Builder::stack(Values parts, std::int64_t axis) {
  for (Value*& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Value* Builder::slice(Value* x, std::int64_t axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  if (begin == 0 && step == 1 && end >= fixed_size(x, axis).value_or(kEnd)) return x;
  return op("Slice", {x, ints({begin}), ints({end}), ints({axis}), step == 1 ? nullptr : ints({step})});
}

Value* Builder::slice(Value* x, std::int64_t axis, Value* begin, Value* end) {
  return op("Slice", {x, int_list({begin}), int_list({end}), ints({axis})});
}

Value* Builder::reduce(std::string_view name, Value* x, const Ints& axes, bool keep_axes) {
  return axes.empty() ? x : op(name, {x, ints(axes)}, {{"keepdims", std::int64_t{keep_axes}}});
}

Value* Builder::shape(Value* x, std::int64_t begin, std::optional<std::int64_t> end) {
  return slice(op("Shape", {x}), 0, begin, end.value_or(kEnd));
}

Value* Builder::size(Value* x, std::int64_t axis) {
  if (const std::optional<std::int64_t> size = fixed_size(x, axis)) return integer(*size);
  return gather(shape(x), integer(x->type.shape ? normalize_axis(axis, rank_of(x)) : axis));
}

Value* Builder::int_list(const Values& parts) {
  Values lists;
  for (Value* part : parts) lists.push_back(flatten(cast(part, DType::Int64)));
  return lists.empty() ? ints({}) : concat(lists);
}

Value* Builder::full(Value* sizes, Value* value) {
  if (sizes->type.static_dims() == Ints{0}) return value;
  if (!value->constant || value->is_weight) return op("Expand", {value, sizes});
  return op("ConstantOfShape", {sizes}, {{"value", value->constant->reshaped({1})}});
}

}  // namespace nnferry

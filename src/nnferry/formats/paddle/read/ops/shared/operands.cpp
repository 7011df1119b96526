#include "nnferry/formats/paddle/read/ops/shared/operands.h"

#include <algorithm>
#include <tuple>

#include "nnferry/graph/limits.h"

namespace nnferry::paddle {

Value* input_of_rank(Op& op, std::string_view name, std::int64_t rank) {
  Value* x = op.input(name);
  if (rank_of(x) != rank) fail("its {} has {} axes, not {}", name, rank_of(x), rank);
  return x;
}

Ints positive_ints(Op& op, std::string_view name, std::size_t count) {
  Ints values = op.ints(name, Ints(count, 1));
  if (values.size() != count) fail("it has {} {} for {} axes", values.size(), name, count);
  for (const std::int64_t value : values) {
    if (value < 1 || value > kLargestSetting) fail("one of its {} is {}", name, value);
  }
  return values;
}

std::int64_t positive_integer(Op& op, std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = op.integer(name, fallback);
  if (value < 1 || value > kLargestSetting) fail("its {} is {}", name, value);
  return value;
}

Value* numbers_like(Builder& b, const Value* like, const Floats& values) {
  return b.numbers(dtype_of(like), {std::ssize(values)}, values);
}

Values promote(Builder& b, Values operands) {
  const auto standing = [](const Value* x) {
    const DType dtype = dtype_of(x);
    const int kind = is_float(dtype) ? 2 : static_cast<int>(dtype != DType::Bool);
    return std::tuple(kind, x->type.rank() != 0, bit_width(dtype));
  };
  if (operands.empty()) fail("it has no operands");
  const DType common = dtype_of(std::ranges::max(operands, {}, standing));
  for (Value*& operand : operands) operand = b.cast(operand, common);
  return operands;
}

std::pair<Value*, Value*> binary_operands(Op& op, Builder& b) {
  Values both = promote(b, {op.input("x"), op.input("y")});
  const std::int64_t axis = op.integer("axis", -1);
  if (axis == -1 || rank_of(both[0]) == rank_of(both[1])) return {both[0], both[1]};
  const std::int64_t gap = std::abs(rank_of(both[0]) - rank_of(both[1]));
  Value*& lower = rank_of(both[0]) < rank_of(both[1]) ? both[0] : both[1];
  if (axis < 0 || axis > gap + rank_of(lower)) fail("its axis {} is out of range", axis);
  // Paddle 1 lets the operand stick out with axes of size 1.
  for (std::int64_t extra = axis - gap; extra > 0; --extra) lower = b.squeeze(lower, {-1});
  if (!is_single(lower)) lower = b.with_trailing_axes(lower, gap - axis);
  return {both[0], both[1]};
}

Values broadcast_all(Builder& b, Values parts) {
  if (parts.empty()) fail("it has no operands");
  Value* widest = parts.front();
  for (std::size_t i = 1; i < parts.size(); ++i) widest = b.op("Expand", {widest, b.shape(parts[i])});
  for (Value*& part : parts) part = b.op("Expand", {part, b.shape(widest)});
  return parts;
}

Value* as_real(Builder& b, Value* x) { return is_float(dtype_of(x)) ? x : b.cast(x, DType::Float32); }

Value* with_rank(Builder& b, Value* x, std::int64_t rank) {
  if (std::cmp_greater(rank, limits::kRank)) fail("a rank of {} is above the limit of {}", rank, limits::kRank);
  return b.unsqueeze(x, iota(rank - rank_of(x)));
}

Ints front_axes(Ints axes, const Value* x) {
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank_of(x));
  return axes;
}

Value* element_of(Builder& b, Value* list, std::int64_t index) {
  if (is_single(list) && index == 0) return b.as_scalar(list);
  const Node* source = list->producer();
  if (source != nullptr && source->is("Concat") && index < std::ssize(source->inputs()) &&
      std::ranges::all_of(source->inputs(), is_single))
    return b.as_scalar(source->input(index));
  return b.gather(list, b.integer(index));
}

Value* filled_like(Builder& b, Value* x, double value) { return b.full(b.shape(x), b.scalar_like(x, value)); }

Value* sizes_with_batch(Op& op, Builder& b) {
  const Ints sizes = op.ints("shape");
  const auto batch = sizes.begin() + normalize_axis(op.integer("output_dim_idx", 0), std::ssize(sizes));
  const std::int64_t axis = op.integer("input_dim_idx", 0);
  const Lod lod = op.type() == "fill_constant_batch_size_like" && axis == 0 ? op.lod("input") : Lod();
  Value* size = lod.empty() ? b.size(op.input("input"), axis) : lod.back().count().term(b).value();
  return b.int_list({b.ints({sizes.begin(), batch}), size, b.ints({batch + 1, sizes.end()})});
}

Tensor listed_values(Op& op, DType dtype, Ints dims) {
  std::string_view filled = "values";
  for (const std::string_view name :
       {"values", "bool_values", "int32_values", "int64_values", "fp16_values", "fp32_values", "fp64_values"}) {
    if (!op.reals(name).empty()) filled = name;
  }
  if (is_trainable(dtype)) return Tensor::from_floats(dtype, std::move(dims), op.reals(filled));
  if (dtype != DType::Bool && !is_integer(dtype))
    fail("it lists numbers of type {}, which has no converter", name_of(dtype));
  return Tensor::from_ints(dtype, std::move(dims), op.ints(filled));
}

Values sorted(Builder& b, Value* x, std::int64_t axis, bool is_descending) {
  return b.ops("TopK", {x, b.int_list({b.size(x, axis)})}, {{"axis", axis}, {"largest", std::int64_t{is_descending}}},
               2);
}

}  // namespace nnferry::paddle

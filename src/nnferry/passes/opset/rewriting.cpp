#include "nnferry/passes/opset/rewriting.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "nnferry/graph/clone.h"
#include "nnferry/schema/schema.h"

namespace nnferry::opset {

Ints known_ints(const Node& node, std::size_t slot, std::string_view name) {
  if (!is_given(node.input(slot))) return {};
  std::optional<Ints> values = constant_ints(node.input(slot));
  if (!values) fail("before opset {}, {} must be constant", node.version + 1, name);
  return *std::move(values);
}

bool fits_float32(double number) {
  return !std::isfinite(number) ||
         (std::abs(number) <= std::numeric_limits<float>::max() && static_cast<float>(number) == number);
}

void drop_omitted_operands(Node& node) {
  Values inputs = node.inputs();
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  if (!node.is("Loop")) node.set_inputs(inputs);
  std::size_t count = node.outputs().size();
  while (count > 1 && node.output(count - 1) == nullptr) --count;
  if (node.subgraphs().empty() && !node.is("Split")) node.truncate_outputs(count);
}

Value* cast(Builder& b, Value* x, DType to) {
  return x->type.dtype == to ? x : b.op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}});
}

Value* int_scalar(Builder& b, std::int64_t number) { return b.constant(Tensor::from_ints(DType::Int64, {}, {number})); }

Value* concat(Builder& b, const Values& parts) { return b.op("Concat", parts, {{"axis", 0}}); }

Value* size_of(Builder& b, Value* x, std::int64_t axis) {
  if (const std::optional<Shape>& shape = x->type.shape) {
    axis = normalize_axis(axis, std::ssize(*shape));
    if (const std::optional<std::int64_t> size = (*shape)[axis].value()) return int_scalar(b, *size);
  }
  return b.op("Gather", {b.op("Shape", {x}), int_scalar(b, axis)});
}

Value* positions(Builder& b, Value* x, std::int64_t axis, std::int64_t rank) {
  Value* range = b.op("Range", {int_scalar(b, 0), size_of(b, x, axis), int_scalar(b, 1)});
  Ints axes = iota(rank - normalize_axis(axis, rank));
  axes.erase(axes.begin());
  return axes.empty() ? range : b.op("Unsqueeze", {range, b.ints(axes)});
}

bool is_never_negative(const Value& indices) {
  if (const std::optional<Ints> known = constant_ints(&indices))
    return std::ranges::all_of(*known, [](std::int64_t index) { return index >= 0; });
  return indices.elements && std::ranges::all_of(*indices.elements, [](const Dim& dim) { return dim.at_least(0); });
}

Value* from_front(Builder& b, Value* indices, Value* size) {
  Value* whole = cast(b, indices, DType::Int64);
  if (is_never_negative(*indices)) return whole;
  // Every opset compares floats, and rounding keeps the sign.
  Value* is_negative = b.op("Less", {cast(b, whole, DType::Float32), b.scalar(DType::Float32, 0)});
  return b.op("Add", {whole, b.op("Mul", {cast(b, is_negative, DType::Int64), size})});
}

bool expand(Node& node, int opset) {
  const int own = std::exchange(node.version, opset);
  const std::optional<Function> function = schema::function_body(node);
  node.version = own;
  if (function) inline_call(node, *function);
  return function.has_value();
}

}  // namespace nnferry::opset

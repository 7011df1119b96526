#include "nnferry/graph/questions.h"

#include <algorithm>

#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

bool is_loadable(const Value* value) {
  if (value == nullptr || !value->constant || value->constant->size() > limits::kLoadedElements) return false;
  const DType dtype = value->constant->dtype();
  return is_float(dtype) || is_integer(dtype) || dtype == DType::Bool;
}

}  // namespace

DType dtype_of(const Value* value) {
  if (!value->type.is_tensor() || value->type.dtype == DType::Undefined)
    fail("an operand is {}, not a tensor of a known type", value->type.to_string());
  return value->type.dtype;
}

const Shape& dims_of(const Value* value) {
  if (!value->type.shape) throw UnknownShape("it needs the rank of its input to be known");
  return *value->type.shape;
}

std::int64_t rank_of(const Value* value) { return std::ssize(dims_of(value)); }

std::optional<std::int64_t> fixed_size(const Value* value, std::int64_t axis) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 55;
  if (!value->type.shape) return std::nullopt;
  const std::optional<std::int64_t> size = dims_of(value)[normalize_axis(axis, rank_of(value))].value();
  if (size && (*size > kLargest || *size < -kLargest)) fail("an operand has a size of {}", *size);
  return size;
}

std::optional<Ints> small_dims(const Value* value, std::int64_t limit) {
  std::optional<Ints> dims = value != nullptr ? value->type.static_dims() : std::nullopt;
  if (!dims) return std::nullopt;
  std::int64_t count = 1;
  for (const std::int64_t dim : *dims) {
    if (dim < 0 || dim > limit / count) return std::nullopt;
    count *= std::max<std::int64_t>(dim, 1);
  }
  return dims;
}

bool is_used(const Value* value) { return value != nullptr && !value->uses().empty(); }

bool is_output(const Value* value) {
  return value != nullptr &&
         std::ranges::any_of(value->uses(), [](const Use& use) { return use.node == &use.node->graph().sink(); });
}

bool is_single(const Value* value) { return value != nullptr && value->type.shape && product(*value->type.shape) == 1; }

bool is_given(const Value* input) {
  return input != nullptr && !(input->type.shape && product(*input->type.shape) == 0);
}

std::optional<Ints> constant_ints(const Value* value) {
  if (!is_loadable(value) || is_float(value->constant->dtype())) return std::nullopt;
  return value->constant->ints();
}

std::optional<Floats> constant_floats(const Value* value) {
  return is_loadable(value) ? std::optional(value->constant->floats()) : std::nullopt;
}

std::optional<double> constant_number(const Value* value) {
  if (!is_loadable(value) || value->is_weight || value->constant->size() != 1) return std::nullopt;
  return value->constant->floats().front();
}

}  // namespace nnferry

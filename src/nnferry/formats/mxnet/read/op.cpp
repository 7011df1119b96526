#include "nnferry/formats/mxnet/read/op.h"

#include <algorithm>

#include "nnferry/graph/limits.h"

namespace nnferry::mxnet::reading {

Term Op::input(std::size_t slot) {
  if (slot >= inputs_.size()) fail("it has {} inputs, but needs at least {}", inputs_.size(), slot + 1);
  inputs_read_ = std::max(inputs_read_, slot + 1);
  return inputs_[slot];
}

const Terms& Op::inputs() {
  input(inputs_.empty() ? 0 : inputs_.size() - 1);
  return inputs_;
}

Term Op::weight(std::size_t slot, const Ints& dims, DType dtype) {
  const Term given = input(slot);
  const Value& value = *given.value();
  const auto fits = [](const Dim& dim, std::int64_t size) { return size == -1 || dim.value().value_or(size) == size; };
  if (value.type.shape && !std::ranges::equal(*value.type.shape, dims, fits)) {
    Shape wanted;
    for (const std::int64_t size : dims) wanted.push_back(size == -1 ? Dim::size() : Dim(size));
    fail("{} is {}, but it needs {}", value.name.empty() ? fmt::format("input {}", slot) : value.name,
         value.type.to_string(), Type::tensor(value.type.dtype, wanted).to_string());
  }
  return given.cast(dtype);
}

void Op::result(const Term& value, std::string_view suffix) {
  results_.push_back(value);
  suffixes_.emplace_back(suffix);
}

void Op::finish() const {
  check_all_read();
  if (inputs_read_ < inputs_.size()) fail("it has {} inputs, but takes {}", inputs_.size(), inputs_read_);
}

std::string Op::result_name(std::size_t slot) const {
  if (!suffixes_[slot].empty()) return fmt::format("{}_{}", name(), suffixes_[slot]);
  return results_.size() == 1 ? name() + "_output" : fmt::format("{}_output{}", name(), slot);
}

Term stored_term(Builder& b, Tensor tensor, std::string name) {
  Value* value = b.constant(std::move(tensor), std::move(name));
  value->is_weight = is_float(value->type.dtype) || value->constant->size() > limits::kFoldedElements;
  return {b, value};
}

}  // namespace nnferry::mxnet::reading

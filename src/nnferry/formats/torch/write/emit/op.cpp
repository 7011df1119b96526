#include "nnferry/formats/torch/write/emit/op.h"

#include <algorithm>
#include <limits>
#include <stdexcept>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/package/helpers.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/questions.h"

namespace nnferry::pytorch {

Expr flip_top_bit(const Expr& x) { return py::binary(x, "^", std::numeric_limits<std::int64_t>::min()); }

Expr helper(std::string_view name, const Exprs& arguments) {
  if (!has_helper(name)) throw std::logic_error("there is no helper " + std::string(name));
  return py::name("ops").method(name, arguments);
}

DType Op::carrier(DType dtype) const {
  if (elements_ == Elements::AsIs) return dtype;
  if (is_unsigned(dtype) && bit_width(dtype) > 8) return DType::Int64;
  if (elements_ == Elements::Moved && dtype == DType::String) return DType::Int64;
  return elements_ == Elements::Moved && is_float(dtype) && bit_width(dtype) == 8 ? DType::Float32 : dtype;
}

std::int64_t Op::known_rank(std::size_t slot) const {
  if (const std::optional<std::int64_t> known = rank(slot)) return *known;
  fail("the rank of input {} is unknown; if a model input lacks a shape, give it one with --input", slot);
}

Dim Op::dim(std::size_t slot, std::int64_t axis) const {
  const std::optional<Shape>& shape = type(slot).shape;
  return shape ? (*shape)[normalize_axis(axis, std::ssize(*shape))] : Dim::size();
}

const Tensor* Op::constant(std::size_t slot) const {
  const Value* value = node_->input(slot);
  return value != nullptr && value->constant ? &*value->constant : nullptr;
}

std::optional<Ints> Op::constant_ints(std::size_t slot) const { return nnferry::constant_ints(node_->input(slot)); }

std::optional<Floats> Op::constant_floats(std::size_t slot) const {
  return is_weight(slot) ? std::nullopt : nnferry::constant_floats(node_->input(slot));
}

Expr Op::string_table() {
  if (!string_table_) string_table_ = emitter_->local(helper("StringTable", {device()}), "strings");
  return *string_table_;
}

Expr Op::input(std::size_t slot) {
  if (!has(slot)) return {};
  inputs_.resize(node_->inputs().size());
  std::optional<Expr>& known = inputs_[slot];
  if (known) return *known;
  if (slot == 1 && node_->input(0) == node_->input(1) && node_->is("Mul")) return input(0);
  Expr x = emitter_->operand(*node_, slot);
  const DType source = type(slot).is_tensor() ? type(slot).dtype : DType::Undefined;
  if (carrier(source) != source) {
    x = source == DType::String ? string_table().method("encode", {x}) : x.method("to", {torch_dtype(carrier(source))});
    if (source == DType::UInt64 && elements_ == Elements::Ordered) x = flip_top_bit(x);
  }
  return known.emplace(local(x));
}

Exprs Op::inputs() {
  Exprs all;
  for (std::size_t slot = 0; slot < node_->inputs().size(); ++slot) all.push_back(input(slot));
  return all;
}

std::optional<Expr> Op::number(std::size_t slot) {
  if (!has(slot) || !small_dims(node_->input(slot), 1) || type(slot).dtype == DType::UInt64) return std::nullopt;
  const std::optional<Exprs> numbers = emitter_->operand_numbers(*node_, slot);
  return numbers && numbers->size() == 1 ? std::optional(numbers->front()) : std::nullopt;
}

Exprs Op::operands(std::initializer_list<std::size_t> slots) {
  std::vector<std::optional<Expr>> numbers;
  std::optional<std::int64_t> tensor_rank;
  for (const std::size_t slot : slots) {
    if (!numbers.emplace_back(number(slot))) tensor_rank = std::max(tensor_rank.value_or(0), rank(slot).value_or(0));
  }
  Exprs all;
  for (auto known = numbers.begin(); const std::size_t slot : slots) {
    // A number cannot add axes to the result, as a tensor of one element can.
    const bool is_number = *known && tensor_rank && rank(slot) <= tensor_rank;
    all.push_back(is_number ? known->value_or(Expr()) : input(slot));
    if (!is_number) tensor_rank = std::max(tensor_rank.value_or(0), rank(slot).value_or(0));
    ++known;
  }
  return all;
}

Expr Op::scalar(std::size_t slot) {
  if (!has(slot)) return {};
  if (const std::optional<Expr> known = number(slot)) return *known;
  return emitter_->local(input(slot).method("item"), "n", false);
}

std::optional<Exprs> Op::items(std::size_t slot) {
  if (!has(slot)) return std::nullopt;
  if (std::optional<Exprs> numbers = emitter_->numbers(*node_->input(slot))) return numbers;
  const std::optional<Ints> dims = small_dims(node_->input(slot), limits::kTrackedElements);
  if (!dims) return std::nullopt;
  Exprs numbers;
  while (std::ssize(numbers) < element_count(*dims)) numbers.push_back(py::variable("n", false));
  if (!numbers.empty()) emitter_->add(py::assign(py::tuple(numbers), list(slot)));
  return numbers;
}

Expr Op::list(std::size_t slot) {
  if (!has(slot)) return {};
  const Value& value = *node_->input(slot);
  if (std::optional<Exprs> numbers = emitter_->numbers(value)) return py::tuple(*std::move(numbers));
  if (const std::optional<Expr> sizes = emitter_->sizes(value)) return *sizes;
  const Expr flat = rank(slot) == 1 ? input(slot) : input(slot).method("flatten");
  return emitter_->local(flat.method("tolist"), "values", false);
}

Expr Op::size(std::size_t slot, std::int64_t axis) {
  return emitter_->number_for(dim(slot, axis), [&] { return input(slot).attr("shape")[axis]; });
}

Expr Op::dtype_of(DType dtype) { return emitter_->dtype(dtype); }
Expr Op::device() { return emitter_->device(); }

Expr Op::create(std::string_view function, Exprs arguments, DType dtype) {
  arguments.push_back(kw("dtype", dtype_of(dtype)));
  arguments.push_back(kw("device", device()));
  return torch(function, arguments);
}

Expr Op::buffer(std::string_view hint, const Tensor& tensor) {
  Expr buffer = emitter_->state().buffer(hint, tensor);
  const bool is_lowered = is_trainable(tensor.dtype()) && dtype_of(tensor.dtype()).variable() != nullptr;
  return is_lowered ? buffer.method("to", {dtype_of(tensor.dtype())}) : buffer;
}

std::optional<Expr> Op::layer(std::string_view kind, const Expr& constructor, const std::vector<LayerTensor>& tensors) {
  std::optional<Expr> layer = emitter_->state().layer(*node_, kind, constructor, tensors);
  if (!layer || tensors.empty() || (tensors[0].value == nullptr && tensors[0].name != "weight")) return layer;
  const DType dtype = tensors[0].value != nullptr ? tensors[0].value->type.dtype : tensors[0].tensor.value().dtype();
  return dtype == emitter_->facts().float_type ? layer : helper("typed", {*layer, torch_dtype(dtype)});
}

Expr Op::product(const Expr& function, Exprs arguments) const {
  if (!emitter_->precision().is_exact_product(*node_)) return function.call(arguments);
  arguments.insert(arguments.begin(), function);
  return helper("without_autocast", arguments);
}

Expr Op::layer_dtype(std::size_t slot) const {
  return kw_unless(dtype(slot) == DType::Float32, "dtype", torch_dtype(dtype(slot)));
}

Expr Op::local(const Expr& value) { return emitter_->local(value); }

bool Op::wants(std::size_t slot) const { return is_used(node_->output(slot)); }

const Type& Op::result_type(std::size_t slot) const {
  if (node_->output(slot) == nullptr) fail("output {} is missing", slot);
  return node_->output(slot)->type;
}

void Op::result(std::size_t slot, const Expr& value) {
  if (!wants(slot)) return;
  given_.resize(node_->outputs().size());
  given_[slot] = true;
  Expr x = value;
  const DType target = result_type(slot).is_tensor() ? result_type(slot).dtype : DType::Undefined;
  if (carrier(target) != target) {
    if (target == DType::UInt64 && elements_ == Elements::Ordered) x = flip_top_bit(x);
    x = target == DType::String ? string_table().method("decode", {x}) : x.method("to", {torch_dtype(target)});
  }
  emitter_->bind(*node_->output(slot), x);
}

void Op::result_sizes(std::size_t slot, Exprs numbers) {
  given_.resize(node_->outputs().size());
  given_[slot] = true;
  const Value& output = *node_->output(slot);
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] = emitter_->number_for(output.elements.value()[i], [&] { return numbers[i]; });
  emitter_->bind_numbers(output, std::move(numbers));
}

Exprs Op::unpack(const Expr& sequence, std::size_t count) {
  Exprs parts;
  while (parts.size() < count) parts.push_back(py::variable());
  emitter_->add(py::assign(py::tuple(parts), sequence));
  return parts;
}

void Op::results(const Expr& sequence, std::size_t count) {
  for (std::size_t slot = 0; const Expr& part : unpack(sequence, count)) result(slot++, part);
}

void Op::check_finished() const {
  check_all_read();
  for (std::size_t slot = 0; slot < node_->outputs().size(); ++slot) {
    if (wants(slot) && (slot >= given_.size() || !given_[slot])) fail("output {} is not supported", slot);
  }
}

}  // namespace nnferry::pytorch

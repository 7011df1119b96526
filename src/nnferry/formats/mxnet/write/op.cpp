#include "nnferry/formats/mxnet/write/op.h"

#include <algorithm>

#include "nnferry/formats/mxnet/write/lowering.h"

namespace nnferry::mxnet::writing {

DType working_type(DType dtype) {
  const DType held = held_type(dtype);
  return held == DType::Float16 ? DType::Float32 : held;
}

Net& Op::net() const { return lowering_->net(); }

bool Op::has(std::size_t slot) const { return node_->input(slot) != nullptr && !is_empty(*node_->input(slot)); }

bool Op::depends_on_data(std::size_t slot) const { return !lowering_->comes_from_sizes(node_->required_input(slot)); }

Sym Op::input(std::size_t slot) const {
  const Sym x = lowering_->tensor(node_->required_input(slot));
  return cast(x, working_type(x.dtype));
}

std::optional<Sym> Op::optional_input(std::size_t slot) const {
  return has(slot) ? std::optional(input(slot)) : std::nullopt;
}

Syms Op::inputs() const {
  Syms all;
  for (std::size_t slot = 0; slot < node_->inputs().size(); ++slot) {
    if (has(slot)) all.push_back(input(slot));
  }
  return all;
}

std::optional<Tensor> Op::known(std::size_t slot) const {
  if (node_->input(slot) == nullptr) return std::nullopt;
  std::optional<Tensor> tensor = lowering_->constant(*node_->input(slot));
  return tensor && tensor->size() <= Net::kSmall ? tensor : std::nullopt;
}

void Op::fail_unknown(std::size_t slot, std::string_view what) const {
  const std::string reason = fmt::format("MXNet needs its {} before the model runs", what);
  if (!depends_on_data(slot)) throw UnknownSize(reason);
  throw Error(reason);
}

Ints Op::known_ints(std::size_t slot, std::string_view what) const {
  if (!has(slot)) return {};
  const std::optional<Tensor> tensor = known(slot);
  if (!tensor) fail_unknown(slot, what);
  return tensor->ints();
}

Floats Op::known_floats(std::size_t slot, std::string_view what) const {
  if (!has(slot)) return {};
  const std::optional<Tensor> tensor = known(slot);
  if (!tensor) fail_unknown(slot, what);
  return tensor->floats();
}

std::int64_t Op::known_int(std::size_t slot, std::string_view what) const {
  const Ints numbers = known_ints(slot, what);
  if (numbers.size() != 1) fail("its {} has {} elements", what, numbers.size());
  return numbers.front();
}

Shape Op::sizes(std::size_t slot, std::string_view what) const {
  if (has(slot) && !known(slot) && !depends_on_data(slot) && node_->input(slot)->elements)
    return *node_->input(slot)->elements;
  const Ints numbers = known_ints(slot, what);
  return {numbers.begin(), numbers.end()};
}

bool Op::wants(std::size_t slot) const {
  const Value* output = node_->output(slot);
  return output != nullptr && !output->uses().empty() && !is_empty(*output);
}

DType Op::result_dtype(std::size_t slot) const {
  if (node_->output(slot) == nullptr) fail("its output {} is omitted", slot);
  return working_type(node_->output(slot)->type.dtype);
}

const Shape& Op::result_shape(std::size_t slot) const {
  if (node_->output(slot) == nullptr || !node_->output(slot)->type.shape)
    throw UnknownSize("the rank of its result is known only at run time");
  return *node_->output(slot)->type.shape;
}

void Op::result(std::size_t slot, const Sym& value) {
  if (!wants(slot)) return;
  const Value& output = *node_->output(slot);
  // Other types are held in a wider one, in which only quantizing keeps to their range.
  if (!is_native(output.type.dtype) && !(node_->is("QuantizeLinear") && is_integer(output.type.dtype)))
    fail("MXNet does not compute with {}", name_of(output.type.dtype));
  lowering_->bind(output, cast(value, held_type(output.type.dtype)));
}

void Op::check_finished() const {
  check_all_read();
  for (std::size_t slot = 0; slot < node_->outputs().size(); ++slot) {
    if (wants(slot) && !lowering_->is_bound(*node_->output(slot))) fail("its output {} has no form in MXNet", slot);
  }
}

void Converters::add_unary(std::string_view op, Sym (*formula)(const Sym&)) {
  add(op, [formula](Op& each) { each.result(formula(each.input())); });
}

void Converters::add_binary(std::string_view op, Sym (*formula)(const Sym&, const Sym&)) {
  add(op, [formula](Op& each) {
    const Sym a = each.input(0);
    each.result(formula(a, each.input(1)));
  });
}

}  // namespace nnferry::mxnet::writing

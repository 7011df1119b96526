#include "nnferry/formats/tflite/read/op.h"

#include <algorithm>

#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/quantization/rows.h"

namespace nnferry::tflite {

Op::Op(Frame& frame, const Operation& operation, const Converter& converter, bool is_imaginary)
    : AttributeReader(operation.options),
      frame_(&frame),
      operation_(&operation),
      is_real_(converter.elements == Elements::Real),
      is_imaginary_(is_imaginary),
      is_first_(converter.layout == Layout::First) {
  // They repeat what the tensors say, or choose among kernels that agree.
  ignore({"type", "other_type", "bias_type", "power_of_two_scale", "count"});
  if (converter.layout == Layout::Plain) return;
  bool has_image = !operation.outputs.empty() && frame.is_image(operation.outputs[0]);
  bool has_ranks = true;
  for (const TensorId each : operation.inputs) {
    if (each < 0) continue;
    const std::optional<Shape> shape = frame.dims(each);
    has_ranks = has_ranks && shape;
    rank_ = std::max<std::int64_t>(rank_, shape ? std::ssize(*shape) : 0);
    has_image = has_image || frame.held(each).is_first;
  }
  is_first_ = is_first_ || (has_image && has_ranks && rank_ > 2);
}

TensorId Op::id(std::size_t slot) const {
  if (!has(slot)) fail("its operand {} is missing", slot);
  return operation_->inputs[slot];
}

const TensorInfo& Op::result_info(std::size_t slot) const {
  if (slot >= operation_->outputs.size()) fail("its result {} is missing", slot);
  const TensorInfo& found = frame_->graph().tensors[operation_->outputs[slot]];
  if (!found.problem.empty()) fail("its tensor '{}' {}", printable(found.name), found.problem);
  return found;
}

Shape Op::dims(std::size_t slot) const {
  std::optional<Shape> shape = frame_->dims(id(slot));
  if (!shape) throw UnknownShape("it needs the rank of its operand");
  return *std::move(shape);
}

Frame::Form Op::form(std::size_t slot) const {
  const Held& operand = held(slot);
  if (operand.imaginary != nullptr && is_real_ && !takes_any_) fail("it has no converter for complex numbers");
  if (operand.has_maxima && !takes_any_) fail("it reads the indices of maxima, which only MaxUnpooling2D can");
  return {is_first_, rank_, is_imaginary_};
}

Term Op::input(std::size_t slot) { return is_real_ ? frame_->real(id(slot), form(slot)) : stored(slot); }
Term Op::stored(std::size_t slot) { return frame_->stored(id(slot), form(slot)); }

Terms Op::inputs() {
  Terms all{input(0)};
  while (all.size() < operation_->inputs.size()) all.push_back(input(all.size()));
  return all;
}

Term Op::integers(std::size_t slot) {
  const Term given = frame_->stored(id(slot), {});
  if (!is_integer(given.dtype())) fail("its operand {} is {}, not an integer", slot, name_of(given.dtype()));
  const std::optional<Tensor>& constant = given.value()->constant;
  return constant ? Term(builder(), builder().constant(view::cast(*constant, DType::Int64))) : given.cast(DType::Int64);
}

Sizes Op::sizes(std::size_t slot) {
  const Term list(builder(), builder().flatten(integers(slot).value()));
  if (list.known_size(0) > static_cast<std::int64_t>(2 * limits::kRank)) fail("its operand {} is too long", slot);
  Sizes all;
  for (const std::int64_t i : iota(list.known_size(0))) all.emplace_back(list.slice(0, i, i + 1));
  return all;
}

Size Op::one_size(std::size_t slot) {
  const Sizes all = sizes(slot);
  if (all.size() != 1) fail("its operand {} has {} elements, not one", slot, all.size());
  return all.front();
}

Ints Op::known(std::size_t slot, std::string_view what) {
  std::optional<Ints> numbers = constant_ints(frame_->stored(id(slot), {}).value());
  if (!numbers) fail("its {} must be constant", what);
  return *std::move(numbers);
}

double Op::known_number(std::size_t slot, std::string_view what) {
  const std::optional<double> number = constant_number(frame_->stored(id(slot), {}).value());
  if (!number) fail("its {} must be one constant number", what);
  return *number;
}

TensorInfo Op::stored_weight(std::size_t slot) const {
  TensorInfo weight = *held(slot).constant;
  // Old files call the int8 weights of such a kernel uint8.
  if (!held(slot).is_widened && weight.dtype == DType::UInt8 && result_info().dtype == DType::Float32) {
    weight.constant = Tensor(DType::Int8, weight.constant.value().dims(), weight.constant.value().bytes());
    std::ranges::fill(weight.quantization.zero_points, 0);
  }
  return weight;
}

Term Op::weight(std::size_t slot, const Ints& order) {
  if (!order.empty() && dims(slot).size() != order.size())
    fail("its weight has {} axes, not {}", dims(slot).size(), order.size());
  if (held(slot).constant == nullptr || (order.empty() && info(slot).dtype != DType::UInt8)) {
    const Term plain = frame_->real(id(slot), {});
    return order.empty() ? plain : plain.transpose(order);
  }
  const TensorInfo stored = stored_weight(slot);
  const bool is_real = held(slot).is_widened || stored.is_quantized();
  return frame_->cached(id(slot), order, [&] {
    return constant_term(builder(), order.empty() ? stored : permuted(stored, order), is_real);
  });
}

Term Op::stacked(const Ints& slots) {
  Ints given = slots;
  std::erase_if(given, [&](std::size_t slot) { return !has(slot); });
  if (given.empty()) return {};
  const auto is_like_first = [&](std::size_t slot) {
    const TensorInfo* own = held(slot).constant;
    const TensorInfo* first = held(given[0]).constant;
    return own != nullptr && own->dtype == first->dtype && !dims(slot).empty() && own->quantization.axis == 0 &&
           own->quantization.scales.empty() == first->quantization.scales.empty() &&
           view::is_addressable(own->constant.value());
  };
  if (!std::ranges::all_of(given, is_like_first)) {
    Terms parts;
    for (const std::size_t slot : given) parts.push_back(weight(slot));
    return concat(parts, 0);
  }
  TensorInfo all{.name = info(given[0]).name};
  std::vector<Tensor> parts;
  for (const std::size_t slot : given) {
    const TensorInfo part = stored_weight(slot);
    const Ints& own = parts.emplace_back(part.constant.value()).dims();
    if (!std::equal(own.begin() + 1, own.end(), parts[0].dims().begin() + 1, parts[0].dims().end()))
      fail("its weights do not fit each other");
    const auto count = std::ssize(part.quantization.scales);
    for (std::int64_t row = 0; count > 0 && row < own[0]; ++row) {
      all.quantization.scales.push_back(part.quantization.scales[row % count]);
      all.quantization.zero_points.push_back(part.quantization.zero_points[row % count]);
    }
  }
  all.constant = view::concat(parts, 0);
  return constant_term(builder(), all, true);
}

Term Op::bias(std::size_t slot, std::size_t input, std::size_t weight) {
  if (!has(slot)) return {};
  Term given = frame_->stored(id(slot), {});
  if (given.rank() != 1) given = {builder(), builder().flatten(given.value())};
  if (is_float(given.dtype())) return given;
  if (!info(input).is_quantized() || !info(weight).is_quantized())
    fail("its bias is quantized, but its operands are not");
  // The kernel adds it to its sums, whatever scale the file gives it.
  Quantization steps{info(weight).quantization.scales};
  for (double& scale : steps.scales) scale = static_cast<float>(scale * info(input).quantization.scales[0]);
  steps.zero_points.resize(steps.scales.size());
  if (const std::optional<Ints> wide = given.dtype() == DType::Int64 ? constant_ints(given.value()) : std::nullopt) {
    if (std::ranges::all_of(*wide, [](std::int64_t each) { return std::in_range<std::int32_t>(each); }))
      given = {builder(),
               builder().constant(Tensor::from_ints(DType::Int32, {std::ssize(*wide)}, *wide), info(slot).name)};
  }
  return dequantized(given, steps);
}

Term Op::rounded_for(std::size_t weight, const Term& x, std::int64_t axes, bool is_symmetric) {
  const bool is_hybrid = result_info().dtype == DType::Float32 && info(weight).is_quantized();
  return is_hybrid && !frame_->translator().options().dequantize ? quantization::round_rows(x, axes, is_symmetric) : x;
}

Term Op::activated(const Term& x) {
  switch (const std::int64_t kind = integer("activation", 0)) {
    case 0: return x;
    case 1: return x.apply("Relu");
    case 2: return x.clip(x.scalar(-1), x.scalar(1));
    case 3: return x.clip(x.scalar(0), x.scalar(6));
    default: fail("its fused activation is number {}", kind);
  }
}

std::int64_t Op::axis(std::int64_t axis) const {
  if (!is_first_) return axis;
  const Ints order = channels_first(iota(rank_));
  return std::ranges::find(order, normalize_axis(axis, rank_)) - order.begin();
}

void Op::result(const Term& value) {
  const TensorInfo& wanted = result_info(results_.size());
  const bool is_first = is_first_ && value.rank() == rank_;
  Term made = value;
  if (is_real_ && wanted.is_quantized() && is_float(value.dtype())) {
    if (is_first && wanted.quantization.scales.size() > 1) fail("its result has a scale for each channel");
    made = quantized(value, wanted);
  } else if (is_real_) {
    made = value.cast(wanted.dtype);
  }
  result({.value = made.value(), .is_first = is_first});
}

void Op::results(const Terms& values) {
  for (const Term& value : values) result(value);
}

std::vector<Held> Op::finish() {
  check_all_read();
  if (results_.size() != operation_->outputs.size())
    fail("it gives {} results, but the file expects {}", results_.size(), operation_->outputs.size());
  return std::move(results_);
}

Term linear(const Term& x, const Term& weight, const Term& bias) {
  if (x.rank() == 2) return call("Gemm", {x, weight, bias}, {{"transB", 1}});
  const Term product = call("MatMul", {x, weight.transpose({1, 0})});
  return bias ? product + bias : product;
}

}  // namespace nnferry::tflite

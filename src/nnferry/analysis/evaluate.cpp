#include "nnferry/analysis/evaluate.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

bool is_whole(DType dtype) {
  return dtype == DType::Bool || (is_integer(dtype) && !is_packed(dtype) && dtype != DType::UInt64);
}

template <typename Number>
std::optional<Number> select_or_compare(const Node& node, const std::vector<Number>& x) {
  if (node.is("Where")) return x[0] != 0 ? x[1] : x[2];
  if (node.is("Equal")) return x[0] == x[1];
  if (node.is("Less")) return x[0] < x[1];
  if (node.is("LessOrEqual")) return x[0] <= x[1];
  if (node.is("Greater")) return x[0] > x[1];
  if (node.is("GreaterOrEqual")) return x[0] >= x[1];
  if (std::ranges::any_of(x, [](Number each) { return std::isnan(each); })) return std::nullopt;
  if (node.is("Max")) return std::ranges::max(x);
  if (node.is("Min")) return std::ranges::min(x);
  return std::nullopt;
}

std::optional<std::int64_t> calculate(const Node& node, const Ints& x) {
  const auto a = static_cast<std::uint64_t>(x[0]);  // Unsigned, so that overflow wraps as it does in a runtime.
  const auto b = static_cast<std::uint64_t>(x.back());
  if (node.is("Add")) return a + b;
  if (node.is("Sub")) return a - b;
  if (node.is("Mul")) return a * b;
  if (node.is("Neg")) return -a;
  if (node.is("Abs")) return x[0] < 0 ? -a : a;
  if (node.is("Not")) return a ^ 1;
  if (node.is("And")) return a & b;
  if (node.is("Or")) return a | b;
  if (node.is("Xor")) return a ^ b;
  if (node.is("Cast")) return x[0];
  if (node.is("Div") || node.is("Mod")) {
    if (x[1] == 0 || x[0] == std::numeric_limits<std::int64_t>::min()) return std::nullopt;
    if (node.is("Div")) return x[0] / x[1];
    const std::int64_t rest = x[0] % x[1];
    return node.attributes.integer("fmod", 0) == 0 && rest != 0 && (rest < 0) != (x[1] < 0) ? rest + x[1] : rest;
  }
  return select_or_compare(node, x);
}

// Rounding a double's result to a narrower float gives just what that float's own arithmetic gives.
std::optional<double> calculate(const Node& node, const Floats& x) {
  if (node.is("Add")) return x[0] + x[1];
  if (node.is("Sub")) return x[0] - x[1];
  if (node.is("Mul")) return x[0] * x[1];
  if (node.is("Div")) return x[0] / x[1];
  if (node.is("Neg")) return -x[0];
  if (node.is("Abs")) return std::abs(x[0]);
  if (node.is("Pow") && is_float(node.output()->type.dtype)) return std::pow(x[0], x[1]);
  if (node.is("Sqrt")) return std::sqrt(x[0]);
  if (node.is("Reciprocal")) return 1 / x[0];
  if (node.is("Floor")) return std::floor(x[0]);
  if (node.is("Ceil")) return std::ceil(x[0]);
  if (!node.is("Cast")) return select_or_compare(node, x);
  const DType to = node.output()->type.dtype;
  if (is_float(to)) return x[0];
  if (to == DType::Bool) return x[0] != 0;
  const double bound = std::ldexp(1.0, bit_width(to) - (is_unsigned(to) ? 0 : 1));
  return x[0] < bound && x[0] >= (is_unsigned(to) ? 0 : -bound) ? std::optional(std::trunc(x[0])) : std::nullopt;
}

template <typename Number>
std::vector<Number> load(const Tensor& tensor) {
  if constexpr (std::is_integral_v<Number>) {
    return tensor.ints();
  } else {
    return tensor.floats();
  }
}

template <typename Number>
Tensor store(DType dtype, const Ints& dims, const std::vector<Number>& values) {
  if constexpr (std::is_integral_v<Number>) {
    return Tensor::from_ints(dtype, dims, values);
  } else {
    return Tensor::from_floats(dtype, dims, values);
  }
}

template <typename Number>
std::optional<Tensor> compute(const Node& node, const Ints& dims) {
  std::vector<std::vector<Number>> operands;
  for (const Value* input : node.inputs())
    operands.push_back(input != nullptr ? load<Number>(*input->constant) : std::vector<Number>{});
  std::vector<Number> results(static_cast<std::size_t>(element_count(dims)));
  if (node.is("Range")) {
    if (!std::is_integral_v<Number>) return std::nullopt;
    for (Number index = 0; Number& result : results) result = operands[0].at(0) + (index++ * operands[2].at(0));
    return store(node.output()->type.dtype, dims, results);
  }
  if (is_any(&node, {"ReduceMax", "ReduceMin"}) && results.size() == 1 && !operands[0].empty()) {
    if (std::ranges::any_of(operands[0], [](Number each) { return std::isnan(each); })) return std::nullopt;
    results[0] = node.is("ReduceMax") ? std::ranges::max(operands[0]) : std::ranges::min(operands[0]);
    return store(node.output()->type.dtype, dims, results);
  }
  if (results.empty() || !calculate(node, std::vector<Number>(operands.size(), 1))) return std::nullopt;

  std::vector<Ints> indices;
  for (const Value* input : node.inputs()) indices.push_back(broadcast_indices(input->constant->dims(), dims));
  std::vector<Number> arguments(operands.size());
  for (std::size_t i = 0; i < results.size(); ++i) {
    for (std::size_t slot = 0; slot < operands.size(); ++slot) arguments[slot] = operands[slot][indices[slot][i]];
    const std::optional<Number> result = calculate(node, arguments);
    if (!result) return std::nullopt;
    results[i] = *result;
  }
  return store(node.output()->type.dtype, dims, results);
}

std::optional<Tensor> rearranged(const Node& node, std::size_t slot, const Ints& dims) {
  const DType dtype = node.output(slot)->type.dtype;
  const auto sources = element_sources(node, slot, element_count(dims));
  if (!sources || dtype == DType::String || is_packed(dtype)) return std::nullopt;
  Strings inputs;
  for (const Value* input : node.inputs())
    inputs.push_back(input != nullptr ? input->constant->bytes()->read_all() : "");
  const auto width = static_cast<std::size_t>(byte_count(dtype, 1));
  std::string data;
  for (const ElementSource& source : *sources) data.append(inputs[source.input], source.index * width, width);
  return Tensor(dtype, dims, owned_bytes(std::move(data)));
}

std::optional<Tensor> filled(const Node& node, const Ints& dims) {
  const Tensor value = node.attributes.get<Tensor>("value").value_or(Tensor::from_floats(DType::Float32, {1}, {0}));
  if (value.size() != 1 || value.dtype() == DType::String || is_packed(value.dtype())) return std::nullopt;
  const std::string element = value.bytes()->read_all();
  std::string data;
  for (std::int64_t i = element_count(dims); i > 0; --i) data += element;
  return Tensor(value.dtype(), dims, owned_bytes(std::move(data)));
}

std::optional<Tensor> evaluate_output(const Node& node, std::size_t slot, const Ints& dims) {
  if (is_rearrangement(node)) return rearranged(node, slot, dims);
  if (node.is("ConstantOfShape")) return filled(node, dims);

  const DType result = node.output(slot)->type.dtype;
  bool all_whole = is_whole(result);
  if (!all_whole && !is_trainable(result)) return std::nullopt;
  for (const Value* input : node.inputs()) {
    if (input == nullptr) continue;
    if (!is_whole(input->type.dtype) && !is_trainable(input->type.dtype)) return std::nullopt;
    all_whole = all_whole && is_whole(input->type.dtype);
  }
  return all_whole ? compute<std::int64_t>(node, dims) : compute<double>(node, dims);
}

}  // namespace

std::optional<std::vector<Tensor>> evaluate(const Node& node, std::int64_t most_elements) {
  std::int64_t given = 0;
  for (const Value* input : node.inputs()) given += input != nullptr ? input->constant->size() : 0;
  const std::int64_t limit = std::clamp(given, limits::kTrackedElements, most_elements);

  std::vector<Tensor> results;
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    const std::optional<Ints> dims = small_dims(node.output(slot), limit);
    std::optional<Tensor> result = dims ? evaluate_output(node, slot, *dims) : std::nullopt;
    if (!result) return std::nullopt;
    results.push_back(*std::move(result));
  }
  return results;
}

}  // namespace nnferry

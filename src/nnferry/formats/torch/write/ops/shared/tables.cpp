#include "nnferry/formats/torch/write/ops/shared/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "nnferry/formats/torch/write/emit/state.h"

namespace nnferry::pytorch {
namespace {

template <typename List>
List gathered(const List& values, const Ints& positions) {
  List picked;
  picked.reserve(positions.size());
  for (const std::int64_t position : positions) picked.push_back(values[position]);
  return picked;
}

/// The positions of the distinct keys, in the keys' ascending order.
template <typename List, typename Less = std::less<>>
Ints distinct(const List& keys, Repeated repeated, Less less = {}) {
  Ints order = iota(std::ssize(keys));
  if (repeated == Repeated::LastWins) std::ranges::reverse(order);
  const auto is_before = [&](std::int64_t a, std::int64_t b) { return less(keys[a], keys[b]); };
  std::ranges::stable_sort(order, is_before);
  order.erase(std::unique(order.begin(), order.end(), std::not_fn(is_before)), order.end());
  return order;
}

bool less_with_nan_last(double a, double b) { return a < b || (!std::isnan(a) && std::isnan(b)); }

}  // namespace

Floats float_list(Op& op, std::string_view name) { return op.attribute<Floats>(name).value_or(Floats{}); }
Strings string_list(Op& op, std::string_view name) { return op.attribute<Strings>(name).value_or(Strings{}); }

Tensor vector_of(const Floats& values, DType dtype) { return Tensor::from_floats(dtype, {std::ssize(values)}, values); }
Tensor vector_of(const Strings& values) { return {{std::ssize(values)}, values}; }

Tensor pick(const Tensor& values, const Ints& positions) {
  if (values.dtype() == DType::String) return vector_of(gathered(values.strings(), positions));
  if (is_float(values.dtype())) return vector_of(gathered(values.floats(), positions), values.dtype());
  return Tensor::from_ints(values.dtype(), {std::ssize(positions)}, gathered(values.ints(), positions));
}

Tensor strings_or_ints(Op& op, std::string_view strings, std::string_view ints) {
  const Strings texts = string_list(op, strings);
  const Ints numbers = op.ints(ints);
  if (texts.empty() == numbers.empty()) fail("it needs either {} or {}", strings, ints);
  return texts.empty() ? Tensor::of(numbers) : vector_of(texts);
}

Expr string_literals(const Strings& values) {
  constexpr std::size_t kMostListed = 8;
  const auto is_word = [](const std::string& text) {
    return !text.empty() && std::ranges::all_of(text, [](char letter) { return letter > ' ' && letter <= '~'; });
  };
  if (values.size() > kMostListed && std::ranges::all_of(values, is_word))
    return py::str(fmt::format("{}", fmt::join(values, " "))).method("split");
  Exprs items;
  for (const std::string& value : values) items.push_back(py::str(value));
  return py::list(std::move(items));
}

Expr own_layer(Op& op, std::string_view kind, const Expr& constructor,
               const std::vector<std::pair<std::string, Tensor>>& tensors) {
  std::vector<LayerTensor> entries;
  entries.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) entries.push_back({name, nullptr, LayerTensor::Layout::AsIs, tensor});
  return op.layer(kind, constructor, entries).value_or(Expr());  // Only a constant's layout can be in conflict.
}

Search search_keys(Op& op, const Expr& x, const Tensor& keys, Repeated repeated) {
  if ((keys.dtype() == DType::String) != (op.dtype() == DType::String)) {
    fail("its input is {}, but its keys are {}", name_of(op.dtype()), name_of(keys.dtype()));
  }
  if (keys.size() == 0) fail("it has no keys");
  if (keys.dtype() == DType::String) {
    Ints origins = distinct(keys.strings(), repeated);
    const Expr words = string_literals(gathered(keys.strings(), origins));
    return {own_layer(op, "vocabulary", helper("Vocabulary", {words})).call({x, op.device()}), std::move(origins)};
  }
  const bool has_floats = is_float(keys.dtype());
  Ints origins = has_floats ? distinct(keys.floats(), repeated, less_with_nan_last) : distinct(keys.ints(), repeated);
  const bool has_nan = has_floats && std::isnan(keys.floats()[origins.back()]);
  const Expr sorted = op.buffer("keys", pick(keys, origins));
  return {helper(has_nan ? "find_keys_or_nan" : "find_keys", {x, sorted}), std::move(origins)};
}

Expr look_up(Op& op, std::string_view hint, const Tensor& values, const Expr& indices) {
  const Expr table = op.buffer(hint, values);
  return values.dtype() == DType::String ? helper("take_strings", {table, indices}) : table[indices];
}

}  // namespace nnferry::pytorch

#include "nnferry/formats/mxnet/read/settings.h"

#include <algorithm>
#include <charconv>

#include "nnferry/formats/mxnet/format.h"
#include "nnferry/graph/error.h"

namespace nnferry::mxnet::reading {
namespace {

std::string_view trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos ? "" : text.substr(first, text.find_last_not_of(" \t\r\n") - first + 1);
}

template <typename T>
T parse_number(std::string_view name, std::string_view text) {
  std::string_view digits = text;
  if (digits.starts_with('+')) digits.remove_prefix(1);
  if (digits.ends_with('L')) digits.remove_suffix(1);  // Python 2's long integers.
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size()) {
    fail("{} holds '{}', which is not {}", name, text, std::is_integral_v<T> ? "an integer" : "a number");
  }
  return value;
}

/// Bounded, so that converters can add and multiply two of them.
std::int64_t parse_integer(std::string_view name, std::string_view text) {
  constexpr std::int64_t kBound = std::int64_t{1} << 31;
  const auto value = parse_number<std::int64_t>(name, text);
  if (value < -kBound || value > kBound) fail("{} holds {}, which is too large", name, text);
  return value;
}

std::vector<std::string_view> items_of(std::string_view text) {
  if ((text.starts_with('(') && text.ends_with(')')) || (text.starts_with('[') && text.ends_with(']'))) {
    text = text.substr(1, text.size() - 2);
  }
  std::vector<std::string_view> items;
  while (!trimmed(text).empty()) {
    const std::size_t comma = text.find(',');
    items.push_back(trimmed(text.substr(0, comma)));
    text = comma == std::string_view::npos ? "" : text.substr(comma + 1);
  }
  return items;
}

template <typename T>
T required(std::string_view name, std::optional<T> value, std::optional<T> fallback) {
  if (!value && !fallback) fail("it lacks the setting {}", name);
  return value ? *value : *fallback;
}

}  // namespace

std::optional<std::string_view> Settings::text(std::string_view name) {
  const AttributeValue* found = texts_.find(name);
  if (found == nullptr) return std::nullopt;
  const std::string_view value = trimmed(std::get<std::string>(*found));
  return value == "None" ? std::nullopt : std::optional(value);
}

std::string_view Settings::choice(std::string_view name, std::initializer_list<std::string_view> choices) {
  const std::string_view value = text(name).value_or(*choices.begin());
  if (std::ranges::count(choices, value) == 0) fail("{}={} is not supported", name, value);
  return value;
}

bool Settings::flag(std::string_view name, bool fallback) {
  const std::optional<std::string_view> value = text(name);
  if (!value) return fallback;
  if (value == "True" || value == "true" || value == "1") return true;
  if (value == "False" || value == "false" || value == "0") return false;
  fail("{} holds '{}', which is neither true nor false", name, *value);
}

DType Settings::dtype_setting(std::string_view name, DType fallback) {
  const std::optional<std::string_view> value = text(name);
  if (!value) return fallback;
  const auto* found = std::ranges::find(kDTypes, *value, name_of);
  if (found == kDTypes.end()) fail("{} holds '{}', which is not an element type", name, *value);
  return *found;
}

std::optional<std::int64_t> Settings::optional_integer(std::string_view name) {
  const std::optional<std::string_view> value = text(name);
  return value ? std::optional(parse_integer(name, *value)) : std::nullopt;
}

std::int64_t Settings::integer(std::string_view name, std::optional<std::int64_t> fallback) {
  return required(name, optional_integer(name), fallback);
}

std::int64_t Settings::count(std::string_view name, std::optional<std::int64_t> fallback) {
  const std::int64_t value = integer(name, fallback);
  if (value < 1) fail("{} is {}, but must be at least 1", name, value);
  return value;
}

std::optional<double> Settings::optional_real(std::string_view name) {
  const std::optional<std::string_view> value = text(name);
  return value ? std::optional(parse_number<double>(name, *value)) : std::nullopt;
}

double Settings::real(std::string_view name, std::optional<double> fallback) {
  return required(name, optional_real(name), fallback);
}

std::vector<std::optional<std::int64_t>> Settings::optional_ints(std::string_view name) {
  std::vector<std::optional<std::int64_t>> values;
  for (const std::string_view item : items_of(text(name).value_or(""))) {
    values.push_back(item == "None" ? std::nullopt : std::optional(parse_number<std::int64_t>(name, item)));
  }
  return values;
}

Ints Settings::ints(std::string_view name, Ints fallback) {
  Ints values;
  for (const std::string_view item : items_of(text(name).value_or(""))) values.push_back(parse_integer(name, item));
  return values.empty() ? std::move(fallback) : values;
}

Floats Settings::reals(std::string_view name, Floats fallback) {
  Floats values;
  for (const std::string_view item : items_of(text(name).value_or(""))) {
    values.push_back(parse_number<double>(name, item));
  }
  return values.empty() ? std::move(fallback) : values;
}

void Settings::check_all_read() const {
  texts_.check_all_read([](const Attribute& setting) {
    const std::string& name = setting.name;
    return name == "workspace" || name == "ctx" || name.starts_with("cudnn_") || name == "mkldnn_off";
  });
}

}  // namespace nnferry::mxnet::reading

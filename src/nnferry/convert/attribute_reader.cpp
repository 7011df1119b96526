#include "nnferry/convert/attribute_reader.h"

#include <algorithm>

namespace nnferry {

const AttributeValue* AttributeReader::find(std::string_view name) {
  const AttributeValue* value = attributes_->find(name);
  if (value != nullptr) read_.emplace_back(name);
  return value;
}

std::int64_t AttributeReader::integer(std::string_view name, std::int64_t fallback) {
  return attribute<std::int64_t>(name).value_or(fallback);
}

double AttributeReader::real(std::string_view name, float fallback) {
  return attribute<double>(name).value_or(fallback);
}

Ints AttributeReader::ints(std::string_view name, Ints fallback) {
  return attribute<Ints>(name).value_or(std::move(fallback));
}

std::string AttributeReader::choice(std::string_view name, std::initializer_list<std::string_view> allowed) {
  std::string text = attribute<std::string>(name).value_or("");
  if (text.empty()) return std::string(*allowed.begin());
  if (std::ranges::count(allowed, text) == 0) fail("{} '{}' is not supported", name, text);
  return text;
}

void AttributeReader::ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) find(name);
}

void AttributeReader::check_all_read(bool (*is_harmless)(const Attribute&)) const {
  for (const Attribute& attribute : *attributes_) {
    if (std::ranges::count(read_, attribute.name) == 0 && (is_harmless == nullptr || !is_harmless(attribute)))
      fail("attribute {} is not supported", printable(attribute.name));
  }
}

}  // namespace nnferry

#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "nnferry/graph/attributes.h"

namespace nnferry {

/// A node's attributes as its converter reads them. It remembers which were asked for, since one that no converter
/// reads, and that is not known to be harmless, is a refusal.
class AttributeReader {
 public:
  explicit AttributeReader(const Attributes& attributes) : attributes_(&attributes) {}

  /// Null if it is not given.
  const AttributeValue* find(std::string_view name);
  /// These throw if it has another type.
  template <typename T>
  std::optional<T> attribute(std::string_view name) {
    ignore({name});
    return attributes_->get<T>(name);
  }
  std::int64_t integer(std::string_view name, std::int64_t fallback);
  bool flag(std::string_view name, bool fallback = false) { return integer(name, fallback ? 1 : 0) != 0; }
  /// The fallback is a float, as ONNX's attributes are.
  double real(std::string_view name, float fallback);
  Ints ints(std::string_view name, Ints fallback = {});
  /// Refuses any other text than one of `allowed`. The first is the default.
  std::string choice(std::string_view name, std::initializer_list<std::string_view> allowed);
  /// For attributes that do not change the result.
  void ignore(std::initializer_list<std::string_view> names);

  /// Throws for an attribute that was neither read nor ignored, unless `is_harmless` says so of it.
  void check_all_read(bool (*is_harmless)(const Attribute&) = nullptr) const;

 private:
  const Attributes* attributes_;
  Strings read_;
};

}  // namespace nnferry

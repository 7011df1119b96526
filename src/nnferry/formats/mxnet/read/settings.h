#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/attribute_reader.h"
#include "nnferry/formats/mxnet/read/files/symbol.h"

namespace nnferry::mxnet::reading {

/// Parses a node's settings, which are all text, and remembers which were read. One that is `None` counts as not
/// given. Without a fallback, a setting is required.
class Settings {
 public:
  explicit Settings(const Attributes& texts) : texts_(texts) {}

  std::optional<std::string_view> text(std::string_view name);
  /// Whether it is given as `None`, for the settings where that differs from their default.
  bool is_none(std::string_view name) { return !text(name) && texts_.find(name) != nullptr; }
  /// One of `choices`; the first if it is not given.
  std::string_view choice(std::string_view name, std::initializer_list<std::string_view> choices);
  bool flag(std::string_view name, bool fallback = false);
  DType dtype_setting(std::string_view name, DType fallback);

  std::optional<std::int64_t> optional_integer(std::string_view name);
  std::int64_t integer(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  /// An integer of at least 1.
  std::int64_t count(std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
  std::optional<double> optional_real(std::string_view name);
  double real(std::string_view name, std::optional<double> fallback = std::nullopt);

  /// Tuples. A bare number is a tuple of one, and an empty tuple counts as not given.
  std::vector<std::optional<std::int64_t>> optional_ints(std::string_view name);
  Ints ints(std::string_view name, Ints fallback = {});
  Floats reals(std::string_view name, Floats fallback = {});

  /// For settings that have no bearing on inference.
  void ignore(std::initializer_list<std::string_view> names) { texts_.ignore(names); }
  /// Throws if there is a setting that was neither read nor ignored.
  void check_all_read() const;

 private:
  AttributeReader texts_;
};

}  // namespace nnferry::mxnet::reading

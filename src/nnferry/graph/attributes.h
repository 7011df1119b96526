#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "nnferry/graph/error.h"
#include "nnferry/graph/tensor.h"
#include "nnferry/graph/type.h"

namespace nnferry {

class Graph;

/// Inside a function's body: stands for the caller's attribute of this name.
struct AttributeReference {
  std::string name;
};

/// Floats are held as doubles, but ONNX stores them in 32 bits.
using AttributeValue = std::variant<std::int64_t, double, std::string, Ints, Floats, Strings, Tensor,
                                    std::vector<Tensor>, Type, std::shared_ptr<Graph>, AttributeReference>;

struct Attribute {
  std::string name;
  AttributeValue value;
};

/// A node's attributes, in the source's order.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> entries) : entries_(entries) {}

  [[nodiscard]] const AttributeValue* find(std::string_view name) const;
  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  void set(std::string_view name, AttributeValue value);
  void erase(std::string_view name);

  /// Throws if the attribute is there but of another type.
  template <typename T>
  [[nodiscard]] std::optional<T> get(std::string_view name) const {
    const AttributeValue* value = find(name);
    if (value == nullptr) return std::nullopt;
    if (const T* typed = std::get_if<T>(value)) return *typed;
    fail("attribute {} has the wrong type", name);
  }

  template <typename T>
  [[nodiscard]] T require(std::string_view name) const {
    if (std::optional<T> value = get<T>(name)) return *std::move(value);
    fail("attribute {} is missing", name);
  }

  /// `get`, then `erase`.
  template <typename T>
  std::optional<T> take(std::string_view name) {
    std::optional<T> value = get<T>(name);
    erase(name);
    return value;
  }

  [[nodiscard]] std::int64_t integer(std::string_view name, std::int64_t fallback) const;
  [[nodiscard]] double real(std::string_view name, double fallback) const;
  [[nodiscard]] std::string text(std::string_view name, std::string_view fallback) const;

  [[nodiscard]] auto begin() const { return entries_.begin(); }
  [[nodiscard]] auto end() const { return entries_.end(); }

 private:
  std::vector<Attribute> entries_;
};

}  // namespace nnferry

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "nnferry/build/builder.h"

/// A Builder's values with arithmetic on them, for converters that read better as formulas.
namespace nnferry {

class Size;
class Term;
using Sizes = std::vector<Size>;
using Terms = std::vector<Term>;

/// A value of the graph under construction, or nothing for an omitted input. Its methods add nodes.
class Term {
 public:
  Term() = default;
  Term(Builder& builder, Value* value) : builder_(&builder), value_(value) {}

  explicit operator bool() const { return value_ != nullptr; }
  [[nodiscard]] Value* value() const { return value_; }
  [[nodiscard]] Builder& builder() const { return *builder_; }

  [[nodiscard]] DType dtype() const { return value_->type.dtype; }
  /// These throw `UnknownShape`.
  [[nodiscard]] std::int64_t rank() const { return rank_of(value_); }
  [[nodiscard]] std::int64_t known_size(std::int64_t axis) const;
  /// `axis` counted from the front.
  [[nodiscard]] std::int64_t axis(std::int64_t axis) const { return normalize_axis(axis, rank()); }
  [[nodiscard]] Size size(std::int64_t axis) const;
  /// The sizes of the axes from `begin` up to `end`. A negative `end` counts from the back.
  [[nodiscard]] Sizes sizes(std::int64_t begin = 0, std::int64_t end = kEnd) const;

  /// An ONNX operator of this one value.
  [[nodiscard]] Term apply(std::string_view op, Attributes attributes = {}) const;
  /// A scalar of its element type. For an integer type, the number is truncated.
  [[nodiscard]] Term scalar(double number) const;
  /// A 1-D constant of its element type.
  [[nodiscard]] Term vector(const Floats& numbers) const;
  /// A tensor of its element type that is `number` everywhere.
  [[nodiscard]] Term filled(const Sizes& shape, double number) const;
  [[nodiscard]] Term cast(DType to) const;

  /// One size may be -1.
  [[nodiscard]] Term reshape(const Sizes& shape) const;
  [[nodiscard]] Term expand(const Sizes& shape) const;
  [[nodiscard]] Term transpose(const Ints& permutation) const;
  [[nodiscard]] Term move_axis(std::int64_t from, std::int64_t to) const;
  [[nodiscard]] Term unsqueeze(const Ints& axes) const;
  [[nodiscard]] Term squeeze(const Ints& axes) const;
  /// With as many axes of size 1 added at the back.
  [[nodiscard]] Term with_trailing_axes(std::int64_t count) const;
  /// A scalar gets the shape (1,).
  [[nodiscard]] Term at_least_1d() const;
  [[nodiscard]] Term slice(std::int64_t axis, const Size& begin, const Size& end) const;
  /// One position of `axis`, without that axis.
  [[nodiscard]] Term select(std::int64_t axis, std::int64_t index) const;
  /// `op` is `ReduceSum` or one of its kin.
  [[nodiscard]] Term reduce(std::string_view op, const Ints& axes, bool keep_axes) const;
  [[nodiscard]] Term clip(const Term& low, const Term& high) const;

 private:
  [[nodiscard]] Term with(Value* value) const { return {*builder_, value}; }

  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
};

/// An integer that is either known when converting or computed by the graph. Division truncates.
class Size {
 public:
  Size(std::int64_t number) : number_(number) {}  // NOLINT(google-explicit-constructor): a number is a Size.
  /// From an int64 value of shape [1].
  explicit Size(const Term& term);

  [[nodiscard]] std::optional<std::int64_t> known() const;
  /// As an int64 value of shape [1].
  [[nodiscard]] Term term(Builder& builder) const;
  /// As a scalar of the element type of `like`.
  [[nodiscard]] Term scalar_like(const Term& like) const;

  friend Size operator+(const Size& a, const Size& b) { return combine("Add", a, b); }
  friend Size operator-(const Size& a, const Size& b) { return combine("Sub", a, b); }
  friend Size operator*(const Size& a, const Size& b) { return combine("Mul", a, b); }
  friend Size operator/(const Size& a, const Size& b) { return combine("Div", a, b); }
  friend Size smaller(const Size& a, const Size& b) { return combine("Min", a, b); }

 private:
  static Size combine(std::string_view op, const Size& a, const Size& b);

  std::int64_t number_ = 0;
  Term term_;
};

Size product_of(const Sizes& sizes);
Sizes joined(Sizes front, const Sizes& back);
Sizes sizes_of(const Ints& numbers);

/// A 1-D int64 value.
Term list_of(Builder& b, const Sizes& sizes);
Term ints_of(Builder& b, const Ints& values);
/// For an integer type, the values are truncated.
Term numbers_of(Builder& b, DType dtype, Ints dims, const Floats& values);
/// 0, 1, ... up to `count`, in int64.
Term range_of(Builder& b, const Size& count);

Terms terms_of(Builder& b, const Values& values);
Values values_of(const Terms& terms);

/// An ONNX operator in its newest form. The first input must be given.
Term call(std::string_view op, const Terms& inputs, Attributes attributes = {});
Terms call_many(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count);

Term concat(const Terms& parts, std::int64_t axis);
Term where(const Term& condition, const Term& yes, const Term& no);
Term maximum(const Term& a, const Term& b);
Term minimum(const Term& a, const Term& b);
Term equal(const Term& a, const Term& b);

Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& b);
Term operator<(const Term& a, const Term& b);
Term operator>(const Term& a, const Term& b);
Term operator>=(const Term& a, const Term& b);
Term operator&(const Term& a, const Term& b);
Term operator|(const Term& a, const Term& b);
Term operator~(const Term& a);
/// With a number that changes nothing, these add no node.
Term operator+(const Term& a, double b);
Term operator-(const Term& a, double b);
Term operator*(const Term& a, double b);
Term operator/(const Term& a, double b);
Term operator<(const Term& a, double b);
Term operator>(const Term& a, double b);
Term operator>=(const Term& a, double b);

}  // namespace nnferry

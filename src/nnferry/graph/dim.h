#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace nnferry {

/// An integer that may be known only at run time: a polynomial in symbols, with integer coefficients.
/// Equal Dims are provably equal numbers. Unequal Dims may or may not be.
class Dim {
 public:
  Dim(std::int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): a number is a Dim.

  /// A new symbol that is never negative. The name is for people: equal names do not make equal symbols.
  static Dim size(std::string name = {});
  /// A new symbol of either sign.
  static Dim integer();

  [[nodiscard]] std::optional<std::int64_t> value() const;
  [[nodiscard]] bool is_static() const { return !terms_; }
  /// The name, if this is a lone named symbol.
  [[nodiscard]] std::string name() const;
  /// Whether it is provably at least `bound`.
  [[nodiscard]] bool at_least(std::int64_t bound) const;
  /// The quotient, if `divisor` provably leaves no remainder.
  [[nodiscard]] std::optional<Dim> divided_by(const Dim& divisor) const;
  /// Dims of which one is zero just when this is: the symbols of a product, and otherwise this itself. None if it is
  /// provably positive.
  [[nodiscard]] std::vector<Dim> zero_causes() const;

  /// For people: `2*batch+1`, with `?` for a symbol that has no name.
  [[nodiscard]] std::string to_string() const;
  /// Equal for equal Dims, and only for those.
  [[nodiscard]] std::string key() const;

  /// What overflows, or grows too long to be of use, becomes a new symbol.
  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend bool operator==(const Dim& a, const Dim& b);

 private:
  struct Symbol;
  struct Term;
  using Terms = std::vector<Term>;

  static Dim symbol(std::string name, bool is_size);
  static std::optional<Dim> sum_of(Terms terms);
  [[nodiscard]] Terms terms() const;
  [[nodiscard]] std::string print(bool by_identity) const;

  std::int64_t constant_;
  std::shared_ptr<const Terms> terms_;  ///< Sorted, each with at least one symbol. Null when there are none.
};

using Shape = std::vector<Dim>;

Dim product(const Shape& dims);
/// The numbers, if every Dim is one.
std::optional<std::vector<std::int64_t>> static_values(const Shape& dims);

}  // namespace nnferry

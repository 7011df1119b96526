#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Python's syntax, as far as the generated code needs it.
namespace nnferry::py {

/// A local variable. It gets its name last, when it is known which others are alive beside it.
struct Variable {
  std::string hint;  ///< What to name it after. Empty for the short names that tensors share.
  bool holds_memory = true;
  std::string name;  ///< Set from the start for an argument.
  /// How often the body mentions it, once `remove_unused` has run.
  int reads = 0;
  int writes = 0;
};

class Expr;
using Exprs = std::vector<Expr>;

/// An immutable expression. Numbers convert to literals; the default is `None`.
class Expr {
 public:
  enum class Kind : std::uint8_t {
    Name,
    Variable,
    Literal,
    Attribute,
    Call,
    Keyword,
    Subscript,
    Slice,
    Tuple,
    List,
    Dict,
    Starred,
    Unary,
    Binary,
    Conditional,
  };

  Expr();
  // NOLINTBEGIN(google-explicit-constructor)
  template <std::integral Int>
  Expr(Int value) : Expr(std::same_as<Int, bool> ? boolean(value != 0) : integer(static_cast<std::int64_t>(value))) {}
  Expr(double value);
  // NOLINTEND(google-explicit-constructor)
  Expr(Kind kind, std::string text, Exprs children);
  explicit Expr(std::shared_ptr<Variable> variable);

  [[nodiscard]] Kind kind() const;
  /// A name, a literal as it is printed, or an operator.
  [[nodiscard]] const std::string& text() const;
  [[nodiscard]] const Exprs& children() const;
  /// Null unless this is a variable.
  [[nodiscard]] Variable* variable() const;
  /// The value of an integer literal.
  [[nodiscard]] std::optional<std::int64_t> as_int() const;
  [[nodiscard]] bool is_none() const;
  /// A name, variable, literal or attribute of one: as cheap and as short as a variable that holds it.
  [[nodiscard]] bool is_simple() const;

  [[nodiscard]] Expr attr(std::string_view name) const;
  /// Calls it. Arguments that `kw_unless` left out are dropped.
  [[nodiscard]] Expr call(const Exprs& arguments = {}) const;
  [[nodiscard]] Expr method(std::string_view name, const Exprs& arguments = {}) const;
  Expr operator[](const Expr& index) const;

  /// Visits this expression and all inside it.
  void walk(const std::function<void(const Expr&)>& visit) const;

 private:
  struct Node;
  static Expr boolean(bool value);
  static Expr integer(std::int64_t value);

  std::shared_ptr<const Node> node_;
};

/// `identifier` must be ours, or come from `Names`.
Expr name(std::string_view identifier);
Expr variable(std::string hint = {}, bool holds_memory = true);
/// A string literal. Bytes that are not UTF-8 become lone surrogates, as Python's `surrogateescape` makes them.
Expr str(std::string_view text);
/// A float literal with the fewest digits that still round to this float32.
Expr float32(double value);

Expr tuple(Exprs items);
Expr list(Exprs items);
/// From keys and values in turn.
Expr dict(Exprs keys_and_values);
Exprs literals(const std::vector<std::int64_t>& values);
/// A tuple of integer literals.
Expr ints(const std::vector<std::int64_t>& values);

Expr kw(std::string_view name, const Expr& value);
/// A keyword argument that is left out of the call when `is_default` holds.
Expr kw_unless(bool is_default, std::string_view name, const Expr& value);
Expr star(const Expr& value);
/// `None` parts are left blank.
Expr slice(const Expr& start = {}, const Expr& stop = {}, const Expr& step = {});
Expr ellipsis();
/// `op` is `-`, `~` or `not`.
Expr unary(std::string_view op, const Expr& operand);
/// `op` is any of Python's binary, comparison and boolean operators.
Expr binary(const Expr& left, std::string_view op, const Expr& right);
Expr if_else(const Expr& condition, const Expr& yes, const Expr& no);

Expr operator+(const Expr& a, const Expr& b);
Expr operator-(const Expr& a, const Expr& b);
Expr operator*(const Expr& a, const Expr& b);
Expr operator/(const Expr& a, const Expr& b);
Expr operator-(const Expr& a);

/// Calls of a built-in, of `torch.NAME`, of `F.NAME` and of `nn.NAME`.
Expr builtin(std::string_view function, const Exprs& arguments);
Expr torch(std::string_view function, const Exprs& arguments);
Expr functional(std::string_view function, const Exprs& arguments);
Expr nn(std::string_view type, const Exprs& arguments);

}  // namespace nnferry::py

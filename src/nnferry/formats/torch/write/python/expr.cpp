#include "nnferry/formats/torch/write/python/expr.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "nnferry/graph/text.h"

namespace nnferry::py {

struct Expr::Node {
  Kind kind;
  std::string text;
  Exprs children;
  std::shared_ptr<Variable> variable;
  std::optional<std::int64_t> integer;
};

namespace {

using Kind = Expr::Kind;

Expr literal(std::string text) { return {Kind::Literal, std::move(text), {}}; }

template <typename Float>
Expr float_literal(Float value) {
  if (std::isnan(value)) return name("torch").attr("nan");
  if (std::isinf(value)) return value > 0 ? name("torch").attr("inf") : -name("torch").attr("inf");
  std::string text = fmt::format("{}", value);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  if (const std::size_t plus = text.find('+'); plus != std::string::npos) text.erase(plus, 1);
  return literal(std::move(text));
}

/// Takes one code point off the front of `text`. A byte that starts none gives a lone surrogate.
char32_t take_code_point(std::string_view& text) {
  if (const std::optional<char32_t> point = take_character(text)) return *point;
  const auto byte = static_cast<unsigned char>(text[0]);
  text.remove_prefix(1);
  return 0xDC00 + byte;
}

/// Computes with two integer literals here, unless that overflows.
template <typename Overflows>
Expr arithmetic(const Expr& a, std::string_view op, const Expr& b, Overflows overflows) {
  const std::optional<std::int64_t> left = a.as_int();
  const std::optional<std::int64_t> right = b.as_int();
  std::int64_t result = 0;
  return left && right && !overflows(*left, *right, &result) ? Expr(result) : binary(a, op, b);
}

}  // namespace

Expr::Expr() {
  static const auto kNone = std::make_shared<const Node>(Node{Kind::Literal, "None"});
  node_ = kNone;
}

Expr::Expr(double value) : Expr(float_literal(value)) {}

Expr::Expr(Kind kind, std::string text, Exprs children)
    : node_(std::make_shared<const Node>(Node{kind, std::move(text), std::move(children)})) {}

Expr::Expr(std::shared_ptr<Variable> variable)
    : node_(std::make_shared<const Node>(Node{Kind::Variable, {}, {}, std::move(variable)})) {}

Expr Expr::boolean(bool value) { return literal(value ? "True" : "False"); }

Expr Expr::integer(std::int64_t value) {
  Expr expr;
  expr.node_ = std::make_shared<const Node>(Node{Kind::Literal, std::to_string(value), {}, nullptr, value});
  return expr;
}

Kind Expr::kind() const { return node_->kind; }
const std::string& Expr::text() const { return node_->variable ? node_->variable->name : node_->text; }
const Exprs& Expr::children() const { return node_->children; }
Variable* Expr::variable() const { return node_->variable.get(); }
std::optional<std::int64_t> Expr::as_int() const { return node_->integer; }
bool Expr::is_none() const { return kind() == Kind::Literal && text() == "None"; }

bool Expr::is_simple() const {
  if (kind() == Kind::Attribute) return children()[0].variable() == nullptr && children()[0].is_simple();
  return kind() == Kind::Name || kind() == Kind::Variable || kind() == Kind::Literal;
}

Expr Expr::attr(std::string_view name) const { return {Kind::Attribute, std::string(name), {*this}}; }

Expr Expr::call(const Exprs& arguments) const {
  Exprs children{*this};
  for (const Expr& argument : arguments) {
    if (argument.kind() != Kind::Keyword || !argument.children().empty()) children.push_back(argument);
  }
  return {Kind::Call, {}, std::move(children)};
}

Expr Expr::method(std::string_view name, const Exprs& arguments) const { return attr(name).call(arguments); }
Expr Expr::operator[](const Expr& index) const { return {Kind::Subscript, {}, {*this, index}}; }

void Expr::walk(const std::function<void(const Expr&)>& visit) const {
  visit(*this);
  for (const Expr& child : children()) child.walk(visit);
}

Expr name(std::string_view identifier) { return {Kind::Name, std::string(identifier), {}}; }

Expr variable(std::string hint, bool holds_memory) {
  return Expr(std::make_shared<Variable>(Variable{std::move(hint), holds_memory, {}}));
}

Expr str(std::string_view text) {
  const char quote = std::ranges::count(text, '"') > std::ranges::count(text, '\'') ? '\'' : '"';
  std::string out(1, quote);
  while (!text.empty()) {
    const auto point = static_cast<std::uint32_t>(take_code_point(text));
    if (point == static_cast<std::uint32_t>(quote) || point == '\\') out += '\\';
    if (point >= 0x20 && point < 0x7F) {
      out += static_cast<char>(point);
    } else if (point <= 0xFF) {
      out += fmt::format("\\x{:02x}", point);
    } else {
      out += point <= 0xFFFF ? fmt::format("\\u{:04x}", point) : fmt::format("\\U{:08x}", point);
    }
  }
  return literal(out + quote);
}

Expr float32(double value) {
  // The short form of the largest float32 lies beyond it, and PyTorch rejects that as an overflow.
  return std::abs(value) >= std::numeric_limits<float>::max() ? Expr(value) : float_literal(static_cast<float>(value));
}

Expr tuple(Exprs items) { return {Kind::Tuple, {}, std::move(items)}; }
Expr list(Exprs items) { return {Kind::List, {}, std::move(items)}; }

Expr dict(Exprs keys_and_values) {
  Exprs entries;
  for (std::size_t i = 0; i + 1 < keys_and_values.size(); i += 2) {
    entries.push_back(binary(keys_and_values[i], ":", keys_and_values[i + 1]));
  }
  return {Kind::Dict, {}, std::move(entries)};
}

Exprs literals(const std::vector<std::int64_t>& values) { return {values.begin(), values.end()}; }
Expr ints(const std::vector<std::int64_t>& values) { return tuple(literals(values)); }

Expr kw(std::string_view name, const Expr& value) { return {Kind::Keyword, std::string(name), {value}}; }

Expr kw_unless(bool is_default, std::string_view name, const Expr& value) {
  return is_default ? Expr(Kind::Keyword, {}, {}) : kw(name, value);
}

Expr star(const Expr& value) { return {Kind::Starred, {}, {value}}; }
Expr slice(const Expr& start, const Expr& stop, const Expr& step) { return {Kind::Slice, {}, {start, stop, step}}; }
Expr ellipsis() { return literal("..."); }
Expr unary(std::string_view op, const Expr& operand) { return {Kind::Unary, std::string(op), {operand}}; }

Expr binary(const Expr& left, std::string_view op, const Expr& right) {
  return {Kind::Binary, std::string(op), {left, right}};
}

Expr if_else(const Expr& condition, const Expr& yes, const Expr& no) {
  return {Kind::Conditional, {}, {yes, condition, no}};
}

Expr operator+(const Expr& a, const Expr& b) {
  return arithmetic(a, "+", b, [](auto x, auto y, auto* out) { return __builtin_add_overflow(x, y, out); });
}

Expr operator-(const Expr& a, const Expr& b) {
  return arithmetic(a, "-", b, [](auto x, auto y, auto* out) { return __builtin_sub_overflow(x, y, out); });
}

Expr operator*(const Expr& a, const Expr& b) {
  return arithmetic(a, "*", b, [](auto x, auto y, auto* out) { return __builtin_mul_overflow(x, y, out); });
}

Expr operator/(const Expr& a, const Expr& b) { return binary(a, "/", b); }
Expr operator-(const Expr& a) { return a.as_int() ? Expr(0) - a : unary("-", a); }

Expr builtin(std::string_view function, const Exprs& arguments) { return name(function).call(arguments); }
Expr torch(std::string_view function, const Exprs& arguments) { return name("torch").method(function, arguments); }
Expr functional(std::string_view function, const Exprs& arguments) { return name("F").method(function, arguments); }
Expr nn(std::string_view type, const Exprs& arguments) { return name("nn").method(type, arguments); }

}  // namespace nnferry::py

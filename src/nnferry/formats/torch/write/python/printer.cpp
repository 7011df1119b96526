// Prints Python as `ruff format` leaves it.

#include "nnferry/formats/torch/write/python/printer.h"

#include <algorithm>
#include <array>
#include <span>
#include <tuple>
#include <unordered_map>
#include <utility>

#include "nnferry/formats/torch/write/python/layout.h"

namespace nnferry::py {
namespace {

using Kind = Expr::Kind;
using Mark = Layout::Mark;

enum Precedence : std::uint8_t {
  kEntry,
  kConditional,
  kOr,
  kAnd,
  kNot,
  kComparison,
  kBitOr,
  kBitXor,
  kBitAnd,
  kShift,
  kSum,
  kProduct,
  kSign,
  kPower,
  kAtom
};

int precedence(const Expr& expr) {
  static const std::unordered_map<std::string_view, Precedence> kBinary{
      {":", kEntry},   {"for", kEntry},  {"or", kOr},     {"and", kAnd},   {"|", kBitOr}, {"^", kBitXor},
      {"&", kBitAnd},  {"<<", kShift},   {">>", kShift},  {"+", kSum},     {"-", kSum},   {"*", kProduct},
      {"/", kProduct}, {"//", kProduct}, {"%", kProduct}, {"@", kProduct}, {"**", kPower}};
  switch (expr.kind()) {
    case Kind::Conditional: return kConditional;
    case Kind::Unary: return expr.text() == "not" ? kNot : kSign;
    case Kind::Literal: return expr.text().starts_with('-') ? kSign : kAtom;
    case Kind::Binary: {
      const auto found = kBinary.find(expr.text());
      return found == kBinary.end() ? kComparison : found->second;
    }
    default: return kAtom;
  }
}

bool is_postfix(const Expr& expr) {
  return expr.kind() == Kind::Attribute || expr.kind() == Kind::Call || expr.kind() == Kind::Subscript;
}

bool is_several(const Expr& expr) { return expr.kind() == Kind::Tuple && expr.children().size() > 1; }

bool is_display(const Expr& expr) {
  return expr.kind() == Kind::Tuple || expr.kind() == Kind::List || expr.kind() == Kind::Dict;
}

/// Whether this operand of `expr` stands in parentheses.
bool is_grouped(const Expr& expr, std::size_t child) {
  const int own = precedence(expr.children()[child]);
  const int level = precedence(expr);
  switch (expr.kind()) {
    case Kind::Unary: return own <= level;
    case Kind::Conditional: return own < (child == 2 ? kConditional : kOr);
    case Kind::Slice: return own < kOr;
    case Kind::Keyword: return false;
    case Kind::Binary: break;
    default: return own < kAtom;
  }
  if (child == 1) return level == kPower ? own < kSign : own <= level;
  // Few readers know that `@` binds just as `*` does.
  const bool mixes_products = (expr.text() == "@") != (expr.children()[0].text() == "@") && level == kProduct;
  return level == kComparison || level == kPower || mixes_products ? own <= level : own < level;
}

/// Whether it is an attribute of something that ends in a bracket.
bool follows_bracket(const Expr& expr) {
  if (expr.kind() != Kind::Attribute) return false;
  const Kind owner = expr.children()[0].kind();
  return owner == Kind::Call || owner == Kind::Subscript || is_grouped(expr, 0);
}

/// Such a chain of calls breaks before its dots.
bool is_long_chain(const Expr& expr) {
  int links = 0;
  for (const Expr* link = &expr; is_postfix(*link); link = link->children().data())
    links += follows_bracket(*link) ? 1 : 0;
  return links > 1;
}

/// No spaces go around a `**` or the colon of a slice between such operands.
bool is_plain(const Expr& expr, bool allows_attributes) {
  if (expr.kind() == Kind::Unary) return expr.text() != "not" && is_plain(expr.children()[0], allows_attributes);
  const Expr* base = &expr;
  while (allows_attributes && base->kind() == Kind::Attribute) base = base->children().data();
  return base->kind() == Kind::Name || base->kind() == Kind::Variable || base->kind() == Kind::Literal;
}

/// Writes expressions with the places where they may break.
class Writer {
 public:
  explicit Writer(Layout& out) : out_(out) {}

  void write(const Expr& expr) {
    const Exprs& children = expr.children();
    switch (expr.kind()) {
      case Kind::Tuple: display("(", ")", children); break;
      case Kind::List: display("[", "]", children); break;
      case Kind::Dict: display("{", "}", children); break;
      case Kind::Attribute:
      case Kind::Call:
      case Kind::Subscript:
        if (is_enclosed_ && is_long_chain(expr)) {
          group([&] { postfix(expr, true); });
        } else {
          postfix(expr, false);
        }
        break;
      case Kind::Keyword:
        out_ << expr.text() << "=";
        write(children[0]);
        break;
      case Kind::Starred:
      case Kind::Unary:
        out_ << (expr.kind() == Kind::Starred ? "*" : expr.text()) << (expr.text() == "not" ? " " : "");
        operand(expr, 0);
        break;
      case Kind::Conditional: group([&] { conditional(expr); }); break;
      case Kind::Binary: group([&] { operation(expr); }); break;
      case Kind::Slice: slice(expr); break;
      default: out_ << expr.text();
    }
  }

  void sequence(std::span<const Expr> items, bool needs_comma = false) {
    for (const Expr& item : items) {
      if (&item != items.data()) out_ << "," << Mark::Break << " ";
      write(item);
    }
    if (needs_comma) out_ << ",";
    if (items.size() > 1) out_ << Mark::Comma;
  }

  /// In parentheses only if it breaks. Several items are a tuple.
  void optional_parentheses(std::span<const Expr> items) {
    out_ << Mark::Open << Mark::Left;
    enclose([&] { sequence(items); });
    out_ << Mark::Right << Mark::Close;
  }

 private:
  template <typename Write>
  void enclose(const Write& inside) {
    const bool was_enclosed = std::exchange(is_enclosed_, true);
    out_ << Mark::Indent;
    inside();
    out_ << Mark::Outdent;
    is_enclosed_ = was_enclosed;
  }

  template <typename Write>
  void bracket(std::string_view left, std::string_view right, const Write& inside) {
    out_ << left << Mark::Open;
    enclose(inside);
    out_ << Mark::Close << right;
  }

  template <typename Write>
  void group(const Write& inside) {
    if_enclosed(Mark::Open);
    inside();
    if_enclosed(Mark::Close);
  }

  /// Python lets a line break only between brackets.
  void if_enclosed(Mark mark) {
    if (is_enclosed_) out_ << mark;
  }

  void display(std::string_view left, std::string_view right, const Exprs& items) {
    if (items.empty()) {
      out_ << left << right;
    } else {
      bracket(left, right, [&] { sequence(items, left == "(" && items.size() == 1); });
    }
  }

  void operand(const Expr& expr, std::size_t child) {
    if (is_grouped(expr, child)) {
      bracket("(", ")", [&] { write(expr.children()[child]); });
    } else {
      write(expr.children()[child]);
    }
  }

  void postfix(const Expr& expr, bool breaks_at_dots) {
    const Exprs& children = expr.children();
    if (is_postfix(children[0])) {
      postfix(children[0], breaks_at_dots);
    } else {
      operand(expr, 0);
    }
    std::span<const Expr> items = std::span(children).subspan(1);
    if (expr.kind() == Kind::Attribute) {
      if (breaks_at_dots && follows_bracket(expr)) out_ << Mark::Break;
      out_ << "." << expr.text();
    } else if (items.empty()) {
      out_ << "()";
    } else {
      const bool is_call = expr.kind() == Kind::Call;
      if (!is_call && is_several(items[0])) items = items[0].children();
      bracket(is_call ? "(" : "[", is_call ? ")" : "]", [&] { group([&] { sequence(items); }); });
    }
  }

  void conditional(const Expr& expr) {
    for (const std::size_t child : {0U, 1U}) {
      operand(expr, child);
      if_enclosed(Mark::Break);
      out_ << (child == 0 ? " if " : " else ");
    }
    if (expr.children()[2].kind() == Kind::Conditional) {
      conditional(expr.children()[2]);
    } else {
      operand(expr, 2);
    }
  }

  void operation(const Expr& expr) {
    const Expr& left = expr.children()[0];
    const Expr& right = expr.children()[1];
    if (left.kind() == Kind::Binary && precedence(left) == precedence(expr) && !is_grouped(expr, 0)) {
      operation(left);
    } else {
      operand(expr, 0);
    }
    if (expr.text() != ":") if_enclosed(Mark::Break);
    if (expr.text() == ":") {
      out_ << ": ";
    } else if (expr.text() == "for") {
      out_ << " for ";
      write(right.children()[0]);
      out_ << " in ";
      write(right.children()[1]);
      return;
    } else if (expr.text() == "**" && !is_grouped(expr, 0) && is_plain(left, true) && is_plain(right, true)) {
      out_ << "**";
      if_enclosed(Mark::Space);
    } else {
      out_ << " " << expr.text() << " ";
    }
    operand(expr, 1);
  }

  void slice(const Expr& expr) {
    const Exprs& parts = expr.children();
    const bool is_spaced = !std::ranges::all_of(parts, [](const Expr& part) { return is_plain(part, false); });
    for (std::size_t i = 0; i < (parts[2].is_none() ? 2 : 3); ++i) {
      if (i > 0) out_ << (is_spaced && !parts[i - 1].is_none() ? " :" : ":");
      if (parts[i].is_none()) continue;
      if (i > 0 && is_spaced) out_ << " ";
      operand(expr, i);
    }
  }

  Layout& out_;
  bool is_enclosed_ = false;
};

/// The operators of an expression that lie outside its brackets.
struct Operators {
  int weakest = kAtom + 1;
  int count = 0;  ///< Of the weakest.
  bool has_bracket = false;
  bool starts_with_bracket = false;
  bool ends_with_bracket = false;  ///< One with something in it, and no subscript's.

  explicit Operators(const Expr& expr) {
    visit(expr);
    const Expr* first = &expr;
    while ((is_postfix(*first) || first->kind() == Kind::Binary) && !is_grouped(*first, 0))
      first = first->children().data();
    starts_with_bracket =
        !first->children().empty() && first->kind() != Kind::Unary && (is_display(*first) || is_grouped(*first, 0));
  }

  void note(int level, int times) {
    if (level < weakest) std::tie(weakest, count) = std::pair(level, 0);
    if (level == weakest) count += times;
  }

  void visit(const Expr& expr) {
    const Exprs& children = expr.children();
    if (expr.kind() == Kind::Binary || expr.text() == "~") note(precedence(expr), 1);
    if (expr.kind() == Kind::Conditional) note(kConditional, 2);
    if (follows_bracket(expr)) note(kAtom, 1);
    const std::size_t operands = is_display(expr) ? 0 : std::min(children.size(), is_postfix(expr) ? 1 : SIZE_MAX);
    for (std::size_t i = 0; i < operands; ++i) {
      if (is_grouped(expr, i)) {
        has_bracket = ends_with_bracket = true;
      } else {
        visit(children[i]);
      }
    }
    if (operands > 0 && !is_postfix(expr)) return;
    has_bracket = has_bracket || is_display(expr) || (is_postfix(expr) && expr.kind() != Kind::Attribute);
    ends_with_bracket = expr.kind() != Kind::Subscript && children.size() > operands;
  }
};

/// When a statement's value that is too long goes in parentheses of its own.
enum class Wrapping : std::uint8_t { Never, IfThatHelps, UnlessBracketsSuffice, Always };

Wrapping wrapping_of(const Expr& value) {
  const Expr* core = &value;
  while ((is_postfix(*core) || core->kind() == Kind::Unary) && !is_long_chain(*core)) {
    if (is_grouped(*core, 0)) return Wrapping::Never;
    core = core->children().data();
  }
  if (is_display(*core)) return Wrapping::Never;
  if (core->children().empty()) return Wrapping::IfThatHelps;
  const Operators operators(value);
  const bool can_split_at_bracket =
      operators.weakest >= kAtom || operators.starts_with_bracket || operators.ends_with_bracket;
  return operators.has_bracket && operators.count < 2 && can_split_at_bracket ? Wrapping::UnlessBracketsSuffice
                                                                              : Wrapping::Always;
}

class Printer {
 public:
  std::string take() { return std::move(out_); }

  void block(const Block& statements, std::size_t indent) {
    const auto is_definition = [](const Statement& each) {
      return each.kind == Statement::Kind::Function || each.kind == Statement::Kind::Class;
    };
    if (statements.empty()) line(indent, "pass");
    for (const Statement& each : statements) {
      if (&each != statements.data() && (is_definition(each) || is_definition(*(&each - 1))))
        out_ += indent == 0 ? "\n\n" : "\n";
      statement(each, indent);
    }
  }

 private:
  void line(std::size_t indent, std::string_view text) {
    out_.append(indent, ' ');
    out_ += text;
    out_ += '\n';
  }

  void docstring(std::size_t indent, std::string_view text) {
    for (std::size_t end = 0; end != std::string_view::npos; text.remove_prefix(end + 1)) {
      end = text.find('\n');
      line(end == 0 ? 0 : indent, text.substr(0, end));
    }
  }

  /// A tuple of several items goes without parentheses while it fits.
  static Layout with(Layout layout, const Expr& expr, std::string_view after, bool is_wrapped = false) {
    if (is_several(expr) || is_wrapped) {
      Writer(layout).optional_parentheses(is_several(expr) ? expr.children() : std::span(&expr, 1));
    } else {
      Writer(layout).write(expr);
    }
    layout << after;
    return layout;
  }

  static Layout keyword(std::string_view text) {
    Layout layout;
    layout << text;
    return layout;
  }

  void clause(std::size_t indent, const Layout& before, const Expr& value, std::string_view after) {
    const Layout bare = with(before, value, after);
    if (indent + bare.text().size() <= kLineWidth) {
      line(indent, bare.text());
      return;
    }
    const Wrapping wrapping = wrapping_of(value);
    const Layout wrapped = with(before, value, after, true);
    const bool is_wrapped =
        wrapping == Wrapping::Always || (wrapping != Wrapping::Never && !bare.outline_fits(indent, 0) &&
                                         (wrapping != Wrapping::IfThatHelps || wrapped.outline_fits(indent, 1)));
    (is_wrapped ? wrapped : bare).print(indent, out_);
  }

  void function_header(const Statement& function, std::size_t indent) {
    if (function.parameters.empty()) return line(indent, "def " + function.target.text() + "() -> None:");
    Exprs parameters;
    for (const Parameter& parameter : function.parameters) {
      std::string text = print(parameter.name);
      if (parameter.annotation) text += ": " + print(*parameter.annotation);
      if (parameter.fallback) text += " = " + print(*parameter.fallback);
      parameters.push_back(name(text));
    }
    Layout layout;
    layout << "def " << function.target.text() << Mark::Open << "(" << Mark::Indent;
    if (parameters.size() > 1) layout << Mark::Open;
    Writer(layout).sequence(parameters);
    layout << (parameters.size() > 1 ? Mark::Close : Mark::Comma) << Mark::Outdent << ") -> ";
    Writer(layout).write(function.value);
    layout << Mark::Close << ":";
    layout.print(indent, out_);
  }

  static bool extends_own_list(const Statement& each) {
    const Expr& sum = each.value;
    return each.target.variable() != nullptr && each.target.variable()->hint == "present" &&
           sum.kind() == Expr::Kind::Binary && sum.children()[1].kind() == Expr::Kind::List &&
           sum.children()[0].text() == each.target.text();
  }

  void statement(const Statement& each, std::size_t indent) {
    using enum Statement::Kind;
    switch (each.kind) {
      case Assign:
        if (extends_own_list(each)) return clause(indent, with({}, each.target, " += "), each.value.children()[1], "");
        return clause(indent, with({}, each.target, " = "), each.value, "");
      case Evaluate: with({}, each.value, "").print(indent, out_); return;
      case Return: clause(indent, keyword("return "), each.value, ""); return;
      case Raise: with(keyword("raise "), each.value, "").print(indent, out_); return;
      case Nonlocal:
        for (const Expr& variable : each.value.children()) line(indent, "nonlocal " + variable.text());
        return;
      case Break: line(indent, "break"); return;
      case Docstring: docstring(indent, R"(""")" + each.value.text() + R"(""")"); return;
      case Delete:
        clause(indent, keyword("del "), is_several(each.value) ? each.value : each.value.children()[0], "");
        return;
      case If: clause(indent, keyword("if "), each.value, ":"); break;
      case For: clause(indent, with(keyword("for "), each.target, " in "), each.value, ":"); break;
      case With: clause(indent, keyword("with "), each.value, ":"); break;
      case Class: {
        const Exprs bases = is_several(each.value) ? each.value.children() : Exprs{each.value};
        with(keyword("class "), each.target.call(bases), ":").print(indent, out_);
        break;
      }
      case Function: function_header(each, indent); break;
    }
    block(each.body, indent + kIndent);
    if (each.otherwise.empty()) return;
    line(indent, "else:");
    block(each.otherwise, indent + kIndent);
  }

  std::string out_;
};

}  // namespace

std::string print(const Expr& expr) {
  Layout layout;
  Writer(layout).write(expr);
  return layout.text();
}

std::string print(const Block& module) {
  Printer printer;
  printer.block(module, 0);
  return printer.take();
}

std::string print_imports(const std::function<bool(std::string_view)>& is_used) {
  struct Import {
    int section;
    std::string_view name;
    std::string_view start;  ///< Of the statement, which ends in the name. Imports from one module share a statement.
  };
  // In the order that import sorters want.
  static constexpr auto kImports = std::to_array<Import>({
      {0, "contextlib", "import "},
      {0, "ctypes", "import "},
      {0, "functools", "import "},
      {0, "io", "import "},
      {0, "itertools", "import "},
      {0, "math", "import "},
      {0, "re", "import "},
      {0, "Callable", "from collections.abc import "},
      {0, "Sequence", "from collections.abc import "},
      {0, "Path", "from pathlib import "},
      {0, "Any", "from typing import "},
      {1, "np", "import numpy as "},
      {1, "torch", "import "},
      {1, "F", "import torch.nn.functional as "},
      {1, "Image", "from PIL import "},
      {1, "Tensor", "from torch import "},
      {1, "nn", "from torch import "},
      {2, "ops", "from . import "},
      {2, "storage", "from . import "},
  });
  std::string out;
  const Import* last = nullptr;
  for (const Import& import : kImports) {
    if (!is_used(import.name)) continue;
    if (last != nullptr && last->start == import.start && import.start.starts_with("from")) {
      out += ", ";
    } else {
      if (last != nullptr) out += last->section == import.section ? "\n" : "\n\n";
      out += import.start;
    }
    out += import.name;
    last = &import;
  }
  return out.empty() ? out : out + '\n';
}

}  // namespace nnferry::py

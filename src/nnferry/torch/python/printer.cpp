#include "nnferry/torch/python/printer.h"

#include <array>
#include <span>
#include <unordered_map>

namespace nnferry::py {
namespace {

using Kind = Expr::Kind;

constexpr std::size_t kLineWidth = 88;
constexpr std::size_t kIndent = 4;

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
      {":", kEntry},    {"or", kOr},     {"and", kAnd},   {"|", kBitOr}, {"^", kBitXor},  {"&", kBitAnd},
      {"<<", kShift},   {">>", kShift},  {"+", kSum},     {"-", kSum},   {"*", kProduct}, {"/", kProduct},
      {"//", kProduct}, {"%", kProduct}, {"@", kProduct}, {"**", kPower}};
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

void append(std::string& out, const Expr& expr, int least = kEntry);

void append_all(std::string& out, std::span<const Expr> items) {
  for (const Expr& item : items) {
    if (&item != items.data()) out += ", ";
    append(out, item);
  }
}

/// An expression that ends in a bracketed list, taken apart.
struct Bracketed {
  std::string open;
  std::span<const Expr> items;
  std::string_view close;
  bool needs_comma = false;
};

std::optional<Bracketed> as_bracketed(const Expr& expr) {
  const std::span<const Expr> children = expr.children();
  std::string head;
  switch (expr.kind()) {
    case Kind::Tuple: return Bracketed{"(", children, ")", children.size() == 1};
    case Kind::List: return Bracketed{"[", children, "]"};
    case Kind::Dict: return Bracketed{"{", children, "}"};
    case Kind::Call: append(head, children[0], kAtom); return Bracketed{head + "(", children.subspan(1), ")"};
    case Kind::Subscript: {
      append(head, children[0], kAtom);
      const bool has_many = children[1].kind() == Kind::Tuple && children[1].children().size() > 1;
      return Bracketed{head + "[", has_many ? children[1].children() : children.subspan(1), "]"};
    }
    default: return std::nullopt;
  }
}

void append_slice(std::string& out, const Exprs& parts) {
  const auto is_plain = [](const Expr& part) { return part.children().empty() || part.kind() == Kind::Unary; };
  const bool is_spaced = !is_plain(parts[0]) || !is_plain(parts[1]) || !is_plain(parts[2]);
  for (std::size_t i = 0; i < (parts[2].is_none() ? 2 : 3); ++i) {
    if (i > 0) out += is_spaced && !parts[i - 1].is_none() ? " :" : ":";
    if (parts[i].is_none()) continue;
    if (i > 0 && is_spaced) out += ' ';
    append(out, parts[i], kOr);
  }
}

void append_binary(std::string& out, const Expr& expr) {
  const int level = precedence(expr);
  const Expr& left = expr.children()[0];
  const Expr& right = expr.children()[1];
  const bool chains = level != kComparison && level != kPower;
  // Few readers know that `@` binds just as `*` does.
  const bool mixes_products = (expr.text() == "@") != (left.text() == "@") && level == kProduct;
  append(out, left, chains && !mixes_products ? level : level + 1);
  if (level == kEntry) {
    out += ": ";
  } else if (level == kPower && left.is_simple() && right.is_simple()) {
    out += "**";
  } else {
    out += ' ' + expr.text() + ' ';
  }
  append(out, right, level == kPower ? kSign : level + 1);
}

void append(std::string& out, const Expr& expr, int least) {
  if (precedence(expr) < least) {
    out += '(';
    append(out, expr);
    out += ')';
    return;
  }
  if (const std::optional<Bracketed> parts = as_bracketed(expr)) {
    out += parts->open;
    append_all(out, parts->items);
    out += parts->needs_comma ? "," : "";
    out += parts->close;
    return;
  }
  const Exprs& children = expr.children();
  switch (expr.kind()) {
    case Kind::Attribute:
      append(out, children[0], kAtom);
      out += '.' + expr.text();
      break;
    case Kind::Keyword:
      out += expr.text() + '=';
      append(out, children[0]);
      break;
    case Kind::Starred:
      out += '*';
      append(out, children[0], kAtom);
      break;
    case Kind::Unary:
      out += expr.text() == "not" ? "not " : expr.text();
      append(out, children[0], precedence(expr) + 1);
      break;
    case Kind::Conditional:
      append(out, children[0], kOr);
      out += " if ";
      append(out, children[1], kOr);
      out += " else ";
      append(out, children[2], kConditional);
      break;
    case Kind::Slice: append_slice(out, children); break;
    case Kind::Binary: append_binary(out, expr); break;
    default: out += expr.text();
  }
}

/// A tuple of several items goes without its parentheses.
std::string print_bare(const Expr& expr) {
  if (expr.kind() != Kind::Tuple || expr.children().size() < 2) return print(expr);
  std::string out;
  append_all(out, expr.children());
  return out;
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

  bool try_line(std::size_t indent, std::string_view text) {
    if (indent + text.size() > kLineWidth) return false;
    line(indent, text);
    return true;
  }

  void wrapped(std::size_t indent, const std::string& before, const Expr& expr, std::string_view after) {
    const std::string whole = before + print(expr) + std::string(after);
    if (try_line(indent, whole)) return;
    if (expr.kind() == Kind::Keyword) {
      wrapped(indent, before + expr.text() + "=", expr.children()[0], after);
      return;
    }
    const std::optional<Bracketed> parts = as_bracketed(expr);
    if (!parts || parts->items.empty()) {
      line(indent, whole);
      return;
    }
    line(indent, before + parts->open);
    const bool is_call = expr.kind() == Kind::Call || expr.kind() == Kind::Subscript;
    std::string items;
    if (is_call) append_all(items, parts->items);
    if (!is_call || !try_line(indent + kIndent, items)) {
      for (const Expr& item : parts->items)
        wrapped(indent + kIndent, "", item, is_call && parts->items.size() == 1 ? "" : ",");
    }
    line(indent, std::string(parts->close) + std::string(after));
  }

  void simple(std::size_t indent, const std::string& before, const Expr& value) {
    if (!try_line(indent, before + print_bare(value))) wrapped(indent, before, value, "");
  }

  void function_header(const Statement& function, std::size_t indent) {
    Exprs parameters;
    for (const Parameter& parameter : function.parameters) {
      std::string text = print(parameter.name);
      if (parameter.annotation) text += ": " + print(*parameter.annotation);
      if (parameter.fallback) text += " = " + print(*parameter.fallback);
      parameters.push_back(name(text));
    }
    wrapped(indent, "def ", function.target.call(parameters), " -> " + print(function.value) + ":");
  }

  void statement(const Statement& each, std::size_t indent) {
    using enum Statement::Kind;
    switch (each.kind) {
      case Assign: simple(indent, print_bare(each.target) + " = ", each.value); return;
      case Evaluate: simple(indent, "", each.value); return;
      case Return: simple(indent, "return ", each.value); return;
      case Break: line(indent, "break"); return;
      case Docstring: line(indent, R"(""")" + each.value.text() + R"(""")"); return;
      case Delete: {
        std::string text = "del ";
        append_all(text, each.value.children());
        line(indent, text);
        return;
      }
      case If: wrapped(indent, "if ", each.value, ":"); break;
      case For: wrapped(indent, "for " + print_bare(each.target) + " in ", each.value, ":"); break;
      case With: wrapped(indent, "with ", each.value, ":"); break;
      case Class: wrapped(indent, "class ", each.target.call({each.value}), ":"); break;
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
  std::string out;
  append(out, expr);
  return out;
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
      {0, "ctypes", "import "},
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
      {1, "load_file", "from safetensors.torch import "},
      {1, "Tensor", "from torch import "},
      {1, "nn", "from torch import "},
      {2, "ops", "from . import "},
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

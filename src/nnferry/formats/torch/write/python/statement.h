#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/formats/torch/write/python/expr.h"

namespace nnferry {
struct Origin;
}

namespace nnferry::py {

struct Statement;
using Block = std::vector<Statement>;

struct Parameter {
  Expr name;
  std::optional<Expr> annotation;
  std::optional<Expr> fallback;
};

struct Statement {
  enum class Kind : std::uint8_t {
    Assign,
    Evaluate,
    If,
    For,
    With,
    Break,
    Return,
    Raise,
    Delete,
    Nonlocal,
    Docstring,
    Function,
    Class
  };

  Kind kind;
  /// Assign, For: a variable, an attribute, or a tuple of them. Function, Class: the name.
  Expr target;
  /// Function: the result's annotation. Class: the base, or a tuple of them. Delete, Nonlocal: a tuple of variables.
  /// Docstring: a literal of our own.
  Expr value;
  Block body;
  Block otherwise;
  std::vector<Parameter> parameters;
  /// The source nodes that it computes.
  std::vector<std::shared_ptr<const Origin>> origins;
};

inline Statement assign(const Expr& target, const Expr& value) { return {Statement::Kind::Assign, target, value}; }
inline Statement evaluate(const Expr& value) { return {Statement::Kind::Evaluate, {}, value}; }
inline Statement give_back(const Expr& value) { return {Statement::Kind::Return, {}, value}; }

/// `text` must be ours: it is printed as it is.
inline Statement docstring(std::string text) {
  return {Statement::Kind::Docstring, {}, Expr(Expr::Kind::Literal, std::move(text), {})};
}

/// Visits every statement of `block` and of the blocks inside it, in order.
inline void walk(const Block& block, const std::function<void(const Statement&)>& visit) {
  for (const Statement& statement : block) {
    visit(statement);
    walk(statement.body, visit);
    walk(statement.otherwise, visit);
  }
}

}  // namespace nnferry::py

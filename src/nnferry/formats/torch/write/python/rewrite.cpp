#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::py {
namespace {

std::optional<Expr> changed(const Expr& expr, const Replacer& replace) {
  if (std::optional<Expr> other = replace(expr)) return other;
  Exprs children;
  for (std::size_t i = 0; i < expr.children().size(); ++i) {
    std::optional<Expr> child = changed(expr.children()[i], replace);
    if (!child) continue;
    if (children.empty()) children = expr.children();
    children[i] = *std::move(child);
  }
  if (children.empty()) return std::nullopt;
  return Expr(expr.kind(), expr.text(), std::move(children));
}

}  // namespace

Expr rewritten(const Expr& expr, const Replacer& replace) { return changed(expr, replace).value_or(expr); }

void rewrite(Block& block, const Replacer& replace) {
  for (Statement& statement : block) {
    statement.value = rewritten(statement.value, replace);
    statement.target = rewritten(statement.target, replace);
    rewrite(statement.body, replace);
    rewrite(statement.otherwise, replace);
  }
}

std::optional<std::string_view> member_name(const Expr& expr) {
  const Expr* owner = &expr;
  while (owner->kind() == Expr::Kind::Attribute || owner->kind() == Expr::Kind::Subscript)
    owner = owner->children().data();
  if (owner == &expr || owner->kind() != Expr::Kind::Name || owner->text() != "self") return std::nullopt;
  return expr.text();
}

std::string_view callee_name(const Expr& call) {
  return call.kind() == Expr::Kind::Call ? std::string_view(call.children()[0].text()) : std::string_view();
}

}  // namespace nnferry::py

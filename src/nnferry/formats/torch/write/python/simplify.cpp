// Removes and merges statements.

#include <algorithm>

#include "nnferry/formats/torch/write/python/rewrite.h"
#include "nnferry/formats/torch/write/python/tidy.h"

namespace nnferry::py {
namespace {

using Kind = Statement::Kind;

void count(const Expr& expr, int Variable::* field, int change) {
  expr.walk([&](const Expr& part) {
    if (part.variable() != nullptr) part.variable()->*field += change;
  });
}

/// The target with `_` for each variable that nothing reads. Sets `is_needed` if anything else is left.
Expr blank_unread(const Expr& target, bool& is_needed) {
  if (target.kind() == Expr::Kind::Tuple) {
    Exprs items;
    for (const Expr& item : target.children()) items.push_back(blank_unread(item, is_needed));
    return tuple(std::move(items));
  }
  const bool is_blank = target.kind() == Expr::Kind::Name && target.text() == "_";
  if (is_blank || (target.variable() != nullptr && target.variable()->reads == 0)) return name("_");
  is_needed = true;
  return target;
}

void remove_unread(Block& block) {
  Block kept;
  kept.reserve(block.size());
  for (auto statement = block.rbegin(); statement != block.rend(); ++statement) {
    remove_unread(statement->otherwise);
    remove_unread(statement->body);
    bool is_needed = statement->kind != Kind::Assign &&
                     (statement->kind != Kind::If || !statement->body.empty() || !statement->otherwise.empty());
    if (statement->kind == Kind::Assign || statement->kind == Kind::For) {
      statement->target = blank_unread(statement->target, is_needed);
    }
    if (is_needed) {
      kept.push_back(std::move(*statement));
    } else {
      count(statement->value, &Variable::reads, -1);
    }
  }
  std::ranges::reverse(kept);
  block = std::move(kept);
}

struct Size {
  std::size_t width = 0;  ///< An estimate: the variables have no names yet.
  int layer_calls = 0;
  bool reads = false;
};

Size measure(const Expr& expr, const Variable* variable) {
  Size size;
  expr.walk([&](const Expr& part) {
    const Variable* each = part.variable();
    size.reads = size.reads || (each != nullptr && each == variable);
    size.width +=
        each != nullptr ? std::max({each->name.size(), each->hint.size(), std::size_t{1}}) : part.text().size();
    size.width +=
        part.kind() == Expr::Kind::Attribute ? 1 : part.children().size() * 2 - (part.children().size() > 1 ? 2 : 0);
    if (part.kind() == Expr::Kind::Call && member_name(part.children()[0])) ++size.layer_calls;
  });
  return size;
}

/// Like `self.norm(self.conv(x))`. An activation ends such a line.
bool is_nest_of_layers(const Expr& expr) {
  if (expr.kind() != Expr::Kind::Call || expr.children().size() != 2) return false;
  const std::optional<std::string_view> layer = member_name(expr.children()[0]);
  return layer && !layer->starts_with("act") &&
         (expr.children()[1].variable() != nullptr || is_nest_of_layers(expr.children()[1]));
}

/// Whether the variable is the first thing that a layer takes, or no layer is called.
bool goes_on_with(const Expr& expr, const Variable* variable) {
  bool is_plain = true;
  expr.walk([&](const Expr& part) {
    if (part.kind() == Expr::Kind::Call && member_name(part.children()[0]))
      is_plain = is_plain && part.children().size() > 1 && part.children()[1].variable() == variable;
  });
  return is_plain;
}

bool is_same(const Expr& a, const Expr& b) {
  return a.kind() == b.kind() && a.variable() == b.variable() && a.text() == b.text() &&
         std::ranges::equal(a.children(), b.children(), is_same);
}

/// Writes `a if c else b` where both branches only assign one variable.
void shorten_branches(Statement& statement) {
  constexpr std::size_t kWidest = 50;
  if (statement.kind != Kind::If || statement.body.size() != 1 || statement.otherwise.size() != 1) return;
  const Statement& yes = statement.body[0];
  const Statement& no = statement.otherwise[0];
  Variable* target = yes.target.variable();
  if (yes.kind != Kind::Assign || no.kind != Kind::Assign || target == nullptr || no.target.variable() != target)
    return;
  const Expr value = if_else(statement.value, yes.value, no.value);
  if (measure(value, nullptr).width > kWidest || is_same(yes.value, no.value))
    return;  // Linters reject `a if c else a`.
  // It keeps both its writes, so that it stays on its own line.
  statement = {.kind = Kind::Assign, .target = yes.target, .value = value, .origins = std::move(statement.origins)};
}

bool can_merge(const Statement& earlier, const Statement& later) {
  constexpr std::size_t kWidest = 70;
  const Variable* variable = earlier.target.variable();
  if (earlier.kind != Kind::Assign || variable == nullptr) return false;
  if (variable->reads != 1 || variable->writes != 1) return false;
  if (later.value.variable() == variable) return true;
  const Size outer = measure(later.value, variable);
  const Size inner = measure(earlier.value, nullptr);
  if (!outer.reads || outer.width + inner.width > kWidest) return false;
  return outer.layer_calls + inner.layer_calls <= 1 ||
         (is_nest_of_layers(earlier.value) && goes_on_with(later.value, variable));
}

}  // namespace

void remove_unused(Block& body) {
  walk(body, [](const Statement& statement) {
    count(statement.target, &Variable::writes, 1);
    count(statement.value, &Variable::reads, 1);
  });
  remove_unread(body);
}

void inline_temporaries(Block& body) {
  Block merged;
  merged.reserve(body.size());
  for (Statement& statement : body) {
    inline_temporaries(statement.body);
    inline_temporaries(statement.otherwise);
    shorten_branches(statement);
    for (; !merged.empty() && can_merge(merged.back(), statement); merged.pop_back()) {
      const Statement& earlier = merged.back();
      statement.value = rewritten(statement.value, [&](const Expr& part) {
        return part.variable() == earlier.target.variable() ? std::optional(earlier.value) : std::nullopt;
      });
      statement.origins.insert(statement.origins.begin(), earlier.origins.begin(), earlier.origins.end());
    }
    merged.push_back(std::move(statement));
  }
  body = std::move(merged);
}

}  // namespace nnferry::py

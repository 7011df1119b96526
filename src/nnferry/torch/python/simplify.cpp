// Removes and merges statements.

#include <algorithm>
#include <unordered_map>

#include "nnferry/torch/python/tidy.h"

namespace nnferry::py {
namespace {

using Kind = Statement::Kind;

struct Counts {
  int reads = 0;
  int writes = 0;
};

using Census = std::unordered_map<const Variable*, Counts>;

void count(const Expr& expr, Census& census, int Counts::* field, int change) {
  expr.walk([&](const Expr& part) {
    if (part.variable() != nullptr) census[part.variable()].*field += change;
  });
}

Census take_census(const Block& body) {
  Census census;
  walk(body, [&](const Statement& statement) {
    count(statement.target, census, &Counts::writes, 1);
    count(statement.value, census, &Counts::reads, 1);
  });
  return census;
}

/// The target with `_` for each variable that nothing reads. Sets `is_needed` if anything else is left.
Expr blank_unread(const Expr& target, Census& census, bool& is_needed) {
  if (target.kind() == Expr::Kind::Tuple) {
    Exprs items;
    for (const Expr& item : target.children()) items.push_back(blank_unread(item, census, is_needed));
    return tuple(std::move(items));
  }
  const bool is_blank = target.kind() == Expr::Kind::Name && target.text() == "_";
  if (is_blank || (target.variable() != nullptr && census[target.variable()].reads == 0)) return name("_");
  is_needed = true;
  return target;
}

void remove_unused(Block& block, Census& census) {
  Block kept;
  for (auto statement = block.rbegin(); statement != block.rend(); ++statement) {
    remove_unused(statement->otherwise, census);
    remove_unused(statement->body, census);
    bool is_needed = statement->kind != Kind::Assign &&
                     (statement->kind != Kind::If || !statement->body.empty() || !statement->otherwise.empty());
    if (statement->kind == Kind::Assign || statement->kind == Kind::For) {
      statement->target = blank_unread(statement->target, census, is_needed);
    }
    if (is_needed) {
      kept.push_back(std::move(*statement));
    } else {
      count(statement->value, census, &Counts::reads, -1);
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
    if (part.kind() != Expr::Kind::Call || part.children()[0].kind() != Expr::Kind::Attribute) return;
    const Expr& owner = part.children()[0].children()[0];
    if (owner.kind() == Expr::Kind::Name && owner.text() == "self") ++size.layer_calls;
  });
  return size;
}

Expr substitute(const Expr& expr, const Variable* variable, const Expr& value) {
  if (expr.children().empty()) return expr.variable() == variable ? value : expr;
  Exprs children;
  for (const Expr& child : expr.children()) children.push_back(substitute(child, variable, value));
  return {expr.kind(), expr.text(), std::move(children)};
}

bool can_merge(const Statement& earlier, const Statement& later, Census& census) {
  constexpr std::size_t kWidest = 70;
  const Variable* variable = earlier.target.variable();
  if (earlier.kind != Kind::Assign || variable == nullptr) return false;
  if (census[variable].reads != 1 || census[variable].writes != 1) return false;
  if (later.value.variable() == variable) return true;
  const Size outer = measure(later.value, variable);
  const Size inner = measure(earlier.value, nullptr);
  return outer.reads && outer.width + inner.width <= kWidest && outer.layer_calls + inner.layer_calls <= 1;
}

void inline_temporaries(Block& block, Census& census) {
  Block merged;
  for (Statement& statement : block) {
    inline_temporaries(statement.body, census);
    inline_temporaries(statement.otherwise, census);
    for (; !merged.empty() && can_merge(merged.back(), statement, census); merged.pop_back()) {
      const Statement& earlier = merged.back();
      statement.value = substitute(statement.value, earlier.target.variable(), earlier.value);
      statement.origins.insert(statement.origins.begin(), earlier.origins.begin(), earlier.origins.end());
    }
    merged.push_back(std::move(statement));
  }
  block = std::move(merged);
}

}  // namespace

void remove_unused(Block& body) {
  Census census = take_census(body);
  remove_unused(body, census);
}

void inline_temporaries(Block& body) {
  Census census = take_census(body);
  inline_temporaries(body, census);
}

}  // namespace nnferry::py

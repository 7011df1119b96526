#pragma once

#include <functional>
#include <optional>

#include "nnferry/formats/torch/write/python/statement.h"

namespace nnferry::py {

/// Gives what is to stand for an expression, or nothing to have its parts looked at.
using Replacer = std::function<std::optional<Expr>(const Expr&)>;

/// Shares the parts that stay as they are.
Expr rewritten(const Expr& expr, const Replacer& replace);
/// Rewrites the targets and values of all statements, nested ones included.
void rewrite(Block& block, const Replacer& replace);

/// `element for target in values`. In a list it is a comprehension; it may itself be the element of another.
inline Expr each_of(const Expr& element, const Expr& target, const Expr& values) {
  return binary(element, "for", binary(target, "in", values));
}

/// `conv` for `self.conv` and for `self.block.conv`; empty for `self.features[0]`. Nothing for what does not start
/// at `self`.
std::optional<std::string_view> member_name(const Expr& expr);

/// The name of the function, class or method that `call` calls. Empty if it is no call.
std::string_view callee_name(const Expr& call);

inline Expr one_or_tuple(const Exprs& items) { return items.size() == 1 ? items[0] : tuple(items); }

}  // namespace nnferry::py

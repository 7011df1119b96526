#include <map>

#include "nnferry/formats/torch/write/python/tidy.h"

namespace nnferry::py {
namespace {

using Kind = Statement::Kind;
using Counts = std::map<std::string, int>;

constexpr int kMostLoops = 19;

Counts count_assignments(const Block& block) {
  Counts counts;
  walk(block, [&](const Statement& statement) {
    (statement.kind == Kind::Delete ? statement.value : statement.target).walk([&](const Expr& part) {
      if (part.variable() != nullptr) ++counts[part.text()];
    });
  });
  return counts;
}

/// The statements that run `loop` in a function of its own, which shares the variables of `outer`.
Block in_function(const Statement& loop, const Statement& outer) {
  Counts all = count_assignments(outer.body);
  for (const Parameter& parameter : outer.parameters) ++all[parameter.name.text()];
  Exprs shared;
  for (const auto& [variable, count] : count_assignments({loop})) {
    if (all[variable] > count) shared.push_back(name(variable));
  }
  const Expr function = name("_inner_loops");
  return {{Kind::Function, function, {}, {{Kind::Nonlocal, {}, tuple(shared)}, loop}}, evaluate(function.call())};
}

void limit(Block& block, int loops, const Statement& function) {
  for (std::size_t i = 0; i < block.size(); ++i) {
    if (block[i].kind == Kind::For && loops == kMostLoops) {
      const Block moved = in_function(block[i], function);
      block[i] = moved[1];
      block.insert(block.begin() + static_cast<std::ptrdiff_t>(i++), moved[0]);
      continue;
    }
    limit(block[i].body, loops + (block[i].kind == Kind::For ? 1 : 0), function);
    limit(block[i].otherwise, loops, function);
  }
}

}  // namespace

void limit_nesting(Statement& function) { limit(function.body, 0, function); }

}  // namespace nnferry::py

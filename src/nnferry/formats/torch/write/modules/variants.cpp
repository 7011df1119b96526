#include "nnferry/formats/torch/write/modules/variants.h"

#include <algorithm>
#include <numeric>

#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using Kind = py::Statement::Kind;

/// Takes a final `return x + y` down to `return y`. Says whether the input came first; empty if there is no such sum.
std::optional<bool> take_shortcut(Draft& draft) {
  py::Block& body = draft.forward;
  if (body.size() < 3 || draft.module->inputs.empty()) return std::nullopt;
  const py::Statement& sum = body.end()[-2];
  const py::Variable* result = sum.target.variable();
  if (sum.kind != Kind::Assign || result == nullptr || body.back().value.variable() != result) return std::nullopt;
  if (sum.value.kind() != Expr::Kind::Binary || sum.value.text() != "+") return std::nullopt;
  const py::Variable* input = draft.module->inputs[0].variable();
  const bool is_first = sum.value.children()[0].variable() == input;
  const Expr rest = sum.value.children()[is_first ? 1 : 0];
  if (rest.variable() == nullptr || sum.value.children()[is_first ? 0 : 1].variable() != input) return std::nullopt;
  body.pop_back();
  body.back() = py::give_back(rest);
  return is_first;
}

/// As `take_shortcut`, for a sum that is rounded before it is returned. The member that rounds it goes too.
std::optional<bool> take_rounded_shortcut(Draft& draft) {
  const py::Block& body = draft.forward;
  if (body.size() < 4) return std::nullopt;
  const py::Statement& rounding = body.end()[-2];
  if (py::callee_name(rounding.value) != kSumRounder || body.back().value.variable() != rounding.target.variable())
    return std::nullopt;
  Draft rest = draft;
  rest.forward.pop_back();
  rest.forward.back() = py::give_back(rounding.value.children()[1]);
  const std::optional<bool> is_first = take_shortcut(rest);
  if (!is_first) return std::nullopt;
  std::erase_if(rest.init, [](const py::Statement& each) {
    return each.kind == Kind::Assign && each.target.text() == kSumRounder;
  });
  draft = std::move(rest);
  return is_first;
}

std::set<std::string> members_of(const Draft& draft) {
  std::set<std::string> names;
  for (const py::Statement& statement : draft.init) {
    if (statement.kind == Kind::Assign) names.insert(statement.target.text());
  }
  return names;
}

/// The code as it would be if these members gave back their argument.
Draft without(const Draft& draft, const std::set<std::string>& members) {
  Draft rest{draft.module, draft.init};
  std::erase_if(rest.init, [&](const py::Statement& each) {
    return each.kind == Kind::Assign && members.contains(each.target.text());
  });
  std::unordered_map<const py::Variable*, Expr> aliases;
  const py::Replacer resolve = [&](const Expr& part) {
    const auto found = aliases.find(part.variable());
    return found == aliases.end() ? std::nullopt : std::optional(found->second);
  };
  for (const py::Statement& statement : draft.forward) {
    const py::Exprs& call = statement.value.children();
    const bool is_left_out = statement.kind == Kind::Assign && statement.target.variable() != nullptr &&
                             statement.value.kind() == Expr::Kind::Call && call.size() == 2 &&
                             call[1].variable() != nullptr && call[0].kind() == Expr::Kind::Attribute &&
                             call[0].children()[0].text() == "self" && members.contains(call[0].text());
    if (is_left_out) aliases[statement.target.variable()] = py::rewritten(call[1], resolve);
    if (!is_left_out) rest.forward.push_back(statement);
  }
  py::rewrite(rest.forward, resolve);
  return rest;
}

/// Moves the instances of `poor` to `rich`, if they are that without some of its members.
bool adopt(Family& rich, Family& poor, const std::string& text, const Signatures& signatures) {
  constexpr std::size_t kMostLeftOut = 3;
  std::set<std::string> missing = members_of(rich.draft);
  for (const std::string& name : members_of(poor.draft)) missing.erase(name);
  if (missing.empty() || missing.size() > kMostLeftOut || poor.draft.forward.empty()) return false;
  Draft rest = without(rich.draft, missing);
  if (match(rest.init, rest.module->inputs, rest.forward, signatures).text != text) return false;
  for (Instance& instance : poor.instances) {
    std::vector<std::optional<Expr>> values;
    for (auto own = instance.values.begin(); const Hole& hole : rich.holes)
      values.push_back(missing.contains(hole.attribute) ? std::nullopt : *own++);
    rich.instances.push_back({instance.module, std::move(values), missing, instance.has_shortcut, instance.rounds_sum});
  }
  poor.instances.clear();
  return true;
}

}  // namespace

std::vector<Family> sort_into_families(std::vector<Draft> drafts, const Signatures& signatures) {
  std::vector<Family> families;
  Strings texts;
  std::unordered_map<std::string, std::size_t> by_text;
  // Where some have a layer on their shortcut, the others are those without it.
  std::set<std::string> projecting;
  for (const Draft& draft : drafts) {
    const std::set<std::string> members = members_of(draft);
    if (members.contains("shortcut") || members.contains("downsample")) projecting.insert(draft.hint);
  }
  for (Draft& draft : drafts) {
    add_default_options(draft.init, signatures);
    std::optional<bool> adds_input_first =
        projecting.contains(draft.hint) ? std::nullopt : take_rounded_shortcut(draft);
    const bool rounds_sum = adds_input_first.has_value();
    if (!rounds_sum && !projecting.contains(draft.hint)) adds_input_first = take_shortcut(draft);
    Pattern pattern = match(draft.init, draft.module->inputs, draft.forward, signatures);
    Instance instance{.module = draft.module, .has_shortcut = adds_input_first.has_value(), .rounds_sum = rounds_sum};
    for (const Hole& hole : pattern.holes) instance.values.emplace_back(hole.value);
    const auto [entry, is_new] = by_text.try_emplace(pattern.text + draft.module->type, families.size());
    if (is_new) {
      families.push_back({std::move(draft), std::move(pattern.holes)});
      texts.push_back(std::move(pattern.text));
    }
    families[entry->second].instances.push_back(std::move(instance));
    if (adds_input_first) families[entry->second].adds_input_first = *adds_input_first;
  }

  constexpr std::size_t kMostTried = 12;
  std::vector<std::size_t> order(families.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](std::size_t i) { return families[i].draft.init.size(); });
  std::unordered_map<std::string, std::vector<Family*>> richer;
  for (const std::size_t i : order) {
    std::vector<Family*>& candidates = richer[families[i].draft.hint];
    const auto takes_it = [&](Family* rich) { return adopt(*rich, families[i], texts[i], signatures); };
    if (std::ranges::none_of(candidates, takes_it) && candidates.size() < kMostTried)
      candidates.push_back(&families[i]);
  }
  std::erase_if(families, [](const Family& family) { return family.instances.empty(); });
  return families;
}

}  // namespace nnferry::pytorch::modules

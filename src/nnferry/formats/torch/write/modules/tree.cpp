#include "nnferry/formats/torch/write/modules/tree.h"

#include <algorithm>
#include <cctype>
#include <iterator>

#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using Kind = py::Statement::Kind;

/// Visits the variables that the statement assigns, or changes as `steps.append(x)` does.
void for_each_written(const py::Statement& statement, const std::function<void(const py::Expr&)>& visit) {
  const auto if_variable = [&](const py::Expr& part) {
    if (part.variable() != nullptr) visit(part);
  };
  statement.target.walk(if_variable);
  if (statement.kind == Kind::Evaluate && statement.value.kind() == py::Expr::Kind::Call)
    statement.value.children()[0].walk(if_variable);
  for (const py::Statement& inner : statement.body) for_each_written(inner, visit);
  for (const py::Statement& inner : statement.otherwise) for_each_written(inner, visit);
}

/// For each statement, the first that must stay in one unit with it.
std::vector<std::size_t> find_companions(const py::Block& body) {
  std::unordered_map<const py::Variable*, std::size_t> first_writers;
  std::vector<std::size_t> firsts(body.size());
  for (std::size_t i = 0; i < body.size(); ++i) {
    firsts[i] = i;
    for_each_written(body[i], [&](const py::Expr& variable) {
      firsts[i] = std::min(firsts[i], first_writers.try_emplace(variable.variable(), i).first->second);
    });
  }
  for (std::size_t i = body.size(); i > 1; --i) firsts[i - 2] = std::min(firsts[i - 2], firsts[i - 1]);
  return firsts;
}

bool is_attribute_of_self(const py::Expr& expr) {
  return expr.kind() == py::Expr::Kind::Attribute && expr.children()[0].kind() == py::Expr::Kind::Name &&
         expr.children()[0].text() == "self";
}

}  // namespace

Module* Module::runner() {
  Module* module = this;
  while (module->member != nullptr || module->is_list || !module->has_forward) module = module->parent;
  return module;
}

bool Module::contains(const Module* other) const {
  while (other->depth > depth) other = other->parent;
  return other == this;
}

Module* common_ancestor(Module* a, Module* b) {
  if (a == nullptr || b == nullptr) return a != nullptr ? a : b;
  while (a != b) {
    Module*& deeper = a->depth > b->depth ? a : b;
    deeper = deeper->parent;
  }
  return a;
}

py::Expr path_to(const Module& target, const Module& from, const py::Expr& start) {
  if (&target == &from) return start;
  const py::Expr holder = path_to(*target.parent, from, start);
  // As a name, the index is no number that a constructor could take.
  return target.index ? holder[py::name(target.name)] : holder.attr(target.name);
}

bool Unit::is_assignment() const { return statements.size() == 1 && statements[0].kind == Kind::Assign; }

bool Unit::is_on_host() const {
  const py::Variable* target = statements[0].target.variable();
  return is_assignment() && target != nullptr && !target->holds_memory;
}

const Origin* Unit::origin() const {
  return statements.back().origins.empty() ? nullptr : statements.back().origins[0].get();
}

Tree::Tree(py::Block body, py::Exprs arguments, const std::vector<Member>& held, const Facts& known)
    : facts(&known), members(held.begin(), held.end()), homes(held.size()), modules(1) {
  root().inputs = std::move(arguments);
  for (std::size_t i = 0; i < held.size(); ++i) by_attribute_[held[i].name] = i;
  const std::vector<std::size_t> firsts = find_companions(body);
  units.reserve(body.size());
  for (std::size_t i = 0; i < body.size(); ++i) {
    if (firsts[i] == i) units.emplace_back();
    units.back().statements.push_back(std::move(body[i]));
  }
  for (Unit& each : units) survey(each);
}

Module& Tree::add_module(Module& parent, std::string name) {
  return modules.emplace_back(
      Module{.name = std::move(name), .parent = &parent, .id = modules.size(), .depth = parent.depth + 1});
}

Module& Tree::child(Module& parent, const std::string& name) {
  Module*& found = parent.by_name[name];
  if (found == nullptr) found = &add_module(parent, name);
  return *found;
}

void Tree::place(std::size_t member, Module& home) {
  homes[member] = &home;
  home.member = &members[member];
}

void Tree::add_layer(const py::Expr& constructor, Module& home, Unit& unit) {
  if (home.member == nullptr) {
    members.push_back({.kind = Member::Kind::Layer, .name = reference(home).text(), .value = constructor});
    by_attribute_[members.back().name] = homes.size();
    homes.push_back(nullptr);
    place(homes.size() - 1, home);
  }
  unit.statements[0].value = reference(home).call(unit.reads);
  unit.owner = home.runner();
  survey(unit);
}

// No member's name starts with a digit.
py::Expr Tree::reference(const Module& module) { return py::name("self").attr(std::to_string(module.id)); }

Module* Tree::referred(const py::Expr& expr) {
  if (const std::optional<std::size_t> member = member_at(expr)) return homes[*member];
  const bool is_id = is_attribute_of_self(expr) && std::isdigit(static_cast<unsigned char>(expr.text()[0])) != 0;
  return is_id ? &modules[std::stoul(expr.text())] : nullptr;
}

std::optional<std::size_t> Tree::member_at(const py::Expr& expr) const {
  const auto found = is_attribute_of_self(expr) ? by_attribute_.find(expr.text()) : by_attribute_.end();
  return found == by_attribute_.end() ? std::nullopt : std::optional(found->second);
}

Unit Tree::unit(py::Block statements, Module* owner) const {
  Unit result{.statements = std::move(statements), .owner = owner};
  survey(result);
  return result;
}

void Tree::survey(Unit& unit) const {
  unit.reads.clear();
  unit.writes.clear();
  unit.members.clear();
  // Nearly all units mention a few things, for which a search is faster than a set.
  constexpr std::size_t kFew = 16;
  std::vector<const void*> few;
  std::unordered_set<const void*> many;
  const auto is_new = [&](const void* thing) {
    if (std::ranges::find(few, thing) != few.end()) return false;
    if (few.size() == kFew) return many.insert(thing).second;
    few.push_back(thing);
    return true;
  };
  for (const py::Statement& statement : unit.statements) {
    for_each_written(statement, [&](const py::Expr& variable) {
      if (is_new(variable.variable())) unit.writes.push_back(variable);
    });
  }
  py::walk(unit.statements, [&](const py::Statement& statement) {
    statement.value.walk([&](const py::Expr& part) {
      if (part.variable() != nullptr && is_new(part.variable())) unit.reads.push_back(part);
      const std::optional<std::size_t> member = member_at(part);
      if (member && is_new(&members[*member])) unit.members.push_back(*member);
    });
  });
}

std::unordered_map<const py::Variable*, std::size_t> Tree::definitions() const {
  std::unordered_map<const py::Variable*, std::size_t> positions;
  positions.reserve(units.size());
  for (std::size_t i = 0; i < units.size(); ++i) {
    for (const py::Expr& variable : units[i].writes) positions[variable.variable()] = i;
  }
  return positions;
}

std::unordered_set<const py::Variable*> Tree::data_variables() const {
  std::unordered_set<const py::Variable*> data;
  for (const Unit& each : units) {
    const auto has_weights = [&](std::size_t member) { return members[member].holds_weights(); };
    const auto is_data = [&](const py::Expr& variable) { return data.contains(variable.variable()); };
    const bool is_noise = py::callee_name(each.statements[0].value).starts_with("rand");
    if (!is_noise && std::ranges::none_of(each.members, has_weights) && std::ranges::none_of(each.reads, is_data))
      continue;
    for (const py::Expr& variable : each.writes) {
      if (variable.variable()->holds_memory) data.insert(variable.variable());
    }
  }
  return data;
}

}  // namespace nnferry::pytorch::modules

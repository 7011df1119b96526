// What several modules need: values that the exporter computed once for all layers, and tensors.

#include <algorithm>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

class Hoister {
 public:
  explicit Hoister(Tree& tree) : tree_(&tree), definitions_(tree.definitions()) {
    for (const py::Expr& input : tree.root().inputs) {
      const Type* type = tree.facts->of(input).type;
      for (const Dim& dim : type != nullptr ? type->shape.value_or(Shape{}) : Shape{}) input_sizes_.insert(dim.key());
    }
  }

  void run() {
    std::vector<Unit>& units = tree_->units;
    std::vector<std::vector<std::size_t>> readers(units.size());
    for (std::size_t i = 0; i < units.size(); ++i) {
      for (const py::Expr& variable : units[i].reads) {
        const auto source = definitions_.find(variable.variable());
        if (source != definitions_.end() && !units[i].is_on_host()) readers[source->second].push_back(i);
      }
    }
    for (std::size_t i = 0; i < units.size(); ++i) {
      if (units[i].is_on_host()) continue;
      if (Module* list = sharing_list(units[i], readers[i])) hoist(i, *list);
      if (joins_arguments(i)) units[i].owner = units[i].owner->parent->runner();
    }
  }

 private:
  /// Whether a module starts by joining its arguments. Its caller does that, or else each layer of a DenseNet would
  /// need a class of its own.
  [[nodiscard]] bool joins_arguments(std::size_t position) const {
    const std::vector<Unit>& units = tree_->units;
    const Unit& unit = units[position];
    if (unit.owner->parent == nullptr || unit.reads.size() < 2 || !unit.members.empty()) return false;
    if (py::callee_name(unit.statements[0].value) != "cat" || !unit.owner->contains(units[position + 1].owner))
      return false;
    return position == 0 || !unit.owner->contains(units[position - 1].owner);
  }

  /// The outermost list of which both the unit's own item and another read its result.
  Module* sharing_list(const Unit& unit, const std::vector<std::size_t>& readers) const {
    Module* list = nullptr;
    std::size_t deepest = 0;
    for (const std::size_t reader : readers) {
      Module* joint = common_ancestor(unit.owner, tree_->units[reader].owner);
      deepest = std::max(deepest, joint->depth);
      if (joint->is_list && (list == nullptr || joint->depth < list->depth)) list = joint;
    }
    return list != nullptr && deepest > list->depth ? list : nullptr;
  }

  /// Moves the unit before the list, with all inside the list that it needs, unless a weight is among that.
  void hoist(std::size_t last, Module& list) {
    constexpr std::size_t kMostUnits = 256;
    std::vector<std::size_t> cone{last};
    for (std::size_t i = 0; i < cone.size(); ++i) {
      const Unit& unit = tree_->units[cone[i]];
      const auto is_weight = [this](std::size_t member) { return tree_->members[member].holds_weights(); };
      if (cone.size() > kMostUnits || std::ranges::any_of(unit.members, is_weight)) return;
      for (const py::Expr& variable : unit.reads) {
        const auto source = definitions_.find(variable.variable());
        const std::optional<Dim>& size = tree_->facts->of(variable).size;
        if (source == definitions_.end() || (size && input_sizes_.contains(size->key()))) continue;
        if (list.contains(tree_->units[source->second].owner) && std::ranges::count(cone, source->second) == 0)
          cone.push_back(source->second);
      }
    }
    for (const std::size_t each : cone) {
      tree_->units[each].owner = list.runner();
      tree_->units[each].is_early = true;
    }
  }

  Tree* tree_;
  std::unordered_map<const py::Variable*, std::size_t> definitions_;
  std::unordered_set<std::string> input_sizes_;
};

/// The innermost module that holds all users of each member.
std::vector<Module*> joint_users(Tree& tree) {
  std::vector<Module*> joints(tree.members.size());
  for (const Unit& unit : tree.units) {
    // Those that only read the dtype or the device have no origin, and may take any tensor.
    if (unit.origin() == nullptr && unit.is_on_host()) continue;
    if (unit.members.empty()) continue;
    py::walk(unit.statements, [&](const py::Statement& statement) {
      // Inside a branch or a loop, a statement may be that of a module which is called there.
      const auto scope = statement.origins.empty() || unit.is_assignment()
                             ? tree.scopes.end()
                             : tree.scopes.find(statement.origins[0].get());
      Module* user = scope != tree.scopes.end() && unit.owner->contains(scope->second) ? scope->second : unit.owner;
      statement.value.walk([&](const py::Expr& part) {
        if (const std::optional<std::size_t> member = tree.member_at(part))
          joints[*member] = common_ancestor(joints[*member], user);
      });
    });
  }
  return joints;
}

/// The member that `expr` reads, if it is a tensor or an attribute of a layer.
std::optional<std::size_t> tensor_at(const Tree& tree, const py::Expr& expr) {
  const std::optional<std::size_t> own = tree.member_at(expr);
  if (own) return tree.members[*own].kind != Member::Kind::Layer ? own : std::nullopt;
  const auto layer = expr.kind() == py::Expr::Kind::Attribute ? tree.member_at(expr.children()[0]) : std::nullopt;
  return layer && tree.members[*layer].kind == Member::Kind::Layer ? layer : std::nullopt;
}

/// A tensor that is used outside the module that holds it is handed to all its users, so that they stay alike.
void pass_shared_tensors(Tree& tree, const std::vector<Module*>& joints) {
  std::vector<bool> is_passed(joints.size());
  for (const Unit& unit : tree.units) {
    for (const std::size_t member : unit.members) {
      if (!unit.owner->contains(tree.homes[member])) is_passed[member] = true;
    }
  }
  std::unordered_map<std::string, py::Expr> variables;
  std::vector<Unit> units;
  units.reserve(tree.units.size());
  for (Unit& unit : tree.units) {
    const auto as_variable = [&](const py::Expr& part) -> std::optional<py::Expr> {
      const std::optional<std::size_t> member = tensor_at(tree, part);
      if (!member || !is_passed[*member]) return std::nullopt;
      Module* holder = common_ancestor(joints[*member], tree.homes[*member]->parent)->runner();
      if (unit.owner->contains(holder)) return std::nullopt;
      const bool is_whole = tree.member_at(part).has_value();
      const auto [entry, is_new] = variables.try_emplace(tree.members[*member].name + '.' + part.text());
      if (is_new) {
        entry->second = py::variable(is_whole ? tree.homes[*member]->name : part.text(), false);
        const bool is_array = tree.members[*member].kind == Member::Kind::Strings;
        tree.annotations[entry->second.variable()] = is_array ? py::name("np").attr("ndarray") : py::name("Tensor");
        units.push_back(tree.unit({py::assign(entry->second, part)}, holder));
        units.back().is_early = true;
      }
      return entry->second;
    };
    if (std::ranges::any_of(unit.members, [&](std::size_t member) { return is_passed[member]; })) {
      py::rewrite(unit.statements, as_variable);
      tree.survey(unit);
      // What is left is a layer that it calls.
      for (const std::size_t member : unit.members)
        unit.owner = common_ancestor(unit.owner, tree.homes[member]->parent)->runner();
    }
    units.push_back(std::move(unit));
  }
  tree.units = std::move(units);
}

}  // namespace

void hoist_shared_values(Tree& tree) {
  if (tree.modules.size() > 1) Hoister(tree).run();
}

void place_remaining_members(Tree& tree) {
  const std::vector<Module*> joints = joint_users(tree);
  for (std::size_t i = 0; i < joints.size(); ++i) {
    if (tree.homes[i] != nullptr) continue;
    Module* holder = joints[i] != nullptr ? joints[i]->runner() : &tree.root();
    // In a class that may serve several modules, a name must not be that of one of them.
    const Member& member = tree.members[i];
    const bool is_numbered = member.name.substr(0, member.name.find_last_not_of("0123456789")) == member.kind_name;
    const bool is_common = member.kind == Member::Kind::Buffer && holder->depth == 1 && !holder->index &&
                           member.name.find_first_of("0123456789") == std::string::npos;
    std::string name = (holder->parent == nullptr || is_common) && !is_numbered ? member.name : member.kind_name;
    if (tree.is_inferred && member.kind != Member::Kind::Layer)
      name = member.name.substr(0, member.name.find_last_not_of("0123456789_") + 1);
    Module& home = tree.add_module(*holder, std::move(name));
    home.is_invented = true;
    tree.place(i, home);
  }
  pass_shared_tensors(tree, joints);
}

}  // namespace nnferry::pytorch::modules

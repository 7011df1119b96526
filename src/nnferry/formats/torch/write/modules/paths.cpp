// Builds the tree of modules from the keys of the weights and the scopes of the nodes.

#include <algorithm>
#include <charconv>
#include <map>
#include <utility>

#include "nnferry/analysis/provenance.h"
#include "nnferry/formats/torch/write/modules/tree.h"

namespace nnferry::pytorch::modules {
namespace {

/// A module without weights needs this many statements to be worth a class.
constexpr std::size_t kFewestStatements = 8;

std::optional<std::size_t> as_index(const std::string& name) {
  std::size_t index = 0;
  std::from_chars(name.data(), name.data() + name.size(), index);
  return std::to_string(index) == name ? std::optional(index) : std::nullopt;
}

/// The TorchScript exporter calls the second call of `conv` `conv_1`.
bool is_call_of(std::string_view scope, std::string_view name) {
  if (!scope.starts_with(name)) return false;
  scope.remove_prefix(name.size());
  return scope.empty() || (scope.size() > 1 && scope[0] == '_' && as_index(std::string(scope.substr(1))));
}

/// For each prefix of the scope, the length of that of `path` that it stands for. Empty if they are not one module's.
/// That exporter's scopes leave out the modules that are not called, such as a `ModuleDict`.
std::vector<std::size_t> align(const Strings& scope, const Strings& path) {
  if (scope.empty() || path.empty() || !is_call_of(scope.back(), path.back())) return {};
  std::vector<std::size_t> lengths(scope.size());
  std::size_t length = path.size();
  for (std::size_t i = scope.size(); i > 0; --i, --length) {
    while (length > 0 && !is_call_of(scope[i - 1], path[length - 1])) --length;
    if (length == 0) return {};
    lengths[i - 1] = length;
  }
  return lengths;
}

bool is_usable(const Origin* origin) {
  return origin != nullptr && origin->scope.size() <= kDeepest && has_module_scope(*origin);
}

class Paths {
 public:
  explicit Paths(Tree& tree) : tree_(&tree), wanted_(tree.members.size()) {}

  void run() {
    follow_keys();
    follow_scopes();
    place_members();
    with_members_ = tree_->modules.size();
    own_units();
    prune();
    fill_gaps();
    infer_owners();
  }

 private:
  Module* at(const Strings& path, std::size_t length) {
    Module* module = &tree_->root();
    for (std::size_t i = 0; i < length; ++i) module = &tree_->child(*module, path[i]);
    return module;
  }

  /// Once all members have their places, a name that has none may be a later call of a module that has some.
  Module& called(Module& parent, const std::string& name, const Origin& origin) {
    const auto first = parent.by_name.find(name.substr(0, name.rfind('_')));
    const bool is_again = first != parent.by_name.end() && first->second->id < with_members_ &&
                          !has_exact_scope(origin) && !parent.by_name.contains(name) && is_call_of(name, first->first);
    return is_again ? *first->second : tree_->child(parent, name);
  }

  /// Null unless the data flow tells it.
  Module* region_of(const Origin* origin) {
    if (origin == nullptr || origin->region.empty()) return nullptr;
    return *regions_.insert(at(origin->region, origin->region.size())).first;
  }

  Module* resolve(const Origin& origin) {
    if (last_scope_ != nullptr && *last_scope_ == origin.scope) return last_module_;
    std::vector<Module*> around{&tree_->root()};
    std::string prefix;
    for (const std::string& name : origin.scope) {
      const auto alias = aliases_.find(prefix += name + '/');
      around.push_back(alias != aliases_.end() ? alias->second : &called(*around.back(), name, origin));
    }
    for (auto& [length, type] : scope_classes(origin)) {
      if (length < around.size() && around[length]->type.empty()) around[length]->type = std::move(type);
    }
    last_scope_ = &origin.scope;
    return last_module_ = around.back();
  }

  /// Whether the scope is that of the module at `path`. If so, remembers which modules it names.
  bool learn(const Origin* origin, const Strings& path) {
    if (!is_usable(origin)) return false;
    if (origin->scope.empty() || has_exact_scope(*origin)) return origin->scope == path;
    const std::vector<std::size_t> lengths = align(origin->scope, path);
    std::string prefix;
    for (std::size_t i = 0; i < lengths.size(); ++i)
      aliases_.try_emplace(prefix += origin->scope[i] + '/', at(path, lengths[i]));
    return !lengths.empty();
  }

  void follow_keys() {
    std::vector<const Origin*> first_users(wanted_.size());
    for (const Unit& unit : tree_->units) {
      for (const std::size_t member : unit.members) {
        if (first_users[member] == nullptr) first_users[member] = unit.origin();
      }
    }
    std::unordered_set<const Module*> claimed;
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const Member& member = tree_->members[i];
      const bool is_layer = member.kind == Member::Kind::Layer;
      const Origin* origin = is_layer ? member.origin.get() : first_users[i];
      for (const Member::Key& key : member.keys) {
        if (key.path.size() > kDeepest) continue;
        const Strings holder(key.path.begin(), key.path.end() - 1);
        // A weight that two layers share has the key of only one.
        if (!learn(origin, holder) && is_layer && key.is_shared && is_usable(origin)) continue;
        Module* module = at(key.path, is_layer ? holder.size() : key.path.size());
        if (module->parent != nullptr && !claimed.insert(module).second) continue;
        wanted_[i] = module;
        break;
      }
    }
  }

  void follow_scopes() {
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      const Origin* origin = tree_->members[i].origin.get();
      if (wanted_[i] == nullptr && is_usable(origin) && !origin->scope.empty()) wanted_[i] = resolve(*origin);
    }
  }

  /// A member is the module that it names, unless that must hold more.
  void place_members() {
    std::vector<std::size_t> held(tree_->modules.size());
    for (const Module* module : wanted_) {
      for (; module != nullptr; module = module->parent) ++held[module->id];
    }
    for (std::size_t i = 0; i < wanted_.size(); ++i) {
      Module* home = wanted_[i];
      if (home == nullptr) continue;
      if (home->parent == nullptr || held[home->id] > 1) {
        home = &tree_->add_module(*home, tree_->members[i].kind_name);
        home->is_invented = true;
      }
      tree_->place(i, *home);
    }
  }

  /// A layer is called by the module that holds it.
  void own_units() {
    for (Unit& unit : tree_->units) {
      py::walk(unit.statements, [this](const py::Statement& statement) {
        const Origin* origin = statement.origins.empty() ? nullptr : statement.origins[0].get();
        if (is_usable(origin)) tree_->scopes[origin] = resolve(*origin);
        if (Module* region = is_usable(origin) ? nullptr : region_of(origin)) tree_->scopes[origin] = region;
        tree_->is_inferred |= origin != nullptr && origin->inferred_classes;
      });
      Module* scope = is_usable(unit.origin()) ? resolve(*unit.origin()) : nullptr;
      Module* holder = nullptr;
      Module* tensor_holder = nullptr;
      for (const std::size_t member : unit.members) {
        if (tree_->homes[member] == nullptr) continue;
        Module*& joint = tree_->members[member].kind == Member::Kind::Layer ? holder : tensor_holder;
        joint = common_ancestor(joint, tree_->homes[member]->parent);
      }
      if (holder != nullptr) {
        unit.owner = unit.is_assignment() ? holder : common_ancestor(holder, scope);
      } else {
        unit.owner = scope != nullptr ? scope : tensor_holder;
      }
      if (unit.origin() == nullptr) unit.owner = &tree_->root();
    }
  }

  [[nodiscard]] bool calls_layer(const Unit& unit) const {
    return std::ranges::any_of(unit.members, [this](std::size_t member) {
      return tree_->homes[member] != nullptr && tree_->members[member].kind == Member::Kind::Layer;
    });
  }

  /// Hands the units of modules that are not worth keeping to those around them, and tells which modules are lists.
  void prune() {
    struct Tally {
      bool has_members = false;
      std::size_t statements = 0;
      std::size_t numbered = 0;
      bool needs_class = false;
      Module* heir = nullptr;
    };
    std::vector<Tally> tallies(tree_->modules.size());
    for (const Unit& unit : tree_->units) {
      if (unit.owner != nullptr && !unit.is_on_host()) ++tallies[unit.owner->id].statements;
    }
    for (auto module = tree_->modules.rbegin(); module->parent != nullptr; ++module) {
      Tally& own = tallies[module->id];
      own.has_members = own.has_members || module->member != nullptr;
      Tally& outer = tallies[module->parent->id];
      outer.has_members = outer.has_members || own.has_members;
      outer.statements += own.statements;
      outer.numbered += as_index(module->name) ? 1 : 0;
    }
    for (Module& module : tree_->modules) {
      Tally& own = tallies[module.id];
      own.heir = &module;
      if (module.parent == nullptr) continue;
      Tally& outer = tallies[module.parent->id];
      // Each number that is left out takes a place in the list, so there may not be many.
      if (as_index(module.name).value_or(SIZE_MAX) < (8 * outer.numbered) + 16) module.index = as_index(module.name);
      const bool is_worth_it =
          own.statements >= kFewestStatements || (module.index && outer.has_members && own.statements > 0);
      const bool may_stay = outer.heir == module.parent && module.parent->member == nullptr;
      if (!own.has_members && !(may_stay && is_worth_it)) {
        own.heir = outer.heir;
      } else if (!module.index) {
        outer.needs_class = true;
      }
    }
    for (auto& [origin, module] : tree_->scopes) module = tallies[module->id].heir;
    for (Unit& unit : tree_->units) {
      if (unit.owner == nullptr) continue;
      unit.owner = tallies[unit.owner->id].heir;
      const bool is_in_layer = unit.owner->member != nullptr;
      if (!is_in_layer && !unit.is_on_host() && !calls_layer(unit)) tallies[unit.owner->id].needs_class = true;
    }
    for (Module& module : tree_->modules) {
      const Tally& own = tallies[module.id];
      module.is_list = module.parent != nullptr && module.member == nullptr && own.has_members && !own.needs_class &&
                       !(tree_->is_inferred && !module.type.empty());
    }
  }

  /// Where only weights have names, an activation after item 1 of a list that has no item 2 is that item. After the
  /// last item it is one only in a list that is a plain chain.
  void fill_gaps() {
    std::unordered_map<const Module*, std::size_t> highest;
    for (const Module& module : tree_->modules) {
      if (module.index) highest[module.parent] = std::max(highest[module.parent], *module.index);
    }
    std::unordered_set<const Module*> interrupted;
    const Unit* previous = nullptr;
    for (Unit& unit : tree_->units) {
      if (unit.is_on_host()) continue;
      const Unit* before = std::exchange(previous, &unit);
      if (before == nullptr || unit.owner != nullptr || before->members.size() != 1 || !calls_layer(*before)) continue;
      const Module& layer = *tree_->homes[before->members[0]];
      if (!layer.index) continue;
      Module& list = *layer.parent;
      const std::string name = std::to_string(*layer.index + 1);
      const std::optional<py::Expr> constructor = plain_layer(unit);
      const bool has_room =
          !list.by_name.contains(name) && (*layer.index < highest[&list] || !interrupted.contains(&list));
      if (!constructor || !has_room || unit.reads[0].variable() != before->statements[0].target.variable()) {
        interrupted.insert(&list);
        continue;
      }
      Module& item = tree_->child(list, name);
      item.index = *layer.index + 1;
      tree_->add_layer(*constructor, item, unit);
      unit.owner = &list;
    }
  }

  /// The variables that the item mentions in the units that come just before `end`.
  [[nodiscard]] std::unordered_set<const py::Variable*> known_to(const Module& item, std::size_t end) const {
    std::unordered_set<const py::Variable*> known;
    for (; end > 0; --end) {
      const Unit& unit = tree_->units[end - 1];
      if (unit.is_on_host()) continue;
      if (!item.contains(unit.owner)) break;
      for (const py::Exprs* variables : {&unit.reads, &unit.writes}) {
        for (const py::Expr& variable : *variables) known.insert(variable.variable());
      }
    }
    return known;
  }

  /// The outermost item of a list that holds `inner` and lies inside `outer`.
  static Module* item_around(Module* inner, const Module* outer) {
    Module* item = nullptr;
    for (; inner != outer; inner = inner->parent) {
      if (inner->index && inner->member == nullptr && !inner->is_list) item = inner;
    }
    return item;
  }

  /// Units of no known scope go to their region, or to the module that holds their neighbours. After a list's item they
  /// are its end, such as a residual sum, while they need no more than it has. After the last item there are only as
  /// many as after the one before.
  void infer_owners() {
    std::vector<Unit>& units = tree_->units;
    std::map<const Module*, std::size_t> tails;
    Module* before = &tree_->root();
    for (std::size_t first = 0, i = 0; i < units.size(); ++i) {
      if (units[i].owner == nullptr || (units[i].is_on_host() && i + 1 < units.size())) continue;
      Module* joint = common_ancestor(before, units[i].owner);
      Module* item = item_around(before, joint);
      if (regions_.contains(item)) item = nullptr;
      const bool is_last = item != nullptr && item->parent != joint;
      std::size_t most = is_last && tails.contains(item->parent) ? tails[item->parent] : SIZE_MAX;
      std::size_t count = 0;
      std::unordered_set<const py::Variable*> known;
      for (; first < i; ++first) {
        Unit& unit = units[first];
        if (unit.owner != nullptr) continue;
        if (item != nullptr && known.empty()) known = known_to(*item, first);
        const auto is_foreign = [&](const py::Expr& each) {
          return each.variable()->holds_memory && !known.contains(each.variable());
        };
        if (!unit.is_on_host() && std::ranges::any_of(unit.reads, is_foreign)) most = 0;
        unit.owner = item != nullptr && count < most ? item : joint;
        const auto region = tree_->scopes.find(unit.origin());
        if (region != tree_->scopes.end() && !region->second->contains(joint)) unit.owner = region->second;
        for (const py::Expr& variable : unit.writes) known.insert(variable.variable());
        count += unit.is_on_host() || unit.owner == joint ? 0 : 1;
      }
      if (item != nullptr) tails[item->parent] = count;
      before = units[i].owner;
    }
    for (Unit& unit : units) unit.owner = unit.owner->runner();
  }

  Tree* tree_;
  std::vector<Module*> wanted_;
  std::unordered_map<std::string, Module*> aliases_;
  std::unordered_set<Module*> regions_;  ///< The data flow shows where these start and end.
  std::size_t with_members_ = 0;         ///< The modules that hold members come first.
  const Strings* last_scope_ = nullptr;
  Module* last_module_ = nullptr;
};

}  // namespace

void follow_names(Tree& tree) { Paths(tree).run(); }

}  // namespace nnferry::pytorch::modules

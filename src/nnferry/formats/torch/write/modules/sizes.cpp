// The flat `forward` reads each size once. A module rather reads it again than takes it as an argument.

#include <algorithm>
#include <map>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

class Localizer {
 public:
  explicit Localizer(Tree& tree)
      : tree_(&tree), definitions_(tree.definitions()), locals_(tree.modules.size()), added_(tree.units.size()) {
    for (std::size_t i = 0; i < tree.members.size(); ++i) {
      for (const Member::Entry& entry : tree.members[i].entries) note_tensor(i, entry);
    }
  }

  void run() {
    std::vector<Unit>& units = tree_->units;
    for (const py::Expr& input : tree_->root().inputs) see(input, tree_->root(), 0);
    for (position_ = 0; position_ < units.size(); ++position_) {
      Unit& unit = units[position_];
      if (is_number(unit)) continue;
      for (const py::Expr& variable : unit.reads) see_on_its_way(variable, *unit.owner);
      std::unordered_map<const py::Variable*, py::Expr> replacements;
      for (const py::Expr& variable : unit.reads) {
        const Unit* source = source_of(variable);
        if (source == nullptr || !is_number(*source)) continue;
        const bool is_at_hand = unit.owner->parent == nullptr && source->owner == unit.owner;
        if (!is_at_hand) replacements[variable.variable()] = local(variable, *unit.owner, 0);
      }
      if (!replacements.empty()) {
        py::rewrite(unit.statements, [&](const py::Expr& part) {
          const auto found = replacements.find(part.variable());
          return found == replacements.end() ? std::nullopt : std::optional(found->second);
        });
        tree_->survey(unit);
      }
      for (const py::Expr& variable : unit.is_assignment() ? unit.writes : py::Exprs{})
        see(variable, *unit.owner, position_ + 1);
    }
    insert_added();
    remove_unread();
  }

 private:
  /// A tensor whose sizes a module can read, from some unit on.
  struct Shaped {
    py::Expr tensor;
    Module* owner;
    std::size_t position;
    py::Exprs sizes;  ///< For each axis a variable, or `None` if it is not needed.
  };

  struct Locals {
    std::unordered_map<std::string, std::pair<Shaped*, std::size_t>> axes;  ///< By the key of their Dim.
    std::unordered_map<const py::Variable*, py::Expr> copies;
    /// Tensors of the state dict to take the dtype and the device from, with their depths.
    std::optional<std::pair<py::Expr, std::size_t>> typed;
    std::optional<std::pair<py::Expr, std::size_t>> any;
  };

  [[nodiscard]] bool is_number(const Unit& unit) const {
    return unit.is_on_host() && !tree_->annotations.contains(unit.writes[0].variable());
  }

  [[nodiscard]] const Unit* source_of(const py::Expr& variable) const {
    const auto found = definitions_.find(variable.variable());
    return found == definitions_.end() ? nullptr : &tree_->units[found->second];
  }

  void note_tensor(std::size_t member, const Member::Entry& entry) {
    const Module* home = tree_->homes[member];
    const py::Expr holder = py::name("self").attr(tree_->members[member].name);
    const std::pair tensor(entry.name.empty() ? holder : holder.attr(entry.name), home->depth);
    for (const Module* module = home->parent; module != nullptr; module = module->parent) {
      Locals& locals = locals_[module->id];
      if (!locals.any || locals.any->second > home->depth) locals.any = tensor;
      if (entry.follows_module && entry.dtype == tree_->facts->float_type &&
          (!locals.typed || locals.typed->second > home->depth))
        locals.typed = tensor;
    }
  }

  void see(const py::Expr& tensor, Module& module, std::size_t position) {
    const Type* type = tree_->facts->of(tensor).type;
    if (type == nullptr || !type->is_tensor() || !type->shape || tensor.variable()->writes > 1) return;
    Shaped* shaped = nullptr;
    for (std::size_t axis = 0; axis < type->shape->size(); ++axis) {
      const Dim& dim = (*type->shape)[axis];
      if (dim.is_static()) continue;
      const auto [entry, is_new] = locals_[module.id].axes.try_emplace(dim.key());
      if (!is_new) continue;
      if (shaped == nullptr) shaped = &shaped_.emplace_back(tensor, &module, position, py::Exprs(type->shape->size()));
      entry->second = {shaped, axis};
    }
  }

  /// The tensor is an argument of each module between the one that makes it and `reader`.
  void see_on_its_way(const py::Expr& tensor, Module& reader) {
    const Unit* source = source_of(tensor);
    const Module* maker = source != nullptr ? source->owner : &tree_->root();
    if (maker == &reader || !tensor.variable()->holds_memory) return;
    for (Module* module = &reader;; module = module->parent->runner()) {
      see(tensor, *module, position_);
      if (module->contains(maker)) return;
    }
  }

  std::optional<py::Expr> read_from_shape(const py::Expr& variable, const Module& module) {
    const std::optional<Dim>& dim = tree_->facts->of(variable).size;
    const auto& axes = locals_[module.id].axes;
    const auto found = dim ? axes.find(dim->key()) : axes.end();
    if (found == axes.end()) return std::nullopt;
    py::Expr& size = found->second.first->sizes[found->second.second];
    if (size.is_none()) size = like(variable, py::name("int"));
    return size;
  }

  py::Expr like(const py::Expr& variable, const py::Expr& annotation) {
    py::Expr other = py::variable(variable.variable()->hint, false);
    if (!annotation.is_none()) new_annotations_.emplace_back(other, annotation);
    return other;
  }

  /// How `module` can compute the variable, given the numbers that it is made of.
  std::optional<py::Expr> recipe(const py::Expr& variable, Module& module, int depth) {
    constexpr int kLongestChain = 8;
    const Locals& locals = locals_[module.id];
    if (variable.variable() == tree_->facts->dtype.variable())
      return locals.typed ? std::optional(locals.typed->first.attr("dtype")) : std::nullopt;
    if (variable.variable() == tree_->facts->device.variable())
      return locals.any ? std::optional(locals.any->first.attr("device")) : std::nullopt;
    const Unit* source = source_of(variable);
    const auto is_made_of_numbers = [this](const py::Expr& operand) {
      return source_of(operand) != nullptr && is_number(*source_of(operand));
    };
    if (depth > kLongestChain || !source->members.empty() || !std::ranges::all_of(source->reads, is_made_of_numbers))
      return std::nullopt;
    return py::rewritten(source->statements[0].value, [&](const py::Expr& part) {
      return part.variable() != nullptr ? std::optional(local(part, module, depth + 1)) : std::nullopt;
    });
  }

  /// A variable of the same value, from `start` or as near around it as can be.
  py::Expr local(const py::Expr& variable, Module& start, int depth) {
    for (Module* module = &start; module->parent != nullptr || source_of(variable)->owner != module;) {
      std::unordered_map<const py::Variable*, py::Expr>& copies = locals_[module->id].copies;
      if (const auto found = copies.find(variable.variable()); found != copies.end()) return found->second;
      if (const std::optional<py::Expr> size = read_from_shape(variable, *module)) return *size;
      if (const std::optional<py::Expr> value = recipe(variable, *module, depth)) {
        const py::Expr copy = like(variable, tree_->facts->of(variable).size ? py::name("int") : py::Expr());
        added_[position_].push_back(tree_->unit({py::assign(copy, *value)}, module));
        added_[position_].back().is_early = module != tree_->units[position_].owner;
        return copies[variable.variable()] = copy;
      }
      if (module->contains(source_of(variable)->owner)) break;
      module = module->parent->runner();
    }
    return variable;
  }

  static std::optional<py::Statement> read_sizes(const Shaped& shaped) {
    const auto is_needed = [](const py::Expr& size) { return !size.is_none(); };
    const auto count = std::ranges::count_if(shaped.sizes, is_needed);
    const py::Expr shape = shaped.tensor.attr("shape");
    if (count == 0) return std::nullopt;
    if (count == 1) {
      const auto size = std::ranges::find_if(shaped.sizes, is_needed);
      return py::assign(*size, shape[size - shaped.sizes.begin()]);
    }
    py::Exprs targets = shaped.sizes;
    std::ranges::replace_if(targets, std::not_fn(is_needed), py::name("_"));
    return py::assign(py::tuple(std::move(targets)), shape);
  }

  void insert_added() {
    std::multimap<std::size_t, Unit> readings;
    for (const Shaped& shaped : shaped_) {
      const std::optional<py::Statement> statement = read_sizes(shaped);
      if (statement) readings.emplace(shaped.position, tree_->unit({*statement}, shaped.owner))->second.is_early = true;
    }
    std::vector<Unit> units;
    units.reserve(tree_->units.size() + readings.size());
    auto reading = readings.begin();
    for (std::size_t i = 0; i < tree_->units.size(); ++i) {
      for (; reading != readings.end() && reading->first == i; ++reading) units.push_back(std::move(reading->second));
      std::ranges::move(added_[i], std::back_inserter(units));
      units.push_back(std::move(tree_->units[i]));
    }
    tree_->units = std::move(units);
    for (const auto& [variable, annotation] : new_annotations_) tree_->annotations[variable.variable()] = annotation;
  }

  void remove_unread() {
    std::unordered_set<const py::Variable*> read;
    std::vector<Unit> kept;
    kept.reserve(tree_->units.size());
    for (auto unit = tree_->units.rbegin(); unit != tree_->units.rend(); ++unit) {
      const auto is_read = [&](const py::Expr& variable) { return read.contains(variable.variable()); };
      if (unit->is_assignment() && std::ranges::none_of(unit->writes, is_read)) {
        for (const py::Expr& variable : unit->writes) tree_->annotations.erase(variable.variable());
        continue;
      }
      for (const py::Expr& variable : unit->reads) read.insert(variable.variable());
      kept.push_back(std::move(*unit));
    }
    std::ranges::reverse(kept);
    tree_->units = std::move(kept);
  }

  Tree* tree_;
  std::unordered_map<const py::Variable*, std::size_t> definitions_;
  std::vector<Locals> locals_;            ///< Of each module.
  std::vector<std::vector<Unit>> added_;  ///< Before each unit.
  std::deque<Shaped> shaped_;
  std::vector<std::pair<py::Expr, py::Expr>> new_annotations_;
  std::size_t position_ = 0;
};

}  // namespace

void localize_sizes(Tree& tree) {
  if (std::ranges::any_of(tree.units, [](const Unit& unit) { return unit.owner->parent != nullptr; }))
    Localizer(tree).run();
}

}  // namespace nnferry::pytorch::modules

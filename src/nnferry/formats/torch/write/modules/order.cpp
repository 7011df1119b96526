// Orders the units so that each module runs in one go.

#include <algorithm>
#include <numeric>
#include <queue>

#include "nnferry/formats/torch/write/modules/tree.h"

namespace nnferry::pytorch::modules {
namespace {

using Positions = std::vector<std::size_t>;

/// One of a module's own units, or all units of a module that it calls.
struct Group {
  Module* callee;
  Positions units;
  bool is_scattered = false;
  Positions before;
  Positions after;
};

class Arranger {
 public:
  explicit Arranger(Tree& tree) : tree_(&tree), needs_(tree.units.size()), places_(tree.units.size()) {
    const auto definitions = tree.definitions();
    for (std::size_t i = 0; i < tree.units.size(); ++i) {
      for (const py::Expr& variable : tree.units[i].reads) {
        const auto source = definitions.find(variable.variable());
        if (source != definitions.end()) needs_[i].push_back(source->second);
      }
    }
  }

  void run() {
    Positions all(tree_->units.size());
    std::iota(all.begin(), all.end(), 0);
    arrange(tree_->root(), all);
    std::vector<Unit> units;
    units.reserve(all.size());
    for (const std::size_t i : order_) units.push_back(std::move(tree_->units[i]));
    tree_->units = std::move(units);
  }

 private:
  struct Place {
    std::size_t round = 0;
    std::size_t group = 0;
  };

  /// `units` are in an order in which they can run.
  void arrange(Module& module, const Positions& units) {
    std::vector<Group> groups = group(module, units);
    Positions sorted = sort(groups);
    // Each round takes one level of modules away, or some from one level.
    for (std::size_t round = 0; sorted.size() < groups.size(); ++round) {
      dissolve_cycles(groups, sorted, round >= kDeepest);
      groups = group(module, units);
      sorted = sort(groups);
    }
    for (const std::size_t i : sorted) {
      if (groups[i].callee != nullptr) {
        arrange(*groups[i].callee, groups[i].units);
      } else {
        order_.push_back(groups[i].units[0]);
      }
    }
  }

  std::vector<Group> group(Module& module, const Positions& units) {
    ++round_;
    std::vector<Group> groups;
    std::unordered_map<const Module*, std::size_t> by_callee;
    for (std::size_t last = 0; const std::size_t i : units) {
      Unit& unit = tree_->units[i];
      unit.owner = unit.owner->runner();
      Module* callee = nullptr;
      for (Module* inner = unit.owner; inner != &module; inner = inner->parent->runner()) callee = inner;
      const std::size_t index =
          callee != nullptr ? by_callee.try_emplace(callee, groups.size()).first->second : groups.size();
      if (index == groups.size()) groups.push_back({callee});
      Group& own = groups[index];
      own.is_scattered = own.is_scattered || (!own.units.empty() && last != index);
      own.units.push_back(i);
      last = index;
      places_[i] = {round_, index};
      for (const std::size_t source : needs_[i]) {
        if (places_[source].round != round_ || places_[source].group == index) continue;
        own.before.push_back(places_[source].group);
        groups[places_[source].group].after.push_back(index);
      }
    }
    return groups;
  }

  /// As near to the given order as can be. Leaves out the groups that are in a cycle, or come after one.
  [[nodiscard]] Positions sort(const std::vector<Group>& groups) const {
    std::priority_queue<std::pair<bool, std::size_t>, std::vector<std::pair<bool, std::size_t>>, std::greater<>> ready;
    const auto release = [&](std::size_t i) {
      ready.emplace(groups[i].callee != nullptr || !tree_->units[groups[i].units[0]].is_early, i);
    };
    Positions waiting;
    for (const Group& each : groups) {
      if (each.before.empty()) release(waiting.size());
      waiting.push_back(each.before.size());
    }
    Positions sorted;
    while (!ready.empty()) {
      sorted.push_back(ready.top().second);
      ready.pop();
      for (const std::size_t next : groups[sorted.back()].after) {
        if (--waiting[next] == 0) release(next);
      }
    }
    return sorted;
  }

  /// A cycle passes through a module whose units are scattered, such as one that is called twice.
  static void dissolve_cycles(const std::vector<Group>& groups, const Positions& sorted, bool takes_all) {
    std::vector<bool> is_clear(groups.size());
    for (const std::size_t i : sorted) is_clear[i] = true;
    Positions waiting;
    Positions ends;
    for (const Group& each : groups) {
      if (each.after.empty()) ends.push_back(waiting.size());
      waiting.push_back(each.after.size());
    }
    while (!ends.empty()) {
      const std::size_t end = ends.back();
      ends.pop_back();
      is_clear[end] = true;
      for (const std::size_t previous : groups[end].before) {
        if (--waiting[previous] == 0) ends.push_back(previous);
      }
    }
    for (std::size_t i = 0; i < groups.size(); ++i) {
      if (groups[i].callee != nullptr && (takes_all || (groups[i].is_scattered && !is_clear[i])))
        groups[i].callee->has_forward = false;
    }
  }

  Tree* tree_;
  std::vector<Positions> needs_;
  std::vector<Place> places_;
  std::size_t round_ = 0;
  Positions order_;
};

}  // namespace

void arrange(Tree& tree) {
  for (Module& module : tree.modules) module.has_forward = !module.is_called_again;
  if (std::ranges::any_of(tree.units, [](const Unit& unit) { return unit.owner->parent != nullptr; }))
    Arranger(tree).run();
}

}  // namespace nnferry::pytorch::modules

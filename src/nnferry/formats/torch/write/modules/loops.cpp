// Rolls statements that do the same with one item of a list after another, or with one module again, into a loop.

#include <algorithm>
#include <map>
#include <span>
#include <utility>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;

constexpr std::size_t kLongestRound = 128;
constexpr int kLengthsTried = 8;

/// Where a variable is assigned: the statement, and the place in its target.
using Slot = std::pair<std::size_t, std::size_t>;

std::span<const Expr> targets_of(const py::Statement& statement) {
  const bool is_tuple = statement.target.kind() == Expr::Kind::Tuple;
  return is_tuple ? std::span(statement.target.children()) : std::span(&statement.target, 1);
}

/// The item around `a` whose successor holds `b` at the same path. Null if there is none.
const Module* item_before(const Module* a, const Module* b) {
  if (a->depth != b->depth) return nullptr;
  for (; a->parent != b->parent; a = a->parent, b = b->parent) {
    if (a->name != b->name) return nullptr;
  }
  return a->index && b->index == *a->index + 1 ? a : nullptr;
}

std::string item_hint(const Module& list) {
  if (list.name.starts_with("block")) return "block";
  const bool is_plural = list.name.size() > 2 && list.name.ends_with('s') && !list.name.ends_with("es");
  return is_plural ? list.name.substr(0, list.name.size() - 1) : "layer";
}

/// The layer whose tensors the statement takes from a cache.
std::optional<std::int64_t> cache_layer(const py::Statement& statement) {
  const Expr& value = statement.value;
  const py::Variable* list = value.kind() == Expr::Kind::Subscript ? value.children()[0].variable() : nullptr;
  const bool is_cache = list != nullptr && list->hint == "cache" && statement.target.kind() == Expr::Kind::Tuple;
  return is_cache ? value.children()[1].as_int() : std::nullopt;
}

struct Loop {
  std::size_t begin;
  std::size_t length;  ///< Of a round.
  std::size_t rounds = 1;
  std::map<Slot, Expr> initial;  ///< For what a round hands to the next, by its slot in the first.
  /// For each reference of a round, in order: the list along which it moves, or null.
  std::vector<const Module*> moves;
  std::vector<const Module*> firsts;  ///< The first item of each of those lists.

  [[nodiscard]] std::size_t start_of(std::size_t round) const { return begin + (round * length); }
};

class Roller {
 public:
  Roller(Tree& tree, py::Block body) : tree_(&tree), body_(std::move(body)), next_alike_(body_.size(), SIZE_MAX) {
    std::unordered_map<std::string, std::size_t> latest;
    for (std::size_t i = 0; i < body_.size(); ++i) {
      const auto note = [&](const Expr& part) {
        if (part.variable() != nullptr) last_readers_[part.variable()] = i;
      };
      body_[i].value.walk(note);
      for (const py::Block* inner : {&body_[i].body, &body_[i].otherwise})
        py::walk(*inner, [&](const py::Statement& each) { each.value.walk(note); });
      const std::span<const Expr> targets = targets_of(body_[i]);
      const auto is_reassigned = [](const Expr& each) {
        return each.variable() != nullptr && each.variable()->writes > 1;
      };
      forms_.push_back(i);
      if (body_[i].kind != py::Statement::Kind::Assign || std::ranges::any_of(targets, is_reassigned)) continue;
      for (std::size_t place = 0; place < targets.size(); ++place) slots_[targets[place].variable()] = {i, place};
      const auto [entry, is_new] = latest.try_emplace(cache_layer(body_[i]) ? "cache" : form_of(body_[i].value), i);
      if (is_new) continue;
      forms_[i] = forms_[entry->second];
      next_alike_[std::exchange(entry->second, i)] = i;
    }
  }

  py::Block run() {
    py::Block result;
    for (std::size_t i = 0; i < body_.size();) {
      if (const std::optional<Loop> loop = loop_at(i)) {
        write(*loop, result);
        i = loop->start_of(loop->rounds);
      } else {
        result.push_back(std::move(body_[i++]));
      }
    }
    return result;
  }

 private:
  /// Equal for values that may be the same but for their variables and the numbers of items.
  [[nodiscard]] std::string form_of(const Expr& value) const {
    std::string form;
    value.walk([&](const Expr& part) {
      const Module* module = tree_->referred(part);
      if (module == nullptr && part.variable() == nullptr) form += part.text();
      for (; module != nullptr; module = module->parent) form += module->index ? "#" : module->name;
      form += static_cast<char>(part.children().size());
    });
    return form;
  }

  /// Its slot, if the loop assigns it.
  [[nodiscard]] std::optional<Slot> slot_in(const Loop& loop, const Expr& variable) const {
    const auto found = variable.variable() != nullptr ? slots_.find(variable.variable()) : slots_.end();
    return found != slots_.end() && found->second.first >= loop.begin ? std::optional(found->second) : std::nullopt;
  }

  [[nodiscard]] const Expr& variable_at(Slot slot, std::size_t shift) const {
    return targets_of(body_[slot.first + shift])[slot.second];
  }

  /// Whether `b`, in the statement at `position`, has the role that `a` has one round earlier.
  bool plays_role_of(const Expr& a, const Expr& b, std::size_t position, Loop& loop) const {
    const std::optional<Slot> slot = slot_in(loop, b);
    if (!slot) return a.variable() == b.variable();
    // The loop has one variable for each slot, which must not have been assigned again.
    if (slot->first + loop.length < position) return false;
    if (slot->first >= loop.start_of(1)) return slot_in(loop, a) == Slot(slot->first - loop.length, slot->second);
    return !slot_in(loop, a) && loop.initial.try_emplace(*slot, a).first->second.variable() == a.variable();
  }

  bool follows(const Expr& a, const Expr& b, std::size_t position, Loop& loop,
               std::vector<const Module*>& items) const {
    if (a.kind() != b.kind() || a.children().size() != b.children().size()) return false;
    if (a.variable() != nullptr) return plays_role_of(a, b, position, loop);
    const Module* before = tree_->referred(a);
    const Module* after = tree_->referred(b);
    if (before != nullptr && after != nullptr)
      return items.emplace_back(item_before(before, after)) != nullptr || before == after;
    return a.text() == b.text() && std::ranges::equal(a.children(), b.children(), [&](const Expr& x, const Expr& y) {
             return follows(x, y, position, loop, items);
           });
  }

  /// Adds a round, if the statements after the last are one.
  bool extend(Loop& loop) const {
    const std::size_t start = loop.start_of(loop.rounds);
    const std::size_t end = start + loop.length;
    if (end > body_.size()) return false;
    for (std::size_t i = start; i < end; ++i) {
      if (forms_[i] != forms_[i - loop.length]) return false;
    }
    std::vector<const Module*> items;
    for (std::size_t i = start; i < end; ++i) {
      const py::Statement& earlier = body_[i - loop.length];
      if (!follows(earlier.target, body_[i].target, i, loop, items)) return false;
      const std::optional<std::int64_t> layer = i == start ? cache_layer(earlier) : std::nullopt;
      if (layer ? cache_layer(body_[i]) != *layer + 1 : !follows(earlier.value, body_[i].value, i, loop, items))
        return false;
      for (const Expr& variable : targets_of(earlier)) {
        const auto reader = last_readers_.find(variable.variable());
        if (reader != last_readers_.end() && reader->second >= end) return false;
      }
    }
    std::vector<const Module*> moves;
    for (const Module* item : items) {
      moves.push_back(item != nullptr ? item->parent : nullptr);
      if (item == nullptr) continue;
      auto first = std::ranges::find(loop.firsts, item->parent, &Module::parent);
      if (first == loop.firsts.end() && loop.rounds == 1) first = loop.firsts.insert(first, item);
      if (first == loop.firsts.end() || *item->index + 1 != *(*first)->index + loop.rounds) return false;
    }
    if (loop.rounds == 1) loop.moves = moves;
    if (moves.empty() || moves != loop.moves) return false;
    ++loop.rounds;
    return true;
  }

  [[nodiscard]] std::optional<Loop> loop_at(std::size_t begin) const {
    std::size_t twin = next_alike_[begin];
    for (int tries = 0; tries < kLengthsTried && twin - begin <= kLongestRound; ++tries, twin = next_alike_[twin]) {
      Loop loop{begin, twin - begin};
      const auto can_be_walked = [&](const Module* first) {
        const Module& list = *first->parent;
        // A class that derives from a list cannot be sliced.
        return list.is_list || (*first->index == 0 && list.children.empty());
      };
      if (!extend(loop) || !std::ranges::all_of(loop.firsts, can_be_walked)) continue;
      while (extend(loop)) continue;
      const auto fits = [&](const Module* first) {
        return loop.rounds == first->parent->items.size() || (loop.rounds > 2 && first->parent->is_list);
      };
      if (std::ranges::all_of(loop.firsts, fits) && (!loop.firsts.empty() || loop.rounds > 2)) return loop;
    }
    return std::nullopt;
  }

  /// The loop's body is its last round, whose variables later statements may read.
  void write(const Loop& loop, py::Block& out) {
    const std::size_t last = loop.start_of(loop.rounds - 1);
    for (const auto& [slot, value] : loop.initial)
      out.push_back(py::assign(variable_at(slot, last - loop.begin), value));
    Exprs items;
    Exprs lists;
    for (const Module* first : loop.firsts) {
      const Module& list = *first->parent;
      const auto bound = [](std::size_t index, std::size_t end) {
        return index == end ? Expr() : py::name(std::to_string(index));
      };
      const Expr part = py::slice(bound(*first->index, 0), bound(*first->index + loop.rounds, list.items.size()));
      lists.push_back(loop.rounds == list.items.size() ? Tree::reference(list) : Tree::reference(list)[part]);
      items.push_back(py::variable(item_hint(list), false));
    }

    const auto round = body_.begin() + static_cast<std::ptrdiff_t>(last);
    py::Block body(round, round + static_cast<std::ptrdiff_t>(loop.length));
    auto move = loop.moves.begin();
    py::rewrite(body, [&](const Expr& part) -> std::optional<Expr> {
      if (const std::optional<Slot> slot = slot_in(loop, part); slot && slot->first < last)
        return variable_at(*slot, loop.length);
      const Module* module = tree_->referred(part);
      const Module* list = module != nullptr ? *move++ : nullptr;
      if (list == nullptr) return std::nullopt;
      const auto first = std::ranges::find(loop.firsts, list, &Module::parent);
      const Module& item = *list->items[*(*first)->index + loop.rounds - 1];
      return path_to(*module, item, items[static_cast<std::size_t>(first - loop.firsts.begin())]);
    });
    if (const std::optional<std::int64_t> first = cache_layer(body_[loop.begin])) {
      const Expr& cache = body[0].value.children()[0];
      const bool is_whole = *first == 0 && !lists.empty() && lists[0].kind() != Expr::Kind::Subscript;
      items.push_back(body[0].target);
      lists.push_back(is_whole ? cache : cache[py::slice(*first, *first + static_cast<std::int64_t>(loop.rounds))]);
      body.erase(body.begin());
    }
    if (items.empty()) {
      items.push_back(py::name("_"));
      lists.push_back(py::builtin("range", {loop.rounds}));
    }
    const bool is_single = items.size() == 1;
    if (!is_single) lists.push_back(py::kw("strict", true));
    out.push_back({py::Statement::Kind::For, is_single ? items[0] : py::tuple(items),
                   is_single ? lists[0] : py::builtin("zip", lists), std::move(body)});
  }

  Tree* tree_;
  py::Block body_;
  std::vector<std::size_t> forms_;  ///< For each statement, the first of its form.
  std::vector<std::size_t> next_alike_;
  std::unordered_map<const py::Variable*, Slot> slots_;
  std::unordered_map<const py::Variable*, std::size_t> last_readers_;
};

}  // namespace

void roll_loops(Tree& tree) {
  std::vector<bool> has_list(tree.modules.size());
  for (Module& module : tree.modules) {
    if (module.items.size() > 1 && !module.is_sequential) has_list[module.runner()->id] = true;
    if (module.calls_again) has_list[module.id] = true;
  }
  for (Module& module : tree.modules) {
    if (has_list[module.id]) module.body = Roller(tree, std::move(module.body)).run();
  }
}

}  // namespace nnferry::pytorch::modules

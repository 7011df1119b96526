// Writes each module's `forward`: its own units, and calls of the modules inside it.

#include <algorithm>
#include <set>
#include <span>

#include "nnferry/torch/modules/tree.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;

bool is_same(const Expr& a, const Expr& b) { return a.variable() == b.variable(); }

std::optional<std::size_t> position_in(const Exprs& variables, const Expr& variable) {
  const auto found = std::ranges::find(variables, variable.variable(), &Expr::variable);
  return found == variables.end() ? std::nullopt : std::optional(found - variables.begin());
}

Expr one_or_tuple(const Exprs& items) { return items.size() == 1 ? items[0] : py::tuple(items); }

/// A call of a module with variables, or else any other unit.
struct Line {
  Module* callee = nullptr;
  Exprs arguments;
  Exprs results;
  Unit* unit = nullptr;
};

class Writer {
 public:
  explicit Writer(Tree& tree) : tree_(&tree), definitions_(tree.definitions()), lines_(tree.modules.size()) {}

  void run() {
    find_interfaces();
    starts_.assign(tree_->modules.size(), SIZE_MAX);
    for (std::size_t i = 0; i < tree_->units.size(); ++i) {
      for (const Module* module = tree_->units[i].owner; module != nullptr && starts_[module->id] == SIZE_MAX;
           module = module->parent) {
        starts_[module->id] = i;
      }
    }
    for (Module& module : tree_->modules) share_arguments(module);
    collect_lines();
    for (Module& module : tree_->modules) {
      if (!lines_[module.id].empty()) write(module);
    }
  }

 private:
  void find_interfaces() {
    std::set<std::pair<std::size_t, const py::Variable*>> known;
    for (const Unit& unit : tree_->units) {
      for (const Expr& variable : unit.reads) {
        const auto source = definitions_.find(variable.variable());
        Module* maker = source != definitions_.end() ? tree_->units[source->second].owner : &tree_->root();
        for (Module* reader = unit.owner; reader != maker;) {
          const bool is_input = reader->depth >= maker->depth;
          Module*& module = is_input ? reader : maker;
          if (known.emplace(module->id, variable.variable()).second)
            (is_input ? module->inputs : module->outputs).push_back(variable);
          module = module->parent->runner();
        }
      }
    }
    const std::unordered_set<const py::Variable*> data = tree_->data_variables();
    for (Module& module : tree_->modules) {
      if (module.parent == nullptr) continue;
      std::ranges::stable_sort(module.inputs, {}, [&](const Expr& each) {
        return std::pair(!data.contains(each.variable()), !each.variable()->holds_memory);
      });
      std::ranges::stable_sort(module.outputs, {}, [&](const Expr& each) { return definitions_.at(each.variable()); });
    }
  }

  /// Where only some items of a list need a mask, all take it, so that a loop can call them.
  void share_arguments(Module& list) const {
    const std::vector<Module*>& items = list.items;
    const auto is_link = [](const Module* item) {
      return item != nullptr && item->outputs.size() == 1 && !item->inputs.empty();
    };
    if (items.size() < 2 || !std::ranges::all_of(items, is_link)) return;
    const Exprs widest = (*std::ranges::max_element(items, {}, [](auto* item) { return item->inputs.size(); }))->inputs;
    constexpr std::size_t kMostArguments = 12;
    if (widest.size() > kMostArguments) return;
    for (const Expr& variable : std::span(widest).subspan(1)) {
      const auto source = definitions_.find(variable.variable());
      if (source != definitions_.end() && source->second >= starts_[list.id]) return;
      if (std::ranges::any_of(items, [&](auto* item) { return is_same(item->inputs[0], variable); })) return;
    }
    for (std::size_t i = 0; i < items.size(); ++i) {
      const auto is_shared = [&](const Expr& variable) { return position_in(widest, variable).value_or(0) > 0; };
      if (!std::ranges::all_of(std::span(items[i]->inputs).subspan(1), is_shared)) return;
      if (i > 0 && !is_same(items[i]->inputs[0], items[i - 1]->outputs[0])) return;
    }
    for (Module* item : items) {
      item->inputs.resize(1);
      item->inputs.insert(item->inputs.end(), widest.begin() + 1, widest.end());
    }
  }

  [[nodiscard]] Line line_of(Unit& unit) const {
    const Expr& value = unit.statements[0].value;
    const bool is_plain_call = unit.is_assignment() && unit.statements[0].target.variable() != nullptr &&
                               value.kind() == Expr::Kind::Call && value.children().size() == 2 &&
                               value.children()[1].variable() != nullptr;
    return {is_plain_call ? tree_->referred(value.children()[0]) : nullptr, unit.reads, unit.writes, &unit};
  }

  void collect_lines() {
    std::vector<bool> is_called(tree_->modules.size());
    for (Unit& unit : tree_->units) {
      lines_[unit.owner->id].push_back(line_of(unit));
      for (Module* module = unit.owner; module->parent != nullptr && !is_called[module->id];) {
        is_called[module->id] = true;
        Module* caller = module->parent->runner();
        lines_[caller->id].push_back({module, module->inputs, module->outputs});
        module = caller;
      }
    }
  }

  /// Whether the last lines pass one value through all items of the list, and nothing else needs it on the way.
  [[nodiscard]] std::optional<std::size_t> chain_start(const std::vector<Line>& lines, const Module& list) const {
    std::size_t start = lines.size();
    for (auto item = list.items.rbegin(); item != list.items.rend(); ++item) {
      if (*item == nullptr) continue;
      if (start == 0) return std::nullopt;
      const Line& line = lines[--start];
      if (line.callee != *item || line.arguments.size() != 1 || line.results.size() != 1) return std::nullopt;
      if (start + 1 == lines.size()) continue;
      if (!is_same(line.results[0], lines[start + 1].arguments[0]) || readers_.at(line.results[0].variable()) != 1)
        return std::nullopt;
    }
    return start;
  }

  std::vector<Line> with_sequentials(std::vector<Line> given) const {
    std::vector<Line> lines;
    for (Line& line : given) {
      lines.push_back(std::move(line));
      while (lines.back().callee != nullptr && lines.back().callee->parent->is_list) {
        Module& list = *lines.back().callee->parent;
        const std::optional<std::size_t> start = chain_start(lines, list);
        if (!start) break;
        list.is_sequential = true;
        Line whole{&list, lines[*start].arguments, lines.back().results};
        lines.resize(*start);
        lines.push_back(std::move(whole));
      }
    }
    return lines;
  }

  /// For each argument of `next`, the result of `line` that it is, or nothing where both take the same. Empty unless
  /// `next` calls the following item of a list in such a way, and is the only reader of those results.
  [[nodiscard]] std::vector<std::optional<std::size_t>> links(const Line& line, const Line& next) const {
    constexpr std::size_t kMostArguments = 32;
    if (line.callee == nullptr || next.callee == nullptr || line.callee->parent != next.callee->parent) return {};
    if (!line.callee->index || next.callee->index != *line.callee->index + 1 || line.results.empty()) return {};
    if (line.arguments.size() != next.arguments.size() || line.results.size() != next.results.size()) return {};
    if (line.arguments.size() > kMostArguments || line.results.size() > line.arguments.size()) return {};
    for (const Expr& result : line.results) {
      if (!position_in(next.arguments, result) || readers_.at(result.variable()) != 1) return {};
    }
    std::vector<std::optional<std::size_t>> found;
    for (std::size_t i = 0; i < next.arguments.size(); ++i) {
      if (!found.emplace_back(position_in(line.results, next.arguments[i])) &&
          !is_same(line.arguments[i], next.arguments[i])) {
        return {};
      }
    }
    return found;
  }

  /// Writes a loop for the first of `lines`, if that is shorter. Returns how many it stands for.
  std::size_t write_loop(std::span<const Line> lines, Module& module) const {
    const auto carried = lines.size() > 1 ? links(lines[0], lines[1]) : std::vector<std::optional<std::size_t>>();
    if (carried.empty()) return 0;
    std::size_t count = 2;
    while (count < lines.size() && links(lines[count - 1], lines[count]) == carried) ++count;
    const Module& list = *lines[0].callee->parent;
    const bool is_whole = count == list.items.size() && list.children.empty();
    // A class that derives from a list cannot be sliced.
    if (!is_whole && (count < 3 || !list.is_list)) return 0;

    const Exprs& results = lines[count - 1].results;
    Exprs arguments = lines[0].arguments;
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      if (!carried[i]) continue;
      module.body.push_back(py::assign(results[*carried[i]], arguments[i]));
      arguments[i] = results[*carried[i]];
    }
    const auto bound = [](std::size_t index, std::size_t end) {
      return index == end ? Expr() : py::name(std::to_string(index));
    };
    const std::size_t first = lines[0].callee->index.value_or(0);
    const Expr part = py::slice(bound(first, 0), bound(first + count, list.items.size()));
    const Expr item = py::variable(list.name.starts_with("block") ? "block" : "layer", false);
    module.body.push_back({py::Statement::Kind::For,
                           item,
                           is_whole ? Tree::reference(list) : Tree::reference(list)[part],
                           {py::assign(one_or_tuple(results), item.call(arguments))}});
    return count;
  }

  void write(Module& module) {
    readers_ = {};
    for (const Expr& variable : module.outputs) ++readers_[variable.variable()];
    for (const Line& line : lines_[module.id]) {
      for (const Expr& variable : line.arguments) ++readers_[variable.variable()];
    }
    const std::vector<Line> lines = with_sequentials(std::move(lines_[module.id]));
    for (std::span<const Line> rest = lines; !rest.empty();) {
      const std::size_t count = write_loop(rest, module);
      const Line& line = rest[0];
      rest = rest.subspan(std::max<std::size_t>(count, 1));
      if (count > 0) continue;
      if (line.unit != nullptr) {
        std::ranges::move(line.unit->statements, std::back_inserter(module.body));
        continue;
      }
      const Expr call = Tree::reference(*line.callee).call(line.arguments);
      module.body.push_back(line.results.empty() ? py::evaluate(call) : py::assign(one_or_tuple(line.results), call));
    }
    if (module.parent != nullptr) module.body.push_back(py::give_back(one_or_tuple(module.outputs)));
  }

  Tree* tree_;
  std::unordered_map<const py::Variable*, std::size_t> definitions_;
  std::vector<std::vector<Line>> lines_;                  ///< Of each module.
  std::vector<std::size_t> starts_;                       ///< Each module's first unit.
  std::unordered_map<const py::Variable*, int> readers_;  ///< In the module that is being written.
};

}  // namespace

void write_bodies(Tree& tree) { Writer(tree).run(); }

}  // namespace nnferry::pytorch::modules

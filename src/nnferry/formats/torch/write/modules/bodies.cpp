// Writes each module's `forward`: its own units, and calls of the modules inside it.

#include <algorithm>
#include <set>
#include <span>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using py::Expr;
using py::Exprs;

bool is_same(const Expr& a, const Expr& b) { return a.variable() == b.variable(); }

std::optional<std::size_t> position_in(const Exprs& variables, const Expr& variable) {
  const auto found = std::ranges::find(variables, variable.variable(), &Expr::variable);
  return found == variables.end() ? std::nullopt : std::optional(found - variables.begin());
}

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
        return std::tuple(tree_->facts->cached.contains(each.variable()), !data.contains(each.variable()),
                          !each.variable()->holds_memory);
      });
      if (tree_->is_inferred && (module.type == "Neck" || module.type == "Decoder")) {
        std::ranges::stable_sort(module.inputs, {}, [&](const Expr& each) {
          return data.contains(each.variable()) ? definitions_.at(each.variable()) : SIZE_MAX;
        });
      }
      std::ranges::stable_sort(module.outputs, {}, [&](const Expr& each) {
        return std::pair(tree_->facts->cached.contains(each.variable()), definitions_.at(each.variable()));
      });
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
    const auto is_wide = [&](const Module* item) { return item->inputs.size() == widest.size(); };
    if (widest.size() > kMostArguments || std::ranges::count_if(items, is_wide) < 2) return;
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

  void write(Module& module) {
    readers_ = {};
    for (const Expr& variable : module.outputs) ++readers_[variable.variable()];
    for (const Line& line : lines_[module.id]) {
      for (const Expr& variable : line.arguments) ++readers_[variable.variable()];
    }
    for (const Line& line : with_sequentials(std::move(lines_[module.id]))) {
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

// Takes statements back into the module that they came from, where each of its calls was spelled out alike.

#include <algorithm>
#include <map>
#include <numeric>

#include "nnferry/formats/torch/write/modules/pattern.h"
#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/printer.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

using Kind = py::Statement::Kind;

/// How often statements read and write a variable.
struct Mentions {
  int reads = 0;
  int writes = 0;
};

/// In the order of the first mention.
struct Census {
  py::Exprs variables;
  std::unordered_map<const py::Variable*, Mentions> mentions;

  explicit Census(const py::Block& block) {
    const auto count = [this](const py::Expr& expr, int Mentions::* field) {
      expr.walk([&](const py::Expr& part) {
        if (part.variable() == nullptr) return;
        const auto [entry, is_new] = mentions.try_emplace(part.variable());
        if (is_new) variables.push_back(part);
        ++(entry->second.*field);
      });
    };
    py::walk(block, [&](const py::Statement& statement) {
      count(statement.value, &Mentions::reads);
      count(statement.target, &Mentions::writes);
    });
  }
};

/// Statements in a row that are one call of a module.
struct Call {
  py::Block* block;
  std::size_t first;
  std::size_t last;
  py::Block body;
  py::Exprs inputs;
  py::Exprs outputs;
};

bool leaves_block(const py::Statement& statement) {
  if (statement.kind != Kind::If && statement.kind != Kind::With)
    return statement.kind == Kind::Break || statement.kind == Kind::Return;
  return std::ranges::any_of(statement.body, leaves_block) || std::ranges::any_of(statement.otherwise, leaves_block);
}

class Outliner {
 public:
  Outliner(Tree& tree, Module& caller) : tree_(&tree), caller_(&caller), census_(caller.body) {
    for (const py::Expr& input : caller.inputs) ++census_.mentions[input.variable()].writes;
  }

  void run() {
    find_calls(caller_->body);
    for (auto& [id, calls] : calls_) {
      if (!std::ranges::all_of(calls, [this](Call& call) { return find_interface(call); }) || !are_alike(calls))
        continue;
      Module& callee = tree_->modules[id];
      for (const Call& call : calls) {
        replaced_[&(*call.block)[call.first]] = {
            call.last - call.first, py::assign(one_or_tuple(call.outputs), Tree::reference(callee).call(call.inputs))};
      }
      caller_->calls_again |= calls.size() > 1;
      callee.has_forward = true;
      callee.inputs = std::move(calls[0].inputs);
      callee.outputs = std::move(calls[0].outputs);
      callee.body = std::move(calls[0].body);
    }
    if (!replaced_.empty()) replace(caller_->body);
  }

 private:
  /// The innermost module that can run it. Null if nothing ties it down.
  Module* owner_of(const py::Statement& statement) const {
    const auto scope = statement.origins.empty() ? tree_->scopes.end() : tree_->scopes.find(statement.origins[0].get());
    Module* owner = scope != tree_->scopes.end() ? scope->second : nullptr;
    statement.value.walk([&](const py::Expr& part) {
      if (const Module* member = tree_->referred(part)) owner = common_ancestor(owner, member->parent);
    });
    for (const py::Block* inner : {&statement.body, &statement.otherwise}) {
      for (const py::Statement& each : *inner) owner = common_ancestor(owner, owner_of(each));
    }
    return leaves_block(statement) ? caller_ : owner;
  }

  /// The outermost class on the way from the caller to `owner`, if it still lacks its `forward`.
  Module* callee_for(Module* owner) const {
    Module* callee = nullptr;
    for (; owner != nullptr && owner != caller_; owner = owner->parent) {
      if (owner->member == nullptr && !owner->is_list) callee = owner;
    }
    return owner != nullptr && callee != nullptr && callee->is_attached && callee->body.empty() ? callee : nullptr;
  }

  void find_calls(py::Block& block) {
    std::vector<Module*> owners;
    for (const py::Statement& statement : block) owners.push_back(owner_of(statement));
    for (std::size_t first = 0, last = 0; first < block.size(); first = last) {
      const Module* callee = callee_for(owners[first]);
      last = first + 1;
      if (callee == nullptr) {
        find_calls(block[first].body);
        find_calls(block[first].otherwise);
        continue;
      }
      // Sizes are read once, so only a first call would start with them.
      const py::Variable* target = block[first].target.variable();
      if (block[first].kind == Kind::Assign && target != nullptr && !target->holds_memory) continue;
      for (std::size_t i = last; i < block.size() && (owners[i] == nullptr || callee_for(owners[i]) == callee); ++i) {
        if (owners[i] != nullptr) last = i + 1;
      }
      const std::size_t length = (last - first) / count_calls(block, first, last);
      for (std::size_t start = first; start < last; start += length)
        calls_[callee->id].push_back({&block, start, start + length});
    }
  }

  /// Calls in a row show by how often each of their layers is called.
  [[nodiscard]] std::size_t count_calls(const py::Block& block, std::size_t first, std::size_t last) const {
    std::map<std::size_t, std::size_t> counts;
    for (std::size_t i = first; i < last; ++i) {
      block[i].value.walk([&](const py::Expr& part) {
        const Module* layer = part.kind() == py::Expr::Kind::Call ? tree_->referred(part.children()[0]) : nullptr;
        if (layer != nullptr) ++counts[layer->id];
      });
    }
    std::size_t count = 0;
    for (const auto& [layer, own] : counts) count = std::gcd(count, own);
    return count > 1 && (last - first) % count == 0 ? count : 1;
  }

  /// False if it has no result, or assigns a variable that other statements assign too.
  bool find_interface(Call& call) {
    const auto begin = call.block->begin();
    call.body.assign(begin + static_cast<std::ptrdiff_t>(call.first), begin + static_cast<std::ptrdiff_t>(call.last));
    Census own(call.body);
    for (const py::Expr& variable : own.variables) {
      const Mentions& inside = own.mentions[variable.variable()];
      const Mentions& all = census_.mentions[variable.variable()];
      if (inside.writes == 0) call.inputs.push_back(variable);
      if (inside.writes > 0 && inside.writes != all.writes) return false;
      if (inside.writes > 0 && inside.reads < all.reads) call.outputs.push_back(variable);
    }
    std::ranges::stable_partition(call.inputs, [](const py::Expr& each) { return each.variable()->holds_memory; });
    call.body.push_back(py::give_back(one_or_tuple(call.outputs)));
    return !call.outputs.empty();
  }

  static bool are_alike(std::vector<Call>& calls) {
    const auto text_of = [](Call& call) {
      py::Block init;
      Pattern pattern = match(init, call.inputs, call.body, {});
      for (const Hole& hole : pattern.holes) pattern.text += hole.value.text() + ' ';
      return pattern.text;
    };
    const std::string first = text_of(calls[0]);
    return std::all_of(calls.begin() + 1, calls.end(), [&](Call& call) { return text_of(call) == first; });
  }

  void replace(py::Block& block) {
    py::Block result;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (const auto found = replaced_.find(&block[i]); found != replaced_.end()) {
        result.push_back(found->second.second);
        i += found->second.first - 1;
        continue;
      }
      replace(block[i].body);
      replace(block[i].otherwise);
      result.push_back(std::move(block[i]));
    }
    block = std::move(result);
  }

  Tree* tree_;
  Module* caller_;
  Census census_;
  std::map<std::size_t, std::vector<Call>> calls_;  ///< By the callee's id.
  /// For the first statement of a call: how many there are, and what takes their place.
  std::unordered_map<const py::Statement*, std::pair<std::size_t, py::Statement>> replaced_;
};

}  // namespace

void find_repeated_calls(Tree& tree) {
  std::vector<std::size_t> calls(tree.members.size());
  for (const Unit& unit : tree.units) {
    for (const std::size_t member : unit.members)
      calls[member] += !unit.is_on_host() && tree.members[member].holds_weights() ? 1 : 0;
  }
  std::vector<std::size_t> counts(tree.modules.size());
  for (std::size_t i = 0; i < calls.size(); ++i) {
    for (const Module* module = tree.homes[i]; module != nullptr; module = module->parent)
      counts[module->id] = std::gcd(counts[module->id], calls[i]);
  }
  std::vector<std::vector<std::size_t>> forms(tree.modules.size());
  for (const Unit& unit : tree.units) {
    for (const Module* module = unit.owner; module->parent != nullptr && !unit.is_on_host(); module = module->parent) {
      if (counts[module->id] > 1)
        forms[module->id].push_back(std::hash<std::string>()(py::print(unit.statements.back().value)));
    }
  }
  for (Module& module : tree.modules) {
    if (module.parent == nullptr) continue;
    const std::vector<std::size_t>& own = forms[module.id];
    const std::size_t period = own.size() / std::max<std::size_t>(counts[module.id], 1);
    const bool repeats = period > 0 && own.size() % period == 0 &&
                         std::equal(own.begin() + static_cast<std::ptrdiff_t>(period), own.end(), own.begin());
    module.is_called_again = module.parent->is_called_again || (repeats && !module.is_list);
  }
}

void outline_calls(Tree& tree) {
  // Parents come first, so a body that is made here is looked at in its turn.
  for (Module& module : tree.modules) {
    const auto lacks_forward = [](const Module* child) {
      return child != nullptr && child->member == nullptr && child->body.empty();
    };
    if (!module.body.empty() &&
        (std::ranges::any_of(module.children, lacks_forward) || std::ranges::any_of(module.items, lacks_forward)))
      Outliner(tree, module).run();
  }
}

}  // namespace nnferry::pytorch::modules

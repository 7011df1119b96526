// Gives variables their names, by when they are alive.

#include <algorithm>
#include <set>
#include <unordered_map>
#include <utility>

#include "nnferry/formats/torch/write/python/rewrite.h"
#include "nnferry/formats/torch/write/python/tidy.h"

namespace nnferry::py {
namespace {

using Kind = Statement::Kind;

/// A dead value may stay for so many statements if its name is then taken, and for so many if the block then ends.
constexpr std::size_t kGrace = 2;
constexpr std::size_t kLastStatements = 4;
/// So many dead values are deleted in any case.
constexpr std::size_t kMostStale = 8;

bool needs_room(const Statement& statement) {
  bool found = !statement.body.empty() || !statement.otherwise.empty();
  statement.value.walk([&](const Expr& part) {
    const bool is_call = part.kind() == Expr::Kind::Call;
    found = found || (is_call && member_name(part.children()[0])) ||
            (part.kind() == Expr::Kind::Binary && part.text() == "@");
  });
  return found;
}

bool binds(const Statement& statement, const std::string& identifier) {
  bool found = false;
  statement.target.walk(
      [&](const Expr& part) { found = found || (part.variable() != nullptr && part.text() == identifier); });
  return found;
}

class Namer {
 public:
  explicit Namer(Names& names) : names_(&names) {}

  void run(Block& body, const Exprs& parameters) {
    for (const Expr& parameter : parameters) lives_[parameter.variable()];
    variables_ = parameters;
    find_lifetimes(body);
    for (const Expr& variable : variables_) dying_[lives_[variable.variable()].last].push_back(variable);
    Slots none;
    for (const Expr& parameter : parameters) take_name(*parameter.variable(), none);
    assign_names(body);
  }

 private:
  struct Life {
    std::size_t start = 0;
    const Statement* last = nullptr;
    std::size_t slot = 0;
  };

  /// The names that variables with one hint share.
  struct Family {
    std::vector<std::string> names;
    std::set<std::size_t> free;
  };

  /// By hint.
  using Slots = std::unordered_map<std::string, std::set<std::size_t>>;

  struct Open {
    const Statement* statement;
    std::size_t start;
  };

  void find_lifetimes(const Block& block) {
    for (const Statement& statement : block) {
      open_.push_back({&statement, ++clock_});
      const auto mention = [&](const Expr& part) {
        if (part.variable() == nullptr || !part.variable()->name.empty()) return;
        const auto [entry, is_new] = lives_.try_emplace(part.variable(), Life{clock_});
        if (is_new) variables_.push_back(part);
        // A variable from outside a loop or a branch lives until that ends.
        const auto outermost = std::ranges::upper_bound(open_, entry->second.start, {}, &Open::start);
        entry->second.last = outermost == open_.end() ? &statement : outermost->statement;
      };
      statement.target.walk(mention);
      statement.value.walk(mention);
      find_lifetimes(statement.body);
      find_lifetimes(statement.otherwise);
      open_.pop_back();
    }
  }

  std::string new_name(const std::string& hint) {
    for (const char* letter : {"x", "y", "z"}) {
      if (hint.empty() && !names_->is_taken(letter)) return names_->fresh(letter, letter);
    }
    return names_->fresh(hint, "value");
  }

  void take_name(Variable& variable, Slots& just_freed) {
    Family& family = families_[variable.hint];
    std::size_t slot = family.names.size();
    if (std::set<std::size_t>& own = just_freed[variable.hint]; !own.empty()) slot = own.extract(own.begin()).value();
    if (slot == family.names.size() && !family.free.empty()) slot = *family.free.begin();
    if (slot == family.names.size()) family.names.push_back(new_name(variable.hint));
    family.free.erase(slot);
    lives_[&variable].slot = slot;
    variable.name = family.names[slot];
  }

  void release(const Exprs& variables) {
    for (const Expr& each : variables) families_[each.variable()->hint].free.insert(lives_[each.variable()].slot);
  }

  const Exprs& dying_at(const Statement& statement) const {
    static const Exprs kNone;
    const auto found = dying_.find(&statement);
    return found == dying_.end() ? kNone : found->second;
  }

  void assign_names(Block& block) {
    for (Statement& statement : block) {
      Exprs before;
      Exprs after;
      for (const Expr& each : dying_at(statement)) {
        (statement.kind == Kind::Assign && !each.text().empty() ? before : after).push_back(each);
      }
      release(before);
      Slots just_freed;
      for (const Expr& each : before) just_freed[each.variable()->hint].insert(lives_[each.variable()].slot);
      statement.target.walk([&](const Expr& part) {
        if (part.variable() != nullptr && part.text().empty()) take_name(*part.variable(), just_freed);
      });
      assign_names(statement.body);
      assign_names(statement.otherwise);
      release(after);
    }
    add_deletions(block);
  }

  /// Dead values are deleted before the next layer runs, or the next branch or loop, unless their names are soon taken.
  void add_deletions(Block& block) const {
    Block result;
    result.reserve(block.size());
    Exprs stale;
    for (std::size_t i = 0; i < block.size(); ++i) {
      if (!stale.empty() && (needs_room(block[i]) || stale.size() >= kMostStale)) {
        const auto soon = block.begin() + static_cast<std::ptrdiff_t>(i);
        std::erase_if(stale, [&](const Expr& each) {
          return i + kLastStatements > block.size() ||
                 std::any_of(soon, soon + kGrace, [&](const Statement& next) { return binds(next, each.text()); });
        });
        if (!stale.empty()) result.push_back({Kind::Delete, {}, tuple(std::exchange(stale, {}))});
      }
      const Statement& statement = block[i];
      for (const Expr& each : dying_at(statement)) {
        // The caller keeps an argument alive in any case.
        if (each.variable()->holds_memory && lives_.at(each.variable()).start > 0) stale.push_back(each);
      }
      std::erase_if(stale, [&](const Expr& each) { return binds(statement, each.text()); });
      const bool does_nothing = statement.kind == Kind::Assign && statement.value.variable() != nullptr &&
                                statement.target.variable() != nullptr &&
                                statement.target.text() == statement.value.text();
      if (!does_nothing) result.push_back(std::move(block[i]));
    }
    block = std::move(result);
  }

  Names* names_;
  std::size_t clock_ = 0;
  std::vector<Open> open_;
  Exprs variables_;
  std::unordered_map<const Variable*, Life> lives_;
  std::unordered_map<const Statement*, Exprs> dying_;
  std::unordered_map<std::string, Family> families_;
};

}  // namespace

void name_variables(Block& body, Names& names, const Exprs& parameters) { Namer(names).run(body, parameters); }

}  // namespace nnferry::py

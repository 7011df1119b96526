// Finds blocks that repeat, by their structure alone. Whatever it takes for a block, the result computes the same.

#include <algorithm>
#include <tuple>
#include <utility>

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/python/rewrite.h"

namespace nnferry::pytorch::modules {
namespace {

constexpr std::size_t kLongestBlock = 1024;
constexpr std::size_t kLongestResidual = 64;
constexpr std::size_t kShortestRun = 12;  ///< Fewer statements read better as they are.
constexpr int kPeriodsTried = 12;

std::uint64_t mix(std::uint64_t hash, std::uint64_t value) {
  hash = (hash ^ value) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29);
}

std::uint64_t mix(std::uint64_t hash, std::string_view text) {
  for (const char c : text) hash = mix(hash, static_cast<unsigned char>(c));
  return hash;
}

struct Range {
  std::size_t begin;
  std::size_t end;
};

class Repeats {
 public:
  explicit Repeats(Tree& tree) : tree_(&tree), data_(tree.data_variables()), users_(tree.members.size()) {}

  void run() {
    read_steps();
    find_lives();
    for (const auto& [run, period] : find_runs()) take_run(run, period);
    take_residual_blocks();
    make_modules();
  }

 private:
  /// A unit that computes with tensors.
  struct Step {
    std::size_t unit;
    std::uint64_t token;  ///< Equal for steps that differ only in numbers and operands.
    bool is_free;         ///< No name says where it belongs.
    std::size_t members;  ///< Up to and including it.
    std::size_t last_reader = 0;
    std::size_t first_source = SIZE_MAX;  ///< The earliest step whose data it reads.
    int live = 0;                         ///< How many results of earlier steps it and later ones need.
    bool is_taken = false;
  };

  [[nodiscard]] std::uint64_t token_of(const Unit& unit) const {
    std::uint64_t hash = unit.owner->id;
    py::walk(unit.statements, [&](const py::Statement& statement) {
      statement.value.walk([&](const py::Expr& part) {
        if (const std::optional<std::size_t> member = tree_->member_at(part)) {
          hash = mix(hash, py::callee_name(tree_->members[*member].value));
        } else if (part.kind() != py::Expr::Kind::Literal && part.variable() == nullptr) {
          hash = mix(mix(hash, part.children().size()), part.text());
        }
      });
    });
    return hash;
  }

  /// The units that make a mask or positions for many others. They often stand in the first block, but are no part of
  /// it.
  [[nodiscard]] std::vector<bool> find_shared() const {
    constexpr int kMany = 3;
    const std::vector<Unit>& units = tree_->units;
    std::vector<bool> is_shared(units.size());
    std::unordered_map<const py::Variable*, int> readers;
    for (std::size_t i = units.size(); i-- > 0;) {
      if (units[i].is_on_host()) continue;
      is_shared[i] = std::ranges::any_of(units[i].writes, [&](const py::Expr& variable) {
        return !data_.contains(variable.variable()) && readers[variable.variable()] >= kMany;
      });
      for (const py::Expr& variable : units[i].reads) {
        if (!data_.contains(variable.variable())) readers[variable.variable()] += is_shared[i] ? kMany : 1;
      }
    }
    return is_shared;
  }

  void read_steps() {
    const std::vector<Unit>& units = tree_->units;
    for (const Unit& unit : units) {
      for (const std::size_t member : unit.members) users_[member] += unit.is_on_host() ? 0 : 1;
    }
    const auto is_tied_down = [this](std::size_t member) {
      return tree_->homes[member] != nullptr ||
             (users_[member] > 1 && tree_->members[member].kind == Member::Kind::Layer);
    };
    const std::vector<bool> is_shared = find_shared();
    std::size_t members = 0;
    for (std::size_t i = 0; i + 1 < units.size(); ++i) {
      if (units[i].is_on_host() || is_shared[i]) continue;
      const bool is_free = std::ranges::none_of(units[i].members, is_tied_down) && units[i].owner->depth < kDeepest;
      members += std::ranges::count_if(units[i].members, [this](std::size_t member) { return users_[member] == 1; });
      steps_.push_back({i, is_free ? token_of(units[i]) : mix(~std::uint64_t{0}, i), is_free, members});
    }
  }

  void find_lives() {
    std::unordered_map<const py::Variable*, std::size_t> sources;
    const auto read = [&](const Unit& unit, std::size_t reader) {
      for (const py::Expr& variable : unit.reads) {
        const auto source = sources.find(variable.variable());
        if (source == sources.end()) continue;
        steps_[source->second].last_reader = reader;
        if (reader < steps_.size()) steps_[reader].first_source = std::min(steps_[reader].first_source, source->second);
      }
    };
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const Unit& unit = tree_->units[steps_[i].unit];
      read(unit, i);
      for (const py::Expr& variable : unit.writes) {
        if (data_.contains(variable.variable())) sources[variable.variable()] = i;
      }
    }
    read(tree_->units.back(), steps_.size());
    std::vector<int> ends(steps_.size() + 1);
    int live = 0;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      steps_[i].live = std::max(live, 1);
      live += (steps_[i].last_reader > i ? 1 : 0) - ends[i];
      if (steps_[i].last_reader > i) ++ends[steps_[i].last_reader];
    }
  }

  [[nodiscard]] std::size_t members_in(Range range) const {
    return steps_[range.end - 1].members - (range.begin == 0 ? 0 : steps_[range.begin - 1].members);
  }

  /// Stretches that are the same after a shift by a period, longest first.
  [[nodiscard]] std::vector<std::pair<Range, std::size_t>> find_runs() const {
    const std::size_t count = steps_.size();
    std::vector<std::size_t> next(count, count);
    std::unordered_map<std::uint64_t, std::size_t> latest;
    for (std::size_t i = 0; i < count; ++i) {
      const auto [entry, is_new] = latest.try_emplace(steps_[i].token, i);
      if (!is_new) next[std::exchange(entry->second, i)] = i;
    }
    std::vector<std::pair<Range, std::size_t>> runs;
    std::vector<std::size_t> compared(kLongestBlock + 1);  // For each period, up to where.
    for (std::size_t i = 0; i < count; ++i) {
      std::size_t twin = next[i];
      for (int tries = 0; tries < kPeriodsTried && twin < count && twin - i <= kLongestBlock; ++tries) {
        const std::size_t period = twin - i;
        twin = next[twin];
        if (compared[period] > i) continue;
        Range run{i, i};
        while (run.begin > 0 && steps_[run.begin - 1].token == steps_[run.begin - 1 + period].token) --run.begin;
        while (run.end + period < count && steps_[run.end].token == steps_[run.end + period].token) ++run.end;
        compared[period] = run.end;
        run.end += period;
        if (run.end - run.begin >= std::max(2 * period, kShortestRun)) runs.emplace_back(run, period);
      }
    }
    std::ranges::sort(runs, {}, [](const auto& each) {
      return std::tuple(SIZE_MAX - (each.first.end - each.first.begin), each.second, each.first.begin);
    });
    return runs;
  }

  /// A block starts where the fewest values cross, and if it can, with a layer.
  void take_run(Range run, std::size_t period) {
    while (run.begin < run.end && steps_[run.begin].is_taken) ++run.begin;
    const auto first = steps_.begin() + static_cast<std::ptrdiff_t>(run.begin);
    const auto taken = std::find_if(first, first + static_cast<std::ptrdiff_t>(run.end - run.begin),
                                    [](const Step& step) { return step.is_taken; });
    run.end = static_cast<std::size_t>(taken - steps_.begin());
    if (run.end - run.begin < std::max(2 * period, kShortestRun) || period < 2) return;
    if (members_in({run.begin, run.begin + period}) == 0) return;
    const auto cost = [&](std::size_t start) {
      return std::tuple(steps_[start + period].live, members_in({start, start + 1}) == 0,
                        SIZE_MAX - ((run.end - start) / period), is_normalization(start));
    };
    std::size_t best = run.begin;
    for (std::size_t start = run.begin; start < run.begin + period && start + period < run.end; ++start) {
      if (cost(start) < cost(best)) best = start;
    }
    const std::size_t count = (run.end - best) / period;
    if (count < 2 || !feeds({best, best + period}, best + (2 * period))) return;
    for (std::size_t i = 0; i < count; ++i) take({best + (i * period), best + ((i + 1) * period)});
  }

  /// Whether the steps after the block, up to `end`, go on from its results.
  [[nodiscard]] bool feeds(Range block, std::size_t end) const {
    for (std::size_t i = block.end; i < end; ++i) {
      if (steps_[i].first_source >= block.begin && steps_[i].first_source < block.end) return true;
    }
    return false;
  }

  [[nodiscard]] bool is_normalization(std::size_t step) const {
    return std::ranges::any_of(tree_->units[steps_[step].unit].members, [this](std::size_t member) {
      return py::callee_name(tree_->members[member].value).find("Norm") != std::string_view::npos;
    });
  }

  /// The steps from `begin` that take only the result before them and give only one, if that is read at their end.
  [[nodiscard]] std::optional<Range> residual_block(std::size_t begin) const {
    const Module* owner = tree_->units[steps_[begin].unit].owner;
    const auto is_open = [&](std::size_t i) {
      return i < steps_.size() && steps_[i].is_free && !steps_[i].is_taken && steps_[i].first_source >= begin - 1 &&
             tree_->units[steps_[i].unit].owner == owner;
    };
    std::size_t last = steps_[begin - 1].last_reader;
    if (last <= begin) return std::nullopt;
    for (std::size_t i = begin; i <= last; ++i) {
      if (last - begin > kLongestResidual || !is_open(i)) return std::nullopt;
      if (i < last) last = std::max(last, steps_[i].last_reader);
    }
    // An activation after the sum.
    if (is_open(last + 1) && steps_[last].last_reader == last + 1 && members_in({last + 1, last + 2}) == 0) ++last;
    return members_in({begin, last + 1}) >= 2 ? std::optional(Range{begin, last + 1}) : std::nullopt;
  }

  [[nodiscard]] std::uint64_t signature(Range range) const {
    std::uint64_t hash = 0;
    for (std::size_t i = range.begin; i < range.end; ++i) hash = mix(hash, steps_[i].token);
    return hash;
  }

  /// Blocks that recur, but not side by side, such as the first of each of a ResNet's stages.
  void take_residual_blocks() {
    std::unordered_map<std::uint64_t, int> counts;
    for (const Range& block : blocks_) ++counts[signature(block)];
    std::vector<Range> found;
    for (std::size_t begin = 1; begin < steps_.size(); ++begin) {
      const std::optional<Range> block = residual_block(begin);
      if (!block) continue;
      ++counts[signature(found.emplace_back(*block))];
      begin = block->end - 1;
    }
    for (const Range& block : found) {
      if (counts[signature(block)] * (block.end - block.begin) >= std::max(kShortestRun, block.end - block.begin + 1))
        take(block);
    }
  }

  void take(Range block) {
    for (std::size_t i = block.begin; i < block.end; ++i) steps_[i].is_taken = true;
    blocks_.push_back(block);
  }

  /// Blocks that follow each other share a list.
  void make_modules() {
    std::ranges::sort(blocks_, {}, &Range::begin);
    std::vector<Module*> owners;
    for (const Range& block : blocks_) owners.push_back(tree_->units[steps_[block.begin].unit].owner);
    const auto follows = [&](std::size_t i) {
      return i > 0 && i < blocks_.size() && blocks_[i - 1].end == blocks_[i].begin && owners[i - 1] == owners[i];
    };
    Module* list = nullptr;
    std::size_t index = 0;
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      if (!follows(i)) {
        list = follows(i + 1) ? &tree_->add_module(*owners[i], "blocks") : nullptr;
        index = 0;
      }
      Module& block = tree_->add_module(list != nullptr ? *list : *owners[i], "block");
      block.type = "Block";
      block.is_invented = true;
      if (list != nullptr) {
        list->is_list = list->is_invented = true;
        block.index = index++;
      }
      const std::size_t first = steps_[blocks_[i].begin].unit;
      for (std::size_t unit = first; unit <= steps_[blocks_[i].end - 1].unit; ++unit) tree_->units[unit].owner = &block;
    }
  }

  Tree* tree_;
  std::unordered_set<const py::Variable*> data_;
  std::vector<std::size_t> users_;  ///< Of each member.
  std::vector<Step> steps_;
  std::vector<Range> blocks_;
};

}  // namespace

void find_repeats(Tree& tree) {
  if (tree.members.size() > 1) Repeats(tree).run();
}

}  // namespace nnferry::pytorch::modules

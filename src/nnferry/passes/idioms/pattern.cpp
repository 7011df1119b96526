#include "nnferry/passes/idioms/pattern.h"

#include <algorithm>
#include <cmath>
#include <span>

namespace nnferry::idioms {

/// Adds to a match, and takes that back when it goes out of scope.
class Trail {
 public:
  explicit Trail(Match& match)
      : match_(&match),
        values_(match.values_.size()),
        nodes_(match.nodes_.size()),
        rank_(match.highest_constant_rank_) {}
  Trail(const Trail&) = delete;
  Trail& operator=(const Trail&) = delete;
  ~Trail() {
    match_->values_.resize(values_);
    match_->nodes_.resize(nodes_);
    match_->highest_constant_rank_ = rank_;
  }

  /// False if the name stands for another value.
  bool bind(std::string_view name, Value* value) {
    if (const Value* known = (*match_)[name]) return known == value;
    match_->values_.emplace_back(name, value);
    return true;
  }
  void enter(const Node& node, bool is_shared = false) { match_->nodes_.push_back({&node, is_shared}); }
  void use_constant(const Value& value) {
    match_->highest_constant_rank_ = std::max(match_->highest_constant_rank_, value.constant->rank());
  }

 private:
  Match* match_;
  std::size_t values_;
  std::size_t nodes_;
  std::int64_t rank_;
};

namespace {

using Rest = Pattern::Rest;

bool match_all(std::span<const Pattern> patterns, std::span<Value* const> values, Match& match, const Rest& rest) {
  if (patterns.empty()) return rest();
  return patterns[0].match(values[0], match,
                           [&] { return match_all(patterns.subspan(1), values.subspan(1), match, rest); });
}

/// The node that makes the value as its first output, if it is in the graph of the match.
const Node* maker(const Value& value, const Match& match) {
  const Node* node = value.producer();
  return node != nullptr && node->output() == &value && &node->graph() == &match.root().graph() ? node : nullptr;
}

Pattern node_pattern(std::string_view name, std::vector<Pattern> inputs, bool is_shared) {
  return {{name}, [name, inputs = std::move(inputs), is_shared](Value* value, Match& match, const Rest& rest) {
            const Node* node = maker(*value, match);
            if (!is(node, name) || node->inputs().size() < inputs.size()) return false;
            const bool commutes = inputs.size() == 2 && is_any(node, {"Add", "Mul", "Max", "Min", "And", "Or"});
            if (commutes && node->inputs().size() != 2) return false;
            Trail trail(match);
            trail.enter(*node, is_shared);
            if (match_all(inputs, node->inputs(), match, rest)) return true;
            return commutes && match_all(inputs, Values{node->input(1), node->input(0)}, match, rest);
          }};
}

/// A product, taken apart as far as its parts have no other users.
struct Factors {
  double coefficient = 1;
  Values values;

  void collect(Value* value, const Match& match, Trail& trail, int depth = 0) {
    constexpr int kDeepest = 4;
    const Node* node = depth <= kDeepest && (depth == 0 || value->uses().size() == 1) ? maker(*value, match) : nullptr;
    const std::optional<double> second = node != nullptr ? constant_number(node->input(1)) : std::nullopt;
    if (const std::optional<double> number = constant_number(value)) {
      coefficient *= *number;
      trail.use_constant(*value);
    } else if (is(node, "Mul")) {
      trail.enter(*node);
      for (Value* input : node->inputs()) collect(input, match, trail, depth + 1);
    } else if (second && is(node, "Div")) {
      trail.enter(*node);
      trail.use_constant(*node->input(1));
      coefficient /= *second;
      collect(node->input(0), match, trail, depth + 1);
    } else if (is(node, "Pow") && (second == 2 || second == 3)) {
      trail.enter(*node);
      trail.use_constant(*node->input(1));
      values.insert(values.end(), second == 2 ? 2 : 3, node->input(0));
    } else {
      values.push_back(value);
    }
  }
};

}  // namespace

Value* Match::operator[](std::string_view name) const {
  const auto found = std::ranges::find(values_, name, [](const auto& entry) { return entry.first; });
  return found == values_.end() ? nullptr : found->second;
}

double Match::number(std::string_view name) const { return constant_number((*this)[name]).value_or(NAN); }

std::vector<const Node*> Match::all(std::string_view op) const {
  std::vector<const Node*> found;
  for (const Entry& entry : nodes_) {
    if (is(entry.node, op)) found.push_back(entry.node);
  }
  return found;
}

bool Match::keeps_rank_of(std::string_view name) const {
  return highest_constant_rank_ <= (*this)[name]->type.rank().value_or(0);
}

bool Match::is_sealed() const {
  const auto is_inside = [this](const Use& use) { return std::ranges::count(nodes_, use.node, &Entry::node) > 0; };
  const auto stays_inside = [&](const Value* value) {
    return value == nullptr || value == result() || std::ranges::all_of(value->uses(), is_inside);
  };
  return std::ranges::all_of(nodes_, [&](const Entry& entry) {
    return entry.is_shared || std::ranges::all_of(entry.node->outputs(), stays_inside);
  });
}

Pattern::Pattern(const char* name)
    : matcher_([name](Value* value, Match& match, const Rest& rest) {
        Trail trail(match);
        return trail.bind(name, value) && rest();
      }) {}

Pattern::Pattern(double number)
    : matcher_([number](Value* value, Match& match, const Rest& rest) {
        const std::optional<double> found = constant_number(value);
        if (!found || !is_close(*found, number, value->type.dtype)) return false;
        Trail trail(match);
        trail.use_constant(*value);
        return rest();
      }) {}

Pattern Pattern::as(const char* name) const {
  return {roots_, [name, inner = *this](Value* value, Match& match, const Rest& rest) {
            Trail trail(match);
            return trail.bind(name, value) && inner.match(value, match, rest);
          }};
}

bool Pattern::match(Value* value, Match& match, const Rest& rest) const {
  return value != nullptr && matcher_(value, match, rest);
}

Pattern op(std::string_view name, Patterns inputs) { return node_pattern(name, inputs, false); }
Pattern shared(std::string_view name, Patterns inputs) { return node_pattern(name, inputs, true); }

Pattern either(Patterns alternatives) {
  Pattern::Ops roots;
  for (const Pattern& each : alternatives) {
    for (const std::string_view root : each.roots()) {
      if (std::ranges::count(roots, root) == 0) roots.push_back(root);
    }
  }
  return {roots, [all = std::vector(alternatives)](Value* value, Match& match, const Rest& rest) {
            return std::ranges::any_of(all, [&](const Pattern& each) { return each.match(value, match, rest); });
          }};
}

Pattern scalar(const char* name) {
  return {{}, [name](Value* value, Match& match, const Rest& rest) {
            if (!constant_number(value)) return false;
            Trail trail(match);
            trail.use_constant(*value);
            return trail.bind(name, value) && rest();
          }};
}

Pattern product(double coefficient, Patterns factors) {
  return {{"Mul", "Div"}, [coefficient, all = std::vector(factors)](Value* value, Match& match, const Rest& rest) {
            Trail trail(match);
            Factors found;
            found.collect(value, match, trail);
            if (found.values.size() != all.size() || !is_close(found.coefficient, coefficient, value->type.dtype))
              return false;
            // Orders by position, not by address, so that every run takes the same one.
            Ints order = iota(std::ssize(all));
            do {
              Values ordered;
              for (const std::int64_t index : order) ordered.push_back(found.values[index]);
              if (match_all(all, ordered, match, rest)) return true;
            } while (std::ranges::next_permutation(order).found);
            return false;
          }};
}

bool is_close(double a, double b, DType dtype) {
  if (a == b) return true;
  double share = 0;
  if (dtype == DType::Float64) share = 1e-14;
  if (dtype == DType::Float32) share = 1e-6;
  if (dtype == DType::Float16) share = 5e-4;
  if (dtype == DType::BFloat16) share = 4e-3;
  return std::isfinite(b) && std::abs(a - b) <= share * std::abs(b);
}

}  // namespace nnferry::idioms

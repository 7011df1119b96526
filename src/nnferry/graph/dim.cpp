#include "nnferry/graph/dim.h"

#include <algorithm>
#include <atomic>
#include <iterator>
#include <limits>
#include <utility>

namespace nnferry {
namespace {

constexpr std::size_t kMostTerms = 16;
constexpr std::size_t kMostFactors = 8;

}  // namespace

struct Dim::Symbol {
  std::uint64_t id;
  bool is_size;
  std::shared_ptr<const std::string> name;

  bool operator==(const Symbol& other) const { return id == other.id; }
  std::strong_ordering operator<=>(const Symbol& other) const { return id <=> other.id; }
};

struct Dim::Term {
  std::vector<Symbol> factors;  ///< Sorted.
  std::int64_t coefficient;

  bool operator==(const Term&) const = default;
};

Dim Dim::symbol(std::string name, bool is_size) {
  // Only the order of the numbers shows in results, so conversions on other threads do not disturb it.
  static std::atomic<std::uint64_t> next_id;
  const Symbol made{next_id++, is_size, name.empty() ? nullptr : std::make_shared<const std::string>(std::move(name))};
  Dim dim;
  dim.terms_ = std::make_shared<const Terms>(1, Term{{made}, 1});
  return dim;
}

Dim Dim::size(std::string name) { return symbol(std::move(name), true); }
Dim Dim::integer() { return symbol({}, false); }

Dim::Terms Dim::terms() const {
  Terms all = terms_ ? *terms_ : Terms{};
  if (constant_ != 0) all.push_back({{}, constant_});
  return all;
}

std::optional<Dim> Dim::sum_of(Terms terms) {
  std::ranges::sort(terms, {}, &Term::factors);
  Dim dim;
  Terms merged;
  for (Term& term : terms) {
    if (term.factors.size() > kMostFactors) return std::nullopt;
    std::int64_t* total = &dim.constant_;
    if (!term.factors.empty()) {
      if (merged.empty() || merged.back().factors != term.factors) merged.push_back({std::move(term.factors), 0});
      total = &merged.back().coefficient;
    }
    if (__builtin_add_overflow(*total, term.coefficient, total)) return std::nullopt;
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.size() > kMostTerms) return std::nullopt;
  if (!merged.empty()) dim.terms_ = std::make_shared<const Terms>(std::move(merged));
  return dim;
}

std::optional<std::int64_t> Dim::value() const { return terms_ ? std::nullopt : std::optional(constant_); }

std::string Dim::name() const {
  if (!terms_ || terms_->size() != 1 || constant_ != 0) return {};
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 && term.factors[0].name ? *term.factors[0].name : "";
}

bool Dim::at_least(std::int64_t bound) const {
  const auto never_negative = [](const Term& term) {
    return term.coefficient > 0 && std::ranges::all_of(term.factors, &Symbol::is_size);
  };
  return constant_ >= bound && (!terms_ || std::ranges::all_of(*terms_, never_negative));
}

std::optional<Dim> Dim::divided_by(const Dim& divisor) const {
  const Terms by = divisor.terms();
  if (by.empty()) return std::nullopt;
  if (*this == divisor) return Dim(1);
  // Divides the terms that the divisor's longest term goes into, then checks that this explains the rest.
  const Term& lead = *std::ranges::max_element(by, {}, [](const Term& term) { return term.factors.size(); });
  Terms quotient;
  for (const Term& term : terms()) {
    if (term.coefficient == std::numeric_limits<std::int64_t>::min()) return std::nullopt;
    if (term.coefficient % lead.coefficient != 0 || !std::ranges::includes(term.factors, lead.factors)) continue;
    Term& part = quotient.emplace_back(Term{{}, term.coefficient / lead.coefficient});
    std::ranges::set_difference(term.factors, lead.factors, std::back_inserter(part.factors));
  }
  std::optional<Dim> result = sum_of(std::move(quotient));
  return result && *result * divisor == *this ? result : std::nullopt;
}

std::vector<Dim> Dim::zero_causes() const {
  if (at_least(1)) return {};
  if (!terms_ || terms_->size() != 1 || constant_ != 0) return {*this};
  std::vector<Dim> causes;
  for (const Symbol& factor : terms_->front().factors)
    causes.emplace_back().terms_ = std::make_shared<const Terms>(1, Term{{factor}, 1});
  return causes;
}

std::string Dim::print(bool by_identity) const {
  if (!terms_) return std::to_string(constant_);
  std::string text;
  for (const Term& term : terms()) {
    if (!text.empty() && term.coefficient > 0) text += '+';
    bool started = term.coefficient != 1 || term.factors.empty();
    if (started) text += std::to_string(term.coefficient);
    for (const Symbol& factor : term.factors) {
      if (std::exchange(started, true)) text += '*';
      if (by_identity) {
        text += '#' + std::to_string(factor.id);
      } else {
        text += factor.name ? *factor.name : "?";
      }
    }
  }
  return text;
}

std::string Dim::to_string() const { return print(false); }
std::string Dim::key() const { return print(true); }

Dim operator+(const Dim& a, const Dim& b) {
  if (!a.terms_ || !b.terms_) {
    Dim sum = a.terms_ ? a : b;
    return __builtin_add_overflow(a.constant_, b.constant_, &sum.constant_) ? Dim::integer() : sum;
  }
  Dim::Terms terms = a.terms();
  std::ranges::move(b.terms(), std::back_inserter(terms));
  std::optional<Dim> sum = Dim::sum_of(std::move(terms));
  return sum ? *std::move(sum) : Dim::symbol({}, a.at_least(0) && b.at_least(0));
}

Dim operator-(const Dim& a, const Dim& b) { return a + (b * -1); }

Dim operator*(const Dim& a, const Dim& b) {
  if (a == 1) return b;
  if (b == 1) return a;
  const auto opaque = [&] { return Dim::symbol({}, a.at_least(0) && b.at_least(0)); };
  if (!a.terms_ && !b.terms_) {
    Dim result;
    return __builtin_mul_overflow(a.constant_, b.constant_, &result.constant_) ? opaque() : result;
  }
  const Dim::Terms right_terms = b.terms();
  Dim::Terms terms;
  for (const Dim::Term& left : a.terms()) {
    for (const Dim::Term& right : right_terms) {
      Dim::Term& term = terms.emplace_back();
      std::ranges::merge(left.factors, right.factors, std::back_inserter(term.factors));
      if (__builtin_mul_overflow(left.coefficient, right.coefficient, &term.coefficient)) return opaque();
    }
  }
  std::optional<Dim> result = Dim::sum_of(std::move(terms));
  return result ? *std::move(result) : opaque();
}

bool operator==(const Dim& a, const Dim& b) {
  return a.constant_ == b.constant_ && (a.terms_ == b.terms_ || (a.terms_ && b.terms_ && *a.terms_ == *b.terms_));
}

Dim product(const Shape& dims) {
  Dim result = 1;
  for (const Dim& dim : dims) result = result * dim;
  return result;
}

std::optional<std::vector<std::int64_t>> static_values(const Shape& dims) {
  std::vector<std::int64_t> values;
  values.reserve(dims.size());
  for (const Dim& dim : dims) {
    const std::optional<std::int64_t> value = dim.value();
    if (!value) return std::nullopt;
    values.push_back(*value);
  }
  return values;
}

}  // namespace nnferry

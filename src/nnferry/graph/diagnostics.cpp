#include "nnferry/graph/diagnostics.h"

#include <map>
#include <tuple>
#include <utility>

namespace nnferry {

void Diagnostics::report(const Node& node, std::string reason, std::string advice) {
  if (reported_.insert(node.origin.get()).second)
    reports_.push_back({node.origin, std::move(reason), std::move(advice)});
}

void Diagnostics::truncate(std::size_t count) {
  for (; reports_.size() > count; reports_.pop_back()) reported_.erase(reports_.back().origin.get());
}

std::vector<Problem> Diagnostics::problems() const {
  constexpr std::size_t kNamedNodes = 2;
  std::vector<Problem> problems;
  std::map<std::tuple<std::string, int, std::string>, std::size_t> positions;
  for (const auto& [origin, reason, advice] : reports_) {
    const auto [position, is_new] = positions.try_emplace({origin->op, origin->version, reason}, problems.size());
    if (is_new) problems.push_back({origin->op, origin->version, reason, advice, 0, {}});
    Problem& problem = problems[position->second];
    if (problem.count++ < kNamedNodes) problem.nodes.push_back(origin->label());
  }
  return problems;
}

}  // namespace nnferry

#include "nnferry/graph/error.h"

#include <fmt/format.h>

#include <algorithm>

namespace nnferry {

Refusal::Refusal(std::string_view headline, std::vector<Problem> problems)
    : Error(fmt::format("{}: {} problem{}\n{}", headline, problems.size(), problems.size() == 1 ? "" : "s",
                        describe(problems))),
      problems_(std::move(problems)) {}

std::string describe(const std::vector<Problem>& problems) {
  const auto label = [](const Problem& problem) {
    // Paddle's and MXNet's operators have no versions.
    return problem.version == 0 ? printable(problem.op) : fmt::format("{}-{}", printable(problem.op), problem.version);
  };
  std::size_t width = 0;
  for (const Problem& problem : problems) width = std::max(width, label(problem).size());

  std::vector<std::string> lines;
  std::vector<std::string> advice;
  for (const Problem& problem : problems) {
    std::string names = fmt::format("{}", fmt::join(problem.nodes, ", "));
    if (problem.count > problem.nodes.size()) names += ", ...";
    lines.push_back(fmt::format("  {:{}}  {} node{}  {}: {}", label(problem), width, problem.count,
                                problem.count == 1 ? " " : "s", printable(names), printable(problem.reason)));
    std::string line = printable(problem.advice);
    if (!line.empty() && std::ranges::find(advice, line) == advice.end()) advice.push_back(std::move(line));
  }
  lines.insert(lines.end(), advice.begin(), advice.end());
  return fmt::format("{}", fmt::join(lines, "\n"));
}

std::string printable(std::string_view text) {
  const std::string escaped = fmt::format("{:?}", text);
  std::string result;
  for (std::size_t i = 1; i + 1 < escaped.size(); ++i) {
    // Nothing here is quoted, so quotes and backslashes stand for themselves.
    if (escaped[i] == '\\' && (escaped[i + 1] == '"' || escaped[i + 1] == '\\')) ++i;
    result += escaped[i];
  }
  return result;
}

}  // namespace nnferry

#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace nnferry {

/// Bad input, or output that cannot be written. The message names the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(fmt::format(format, std::forward<Args>(args)...));
}

/// One reason why nodes of one operator cannot be converted.
struct Problem {
  std::string op;  ///< `Resize`, or `domain::Name` outside the default domain.
  int version = 0;
  std::string reason;
  std::string advice;
  std::size_t count = 0;           ///< How many nodes have this problem.
  std::vector<std::string> nodes;  ///< The names of the first few.
};

/// The model has no exact form in the target. Carries every problem that was found.
class Refusal : public Error {
 public:
  Refusal(std::string_view headline, std::vector<Problem> problems);
  [[nodiscard]] const std::vector<Problem>& problems() const { return problems_; }

 private:
  std::vector<Problem> problems_;
};

/// A table of the problems followed by their advice, without a final line end.
std::string describe(const std::vector<Problem>& problems);

/// `text` from a model, made safe for one line of a terminal.
std::string printable(std::string_view text);

}  // namespace nnferry

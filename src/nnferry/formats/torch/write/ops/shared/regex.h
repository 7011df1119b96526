#pragma once

#include <string>
#include <string_view>

namespace nnferry::pytorch {

/// A regular expression for Python's `re`.
struct Regex {
  std::string pattern;
  bool has_assertions = false;   ///< Such as `$` and `\b`, which look past the end of a match.
  bool first_is_longest = true;  ///< The match that Python finds at a position is provably the longest there.
};

/// An expression that matches the same texts as one in RE2's syntax. Throws on one that is invalid or has no such form.
Regex translate_regex(std::string_view re2);

}  // namespace nnferry::pytorch

#include "nnferry/formats/torch/write/ops/shared/regex.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>
#include <vector>

#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/text.h"

namespace nnferry::pytorch {
namespace {

using Ranges = std::vector<std::pair<char32_t, char32_t>>;

constexpr char32_t kLastAscii = 0x7F;
constexpr char32_t kLastCharacter = 0x10FFFF;

bool is_alphanumeric(char32_t c) { return c <= kLastAscii && std::isalnum(static_cast<int>(c)) != 0; }

Ranges merged(Ranges ranges) {
  std::ranges::sort(ranges);
  Ranges result;
  for (const auto& [low, high] : ranges) {
    if (result.empty() || low > result.back().second + 1) result.emplace_back(low, high);
    result.back().second = std::max(result.back().second, high);
  }
  return result;
}

Ranges complement(const Ranges& ranges) {
  Ranges result;
  char32_t next = 0;
  for (const auto& [low, high] : merged(ranges)) {
    if (low > next) result.emplace_back(next, low - 1);
    next = high + 1;
  }
  if (next <= kLastCharacter) result.emplace_back(next, kLastCharacter);
  return result;
}

/// With the other cases of its letters. Python's own folding is not RE2's.
Ranges case_folded(const Ranges& ranges) {
  constexpr char32_t kKelvinSign = 0x212A;
  constexpr char32_t kLongS = 0x17F;
  Ranges result = ranges;
  for (const auto& [low, high] : ranges) {
    if (high > kLastAscii) fail("its pattern ignores the case of characters outside ASCII");
    for (char32_t c = low; c <= high; ++c) {
      const int lower = std::tolower(static_cast<int>(c));
      if (lower >= 'a' && lower <= 'z') result.emplace_back(c ^ 0x20U, c ^ 0x20U);
      if (lower == 'k') result.emplace_back(kKelvinSign, kKelvinSign);
      if (lower == 's') result.emplace_back(kLongS, kLongS);
    }
  }
  return result;
}

std::optional<Ranges> named_class(std::string_view name) {
  // Each holds the first and last characters of its ranges.
  static constexpr auto kClasses = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"alnum", "09AZaz"},
      {"alpha", "AZaz"},
      {"ascii", {"\0\x7F", 2}},
      {"blank", "\t\t  "},
      {"cntrl", {"\0\x1F\x7F\x7F", 4}},
      {"digit", "09"},
      {"graph", "!~"},
      {"lower", "az"},
      {"print", " ~"},
      {"punct", "!/:@[`{~"},
      {"space", "\t\r  "},
      {"upper", "AZ"},
      {"word", "09AZ__az"},
      {"xdigit", "09AFaf"},
      {"\\d", "09"},
      {"\\s", "\t\n\f\r  "},
      {"\\w", "09AZ__az"},
  });
  for (const auto& [known, bounds] : kClasses) {
    if (known != name) continue;
    Ranges ranges;
    for (std::size_t i = 0; i < bounds.size(); i += 2) ranges.emplace_back(bounds[i], bounds[i + 1]);
    return ranges;
  }
  return std::nullopt;
}

std::string print(char32_t c) {
  const auto code = static_cast<std::uint32_t>(c);
  if (c < ' ' || c >= kLastAscii)
    return code <= 0xFFFF ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
  const bool is_special = std::string_view("\\.^$*+?()[]{}|-&~").find(static_cast<char>(c)) != std::string_view::npos;
  return std::string(is_special ? "\\" : "") + static_cast<char>(c);
}

std::string print(Ranges ranges) {
  ranges = merged(std::move(ranges));
  if (ranges.empty()) return "(?!)";
  if (ranges.size() == 1 && ranges[0].first == ranges[0].second) return print(ranges[0].first);
  const Ranges others = complement(ranges);
  if (others.empty()) return "(?s:.)";
  if (others == Ranges{{'\n', '\n'}}) return ".";
  const bool is_negated = ranges.back().second == kLastCharacter;
  std::string text = is_negated ? "[^" : "[";
  for (const auto& [low, high] : is_negated ? others : ranges)
    text += low == high ? print(low) : print(low) + '-' + print(high);
  return text + ']';
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  Regex run() {
    result_.pattern = alternatives({}, 0);
    if (!rest_.empty()) invalid("an unmatched )");
    return result_;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool multiline = false;
    bool dot_takes_newline = false;
  };

  [[noreturn]] static void invalid(std::string_view what) { fail("its pattern has {}", what); }

  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  char32_t take_character() {
    if (rest_.empty()) invalid("an unexpected end");
    const std::optional<char32_t> character = nnferry::take_character(rest_);
    if (!character) invalid("bytes that are not UTF-8");
    return *character;
  }

  /// A number of `least` to `most` digits.
  std::optional<char32_t> take_number(int base, std::size_t least, std::size_t most) {
    std::uint32_t value = 0;
    const std::string_view digits = rest_.substr(0, most);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    const auto length = static_cast<std::size_t>(end - digits.data());
    if (error != std::errc() || length < least) return std::nullopt;
    rest_.remove_prefix(length);
    return value;
  }

  /// A character that stands for itself, or the escape of one.
  char32_t take_literal() {
    if (!take("\\")) return take_character();
    if (const auto octal = take_number(8, rest_.starts_with('0') ? 1 : 2, 3)) return *octal;
    if (take("x")) {
      const bool has_braces = take("{");
      const std::optional<char32_t> c = has_braces ? take_number(16, 1, rest_.size()) : take_number(16, 2, 2);
      if (!c || *c > kLastCharacter || (has_braces && !take("}"))) invalid("a bad \\x escape");
      return *c;
    }
    const char32_t c = take_character();
    if (c <= kLastAscii && !is_alphanumeric(c)) return c;
    if (c == 'p' || c == 'P') invalid("a Unicode class, which Python's re lacks");
    const std::size_t control = std::u32string_view(U"afnrtv").find(c);
    if (control == std::u32string_view::npos) invalid("an escape that is not supported: \\" + print(c));
    return std::u32string_view(U"\a\f\n\r\t\v")[control];
  }

  static Ranges with_flags(const Ranges& ranges, Flags flags, bool is_negated = false) {
    const Ranges folded = flags.ignores_case ? case_folded(ranges) : ranges;
    return is_negated ? complement(folded) : folded;
  }

  /// `\d`, `\s`, `\w` or the opposite of one.
  std::optional<Ranges> take_perl_class(Flags flags) {
    if (rest_.size() < 2 || rest_[0] != '\\') return std::nullopt;
    const auto lower = static_cast<char>(std::tolower(static_cast<unsigned char>(rest_[1])));
    const std::optional<Ranges> ranges = named_class(std::string{'\\', lower});
    if (!ranges) return std::nullopt;
    const bool is_negated = lower != rest_[1];
    rest_.remove_prefix(2);
    return with_flags(*ranges, flags, is_negated);
  }

  Ranges take_class_item(Flags flags) {
    if (std::optional<Ranges> ranges = take_perl_class(flags)) return *std::move(ranges);
    if (rest_.starts_with("[:") && rest_.find(":]", 2) != std::string_view::npos) {
      take("[:");
      const bool is_negated = take("^");
      const std::string_view name = rest_.substr(0, rest_.find(":]"));
      const std::optional<Ranges> ranges = name.starts_with('\\') ? std::nullopt : named_class(name);
      if (!ranges) invalid("an unknown class of characters");
      rest_.remove_prefix(name.size() + 2);
      return with_flags(*ranges, flags, is_negated);
    }
    const char32_t low = take_literal();
    const char32_t high = !rest_.starts_with("-]") && take("-") ? take_literal() : low;
    if (high < low) invalid("a range that runs backwards");
    return with_flags({{low, high}}, flags);
  }

  Ranges take_characters(Flags flags) {
    if (take(".")) return complement(flags.dot_takes_newline ? Ranges{} : Ranges{{'\n', '\n'}});
    if (std::optional<Ranges> ranges = take_perl_class(flags)) return *std::move(ranges);
    if (!take("[")) {
      const char32_t c = take_literal();
      return with_flags({{c, c}}, flags);
    }
    const bool is_negated = take("^");
    Ranges ranges = take_class_item(flags);
    while (!take("]")) std::ranges::copy(take_class_item(flags), std::back_inserter(ranges));
    return is_negated ? complement(ranges) : ranges;
  }

  std::optional<std::string> take_assertion(Flags flags) {
    if (take("^")) return flags.multiline ? "(?m:^)" : "(?:^)";
    if (take("$")) return flags.multiline ? "(?m:$)" : "(?:\\Z)";
    if (take("\\A")) return "(?:^)";
    if (take("\\z")) return "(?:\\Z)";
    if (take("\\b")) return "(?a:\\b)";
    if (take("\\B")) return "(?!(?a:\\b))";  // Python's own does not match an empty text.
    return std::nullopt;
  }

  /// `{2}`, `{2,}` or `{2,5}`. Any other brace stands for itself.
  std::optional<std::string> take_counts() {
    constexpr char32_t kMostRepeats = 1000;
    const std::string_view start = rest_;
    const auto take_count = [&]() -> std::optional<char32_t> {
      const bool is_padded = rest_.size() > 1 && rest_[0] == '0' && rest_[1] >= '0' && rest_[1] <= '9';
      return is_padded ? std::nullopt : take_number(10, 1, 9);
    };
    const std::optional<char32_t> least = take("{") ? take_count() : std::nullopt;
    const std::optional<char32_t> most = least && take(",") ? take_count() : least;
    if (!least || !take("}")) {
      rest_ = start;
      return std::nullopt;
    }
    if (most.value_or(*least) < *least || most.value_or(*least) > kMostRepeats) invalid("a bad count of repeats");
    if (most != least) note_choice();
    return std::string(start.substr(0, start.size() - rest_.size()));
  }

  std::optional<std::string> take_repeat() {
    for (const std::string_view sign : {"*", "+", "?"}) {
      if (!take(sign)) continue;
      note_choice();
      return std::string(sign);
    }
    return take_counts();
  }

  /// A lone greedy repeat tries its lengths from the longest down. With a second choice, that no longer follows.
  void note_choice() { result_.first_is_longest &= !std::exchange(has_choice_, true); }

  /// What follows `(?` up to the `:` or `)`. Returns whether a group starts.
  bool take_flags(Flags& flags) {
    for (bool value = true;;) {
      const char32_t c = take_character();
      if (c == ':' || c == ')') return c == ':';
      if (c == '-' && value) {
        value = false;
      } else if (c == 'i') {
        flags.ignores_case = value;
      } else if (c == 'm') {
        flags.multiline = value;
      } else if (c == 's') {
        flags.dot_takes_newline = value;
      } else if (c != 'U') {
        invalid("a kind of group that RE2 does not define");
      }
    }
  }

  /// After the `(`. Empty if it only changes the flags.
  std::string take_group(Flags& outer, int depth) {
    Flags flags = outer;
    if (take("?P<") || take("?<")) {
      for (char32_t c = take_character(); c != '>'; c = take_character()) {
        if (!is_alphanumeric(c) && c != '_') invalid("a kind of group that RE2 does not define");
      }
    } else if (take("?") && !take_flags(flags)) {
      outer = flags;
      return {};
    }
    if (depth >= limits::kNesting) invalid("groups that are nested too deeply");
    const std::string inner = alternatives(flags, depth + 1);
    if (!take(")")) invalid("an unmatched (");
    return "(?:" + inner + ')';
  }

  std::string take_quoted(Flags flags) {
    std::string text;
    while (!rest_.empty() && !take("\\E")) {
      const char32_t c = take_character();
      text += print(with_flags({{c, c}}, flags));
    }
    return text;
  }

  std::string take_atom(Flags& flags, int depth) {
    if (take("(")) return take_group(flags, depth);
    if (take("\\Q")) return take_quoted(flags);
    const std::optional<std::string> assertion = take_assertion(flags);
    result_.has_assertions |= assertion.has_value();
    return assertion ? *assertion : print(take_characters(flags));
  }

  std::string alternatives(Flags flags, int depth) {
    std::string text;
    while (!rest_.empty() && !rest_.starts_with(')')) {
      if (take("|")) {
        result_.first_is_longest = false;
        text += '|';
        continue;
      }
      if (take_repeat()) invalid("a repeat of nothing");
      const std::string atom = take_atom(flags, depth);
      text += atom;
      const std::optional<std::string> repeat = atom.empty() ? std::nullopt : take_repeat();
      if (!repeat) continue;
      // A repeated group multiplies the choices inside it.
      if (atom.starts_with("(?:")) result_.first_is_longest = false;
      text += *repeat;
      take("?");  // Laziness changes neither whether a text matches, nor its longest match.
    }
    return text;
  }

  std::string_view rest_;
  Regex result_;
  bool has_choice_ = false;
};

}  // namespace

Regex translate_regex(std::string_view re2) { return Translator(re2).run(); }

}  // namespace nnferry::pytorch

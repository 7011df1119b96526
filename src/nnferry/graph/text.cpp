#include "nnferry/graph/text.h"

#include <fmt/format.h>
#include <utf8.h>

#include <algorithm>
#include <cctype>
#include <numeric>
#include <set>
#include <utility>

#include "nnferry/graph/error.h"

namespace nnferry {

std::vector<std::string> split(std::string_view text, std::string_view separators) {
  std::vector<std::string> parts;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) parts.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return parts;
}

std::optional<char32_t> take_character(std::string_view& text) {
  try {
    const char* next = text.data();
    const char32_t character = utf8::next(next, text.data() + text.size());
    text.remove_prefix(next - text.data());
    return character;
  } catch (const utf8::exception&) {
    return std::nullopt;
  }
}

namespace {

/// How many letters must be added, dropped or changed to make one text the other.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), std::size_t{0});
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i)
      diagonal = std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter != b[i - 1] ? 1 : 0)}));
  }
  return row.back();
}

}  // namespace

std::string suggest_names(std::string_view wrong, const std::vector<std::string>& names) {
  constexpr std::size_t kMost = 3;
  constexpr std::size_t kLongest = 500;
  std::set<std::pair<std::size_t, std::string_view>> near;
  for (const std::string& name : names) {
    if (name.empty() || name.size() > kLongest || wrong.size() > kLongest) continue;
    const std::size_t distance = edit_distance(wrong, name);
    const bool is_part = wrong.size() > 2 && name.find(wrong) != std::string::npos;
    if (distance <= 1 + (wrong.size() / 3) || is_part)
      near.emplace(is_part ? std::min<std::size_t>(distance, 2) : distance, name);
  }
  std::vector<std::string> quoted;
  for (const auto& [distance, name] : near) {
    if (quoted.size() < kMost) quoted.push_back(fmt::format("'{}'", printable(name)));
  }
  return quoted.empty() ? "" : fmt::format("; did you mean {}?", fmt::join(quoted, " or "));
}

std::string readable_size(std::int64_t bytes) {
  if (bytes < 1000) return fmt::format("{} bytes", bytes);
  auto size = static_cast<double>(bytes) / 1000;
  std::string_view prefixes = "kMGT";
  for (; size >= 1000 && prefixes.size() > 1; prefixes.remove_prefix(1)) size /= 1000;
  return fmt::format("{:.1f} {}B", size, prefixes[0]);
}

std::string tabulate(const std::vector<std::vector<std::string>>& rows) {
  std::vector<std::size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (std::size_t i = 0; i < row.size(); ++i)
      line += fmt::format("  {:{}}", row[i], std::max<std::size_t>(widths[i], 1));
    text += line.erase(line.find_last_not_of(' ') + 1) + '\n';
  }
  return text;
}

std::string snake_case(std::string_view type) {
  std::string name;
  for (const char letter : type) {
    if (std::isupper(static_cast<unsigned char>(letter)) != 0 && !name.empty() && name.back() != '_') name += '_';
    name += static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return name;
}

std::string camel_case(std::string_view name) {
  name = name.substr(0, name.find_last_not_of("0123456789_") + 1);
  std::string text;
  for (bool starts_word = true; const char c : name) {
    if (c != '_') text += starts_word ? static_cast<char>(std::toupper(static_cast<unsigned char>(c))) : c;
    starts_word = c == '_';
  }
  return text;
}

}  // namespace nnferry

#include "nnferry/graph/text.h"

#include <utf8.h>

#include <algorithm>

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

}  // namespace nnferry

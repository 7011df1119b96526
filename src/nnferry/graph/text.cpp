#include "nnferry/graph/text.h"

#include <utf8.h>

#include <algorithm>
#include <cctype>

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

std::string snake_case(std::string_view type) {
  std::string name;
  for (const char letter : type) {
    if (std::isupper(static_cast<unsigned char>(letter)) != 0 && !name.empty()) name += '_';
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

#include "nnferry/formats/torch/write/package/helpers.h"

#include <algorithm>
#include <cctype>
#include <stdexcept>
#include <unordered_map>

#include "nnferry/formats/torch/write/python/printer.h"

namespace nnferry::pytorch {
namespace {

bool is_word_character(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

std::string_view word_at(std::string_view text) {
  return text.substr(0, static_cast<std::size_t>(std::ranges::find_if_not(text, is_word_character) - text.begin()));
}

/// The names that a piece of Python mentions, other than attributes and keywords, and outside strings and comments.
std::set<std::string_view> mentioned_names(std::string_view code) {
  std::set<std::string_view> names;
  for (std::size_t i = 0; i < code.size();) {
    const std::string_view rest = code.substr(i);
    const std::string_view word = word_at(rest);
    if (!word.empty()) {
      const bool is_keyword_argument = rest.substr(word.size()).starts_with('=');
      if ((i == 0 || code[i - 1] != '.') && !is_keyword_argument) names.insert(word);
      i += word.size();
    } else if (rest[0] == '#' || rest[0] == '"') {
      const std::string_view quote = rest.starts_with(R"(""")") ? rest.substr(0, 3) : rest.substr(0, 1);
      const std::size_t end = rest.find(rest[0] == '#' ? "\n" : quote, quote.size());
      i = end == std::string_view::npos ? code.size() : i + end + quote.size();
    } else {
      ++i;
    }
  }
  return names;
}

struct Helper {
  std::size_t position;
  std::string_view code;
};

/// The formatter leaves two blank lines around each top-level definition, and nowhere else.
const std::unordered_map<std::string_view, Helper>& library() {
  static const auto kLibrary = [] {
    std::unordered_map<std::string_view, Helper> helpers;
    for (std::string_view rest : helper_sources()) {
      constexpr std::string_view kGap = "\n\n\n";
      // What comes before the first gap is the file's docstring and its imports.
      for (std::size_t gap = rest.find(kGap); gap != std::string_view::npos;) {
        rest.remove_prefix(gap + kGap.size());
        gap = rest.find(kGap);
        const std::string_view code = rest.substr(0, gap == std::string_view::npos ? gap : gap + 1);
        std::string_view header = code;
        while (header.starts_with('@') || header.starts_with('#')) header.remove_prefix(header.find('\n') + 1);
        if (header.starts_with("def ") || header.starts_with("class ")) header.remove_prefix(header.find(' ') + 1);
        if (!helpers.try_emplace(word_at(header), Helper{helpers.size(), code}).second) {
          throw std::logic_error("two helpers are named " + std::string(word_at(header)));
        }
      }
    }
    return helpers;
  }();
  return kLibrary;
}

}  // namespace

bool has_helper(std::string_view name) { return library().contains(name); }

std::string print_helpers(const std::set<std::string>& names) {
  std::set<std::string_view> mentioned(names.begin(), names.end());
  std::vector<std::string_view> pending(names.begin(), names.end());
  std::vector<Helper> needed;
  while (!pending.empty()) {
    const auto helper = library().find(pending.back());
    pending.pop_back();
    if (helper == library().end()) continue;
    needed.push_back(helper->second);
    for (const std::string_view name : mentioned_names(helper->second.code)) {
      if (mentioned.insert(name).second) pending.push_back(name);
    }
  }
  std::ranges::sort(needed, {}, &Helper::position);
  std::string text = py::print_imports([&](std::string_view name) { return mentioned.contains(name); });
  for (const Helper& helper : needed) text += (text.empty() ? "\n" : "\n\n") + std::string(helper.code);
  return text;
}

}  // namespace nnferry::pytorch

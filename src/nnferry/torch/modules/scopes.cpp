#include "nnferry/torch/modules/scopes.h"

#include <algorithm>
#include <cctype>
#include <ranges>

namespace nnferry::pytorch {
namespace {

constexpr std::string_view kScopes = "pkg.torch.onnx.name_scopes";

std::string_view metadata(const Origin& origin, std::string_view key) {
  const auto found = std::ranges::find_if(origin.metadata, [&](const auto& entry) { return entry.first == key; });
  return found == origin.metadata.end() ? std::string_view() : found->second;
}

/// The strings in `['a', 'b']`.
std::vector<std::string_view> list_items(std::string_view text) {
  std::vector<std::string_view> items;
  for (std::size_t open = text.find('\''); open != std::string_view::npos;) {
    const std::size_t close = text.find('\'', open + 1);
    if (close == std::string_view::npos) break;
    items.push_back(text.substr(open + 1, close - open - 1));
    open = text.find('\'', close + 1);
  }
  return items;
}

}  // namespace

bool has_exact_scope(const Origin& origin) { return metadata(origin, kScopes).starts_with("['',"); }

bool has_module_scope(const Origin& origin) { return origin.name.starts_with('/') || has_exact_scope(origin); }

std::vector<std::pair<std::size_t, std::string>> scope_classes(const Origin& origin) {
  const std::vector<std::string_view> paths = list_items(metadata(origin, kScopes));
  const std::vector<std::string_view> types = list_items(metadata(origin, "pkg.torch.onnx.class_hierarchy"));
  std::vector<std::pair<std::size_t, std::string>> classes;
  // The first entry is the model, and the last is the node.
  for (std::size_t i = 1; i + 1 < paths.size() && paths.size() == types.size(); ++i) {
    classes.emplace_back(std::ranges::count(paths[i], '.') + 1, types[i].substr(types[i].rfind('.') + 1));
  }
  return classes;
}

Strings split_key(std::string_view name) {
  Strings parts(1);
  for (const char c : name) {
    if (c == '.' && !parts.back().empty()) {
      parts.emplace_back();
    } else if (std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_') {
      parts.back() += c;
    } else {
      return {};
    }
  }
  // Exporters number values like `input.1`.
  const bool ends_in_name = parts.back().find_first_not_of("0123456789") != std::string::npos;
  return ends_in_name ? parts : Strings{};
}

}  // namespace nnferry::pytorch

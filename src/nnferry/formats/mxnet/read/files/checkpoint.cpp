#include "nnferry/formats/mxnet/read/files/checkpoint.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"

namespace nnferry::mxnet::reading {
namespace {

namespace fs = std::filesystem;

std::string head_of(const fs::path& path, std::int64_t size) {
  try {
    return file_head(path, size);
  } catch (const Error&) {
    return {};
  }
}

/// `net` for `net-symbol.json` and `net.json`.
std::string prefix_of(const fs::path& symbol_file) {
  constexpr std::string_view kSuffix = "-symbol";
  const std::string stem = symbol_file.stem().string();
  return stem.ends_with(kSuffix) ? stem.substr(0, stem.size() - kSuffix.size()) : stem;
}

/// `net.params`, or `net-0012.params` for any epoch.
bool is_named_after(const fs::path& file, const fs::path& symbol_file) {
  const std::string prefix = prefix_of(symbol_file);
  const std::string stem = file.stem().string();
  if (file.extension() != ".params" || !stem.starts_with(prefix)) return false;
  const std::string_view epoch = std::string_view(stem).substr(prefix.size());
  return epoch.empty() ||
         (epoch.size() > 1 && epoch[0] == '-' && epoch.find_first_not_of("0123456789", 1) == std::string_view::npos);
}

std::vector<fs::path> params_by_content(const std::vector<fs::path>& files, const Symbol& symbol) {
  std::vector<fs::path> symbol_files;
  std::ranges::copy_if(files, std::back_inserter(symbol_files), is_symbol_file);
  std::vector<fs::path> found;
  for (const fs::path& file : files) {
    const auto owns = [&](const fs::path& other) { return is_named_after(file, other); };
    if ((file.extension() != ".params" && !is_params_file(file)) || std::ranges::any_of(symbol_files, owns)) continue;
    const Params params = read_params_file(file);
    const auto is_held = [&](const SymbolNode& node) { return node.is_variable() && params.contains(node.name); };
    if (std::ranges::any_of(symbol.nodes, is_held)) found.push_back(file);
  }
  return found;
}

}  // namespace

bool is_symbol_file(const fs::path& path) {
  constexpr std::int64_t kHeadSize = 1 << 16;
  const std::string head = head_of(path, kHeadSize);
  const std::size_t start = head.find_first_not_of("\xEF\xBB\xBF \t\r\n");
  if (start == std::string::npos || head[start] != '{') return false;
  const auto has = [&](std::string_view key) { return head.find(fmt::format("\"{}\"", key)) != std::string::npos; };
  return has("arg_nodes") || has("node_row_ptr") || (has("nodes") && has("op") && has("inputs"));
}

bool is_params_file(const fs::path& path) { return is_params(head_of(path, sizeof(std::uint64_t))); }

Params read_params_file(const fs::path& path) {
  const Bytes bytes = file_bytes(path);
  try {
    return read_params(bytes);
  } catch (const Error& error) {
    fail("{}: {}", printable(path.string()), error.what());
  }
}

std::optional<fs::path> find_params(const fs::path& symbol_file, const Symbol& symbol) {
  const std::vector<fs::path> files = files_at(symbol_file.has_parent_path() ? symbol_file.parent_path() : ".");
  std::vector<fs::path> found;
  std::ranges::copy_if(files, std::back_inserter(found),
                       [&](const fs::path& file) { return is_named_after(file, symbol_file); });
  if (found.empty()) found = params_by_content(files, symbol);
  if (found.size() <= 1) return found.empty() ? std::nullopt : std::optional(found.front());
  Strings names;
  for (const fs::path& file : found) names.push_back(printable(file.filename().string()));
  fail("several params files stand beside it; name one of {} with --weights", fmt::join(names, ", "));
}

}  // namespace nnferry::mxnet::reading

#include <algorithm>

#include "nnferry/cases/cases.h"
#include "nnferry/cases/shipped.h"
#include "nnferry/io/file.h"

namespace nnferry::cases {

namespace fs = std::filesystem;

Collection Collection::shipped() {
  Collection collection;
  for (const std::string_view text : shipped_files()) collection.add_file(text, "a shipped case");
  return collection;
}

Collection Collection::from_folder(const fs::path& folder) {
  std::set<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->path().extension() == ".onnxtxt") {
      files.insert(entry->path());
    }
  }
  if (error) fail("cannot read the folder {}: {}", printable(folder.string()), error.message());
  Collection collection;
  for (const fs::path& file : files) collection.add_file(file_bytes(file)->read_all(), file.string());
  return collection;
}

std::vector<Case> Collection::cases(std::string_view op) const {
  std::vector<Case> chosen;
  std::ranges::copy_if(cases_, std::back_inserter(chosen), [&](const Case& each) { return each.op == op; });
  return chosen;
}

void Collection::add(std::vector<Case> family) {
  for (const Case& each : family) {
    if (names_.contains(each.name)) fail("there already is a case named {}", each.name);
  }
  for (Case& each : family) {
    names_.insert(each.name);
    cases_.push_back(std::move(each));
  }
}

std::vector<Case> collect_testcases(const std::optional<std::string>& op) {
  static const Collection kShipped = Collection::shipped();
  return op ? kShipped.cases(*op) : kShipped.cases();
}

}  // namespace nnferry::cases

#include "cli/git.h"

#include <sstream>
#include <system_error>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"
#include "nnferry/io/platform/process.h"

namespace nnferry::cli {
namespace {

namespace fs = std::filesystem;

/// What git prints, unless it fails.
std::optional<std::string> git(const fs::path& folder, std::vector<std::string> words) try {
  words.insert(words.begin(), {"git", "-C", folder.string()});
  return platform::output_of(words);
} catch (const std::system_error& error) {
  fail("cannot start git: {}", error.code().message());
}

std::optional<std::string> git_line(const fs::path& folder, std::vector<std::string> words) {
  std::optional<std::string> line = git(folder, std::move(words));
  if (line && line->ends_with('\n')) line->pop_back();
  return line;
}

}  // namespace

std::optional<fs::path> working_tree_of(const fs::path& folder) {
  return git_line(folder, {"rev-parse", "--show-toplevel"});
}

std::vector<std::string> changed_texts(const fs::path& folder, const std::string& extension,
                                       const std::string& revision) {
  const std::string name = printable(folder.string());
  if (!working_tree_of(folder)) fail("{} is not in a git repository", name);
  const auto commit = git_line(folder, {"rev-parse", "--verify", "--end-of-options", revision + "^{commit}"});
  if (!commit) fail("the git repository of {} has no revision '{}'", name, printable(revision));
  const auto tracked = git(folder, {"diff", "--name-only", "--relative", "--no-renames", "-z", *commit, "--", "."});
  const auto untracked = git(folder, {"ls-files", "--others", "-z"});
  if (!tracked || !untracked) fail("git cannot compare {} with {}", name, printable(revision));

  std::vector<std::string> texts;
  std::istringstream paths(*tracked + *untracked);
  for (std::string path; std::getline(paths, path, '\0');) {
    if (!path.ends_with(extension)) continue;
    if (fs::is_regular_file(folder / path)) texts.push_back(file_bytes(folder / path)->read_all());
    if (auto old = git(folder, {"cat-file", "blob", fmt::format("{}:./{}", *commit, path)})) texts.push_back(*old);
  }
  return texts;
}

}  // namespace nnferry::cli

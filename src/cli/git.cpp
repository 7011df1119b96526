#include "cli/git.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <sstream>
#include <system_error>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"

namespace nnferry::cli {
namespace {

namespace fs = std::filesystem;

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> buffer{};
  for (ssize_t count = 0; (count = ::read(descriptor, buffer.data(), buffer.size())) != 0;) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) text.append(buffer.data(), count);
  }
  return text;
}

/// What git prints, unless it fails.
std::optional<std::string> git(const fs::path& folder, std::vector<std::string> words) {
  words.insert(words.begin(), {"git", "-C", folder});
  std::vector<char*> pointers;
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) fail("cannot start git: {}", std::generic_category().message(errno));
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, pipe[1], STDOUT_FILENO);
  ::posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
  pid_t child = 0;
  const int error = ::posix_spawnp(&child, "git", &actions, nullptr, pointers.data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::close(pipe[1]);
  std::string output = read_to_end(pipe[0]);
  ::close(pipe[0]);
  if (error != 0) fail("cannot start git: {}", std::generic_category().message(error));
  int status = 0;
  if (::waitpid(child, &status, 0) != child || status != 0) return std::nullopt;
  return output;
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
  const std::string name = printable(folder.native());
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

#include "cli/python.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <system_error>

#include "nnferry/graph/error.h"

namespace nnferry::cli {
namespace {

namespace fs = std::filesystem;

fs::path own_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

std::vector<std::string> interpreters() {
  if (const char* named = std::getenv("NNFERRY_PYTHON"); named != nullptr && *named != '\0') return {named};
  return {own_folder() / "python3", own_folder() / "python", "python3", "python"};
}

}  // namespace

void become_python(const std::string& module, const std::vector<std::string>& arguments) {
  // With `-m`, a file in the current folder would shadow a module, and that folder may be a downloaded model's.
  const std::string start = fmt::format(
      "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module('{}', run_name='__main__')",
      module);
  std::vector<std::string> words{"", "-c", start};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::fflush(nullptr);
  for (const std::string& python : interpreters()) {
    words.front() = python;
    std::vector<char*> pointers;
    for (std::string& word : words) pointers.push_back(word.data());
    pointers.push_back(nullptr);
    ::execvp(python.c_str(), pointers.data());
  }
  fail("cannot start {}: {}. This command runs frameworks in Python; name an interpreter in NNFERRY_PYTHON",
       printable(words.front()), std::generic_category().message(errno));
}

}  // namespace nnferry::cli

#include "cli/python.h"

#include "nnferry/graph/error.h"
#include "nnferry/io/platform/process.h"

namespace nnferry::cli {
namespace {

std::vector<std::string> interpreters() {
  if (std::string named = platform::environment_variable("NNFERRY_PYTHON"); !named.empty()) return {std::move(named)};
  return platform::python_candidates(platform::own_executable().parent_path());
}

}  // namespace

void become_python(const std::string& module, const std::vector<std::string>& arguments) {
  // With `-m`, a file in the current folder would shadow a module, and that folder may be a downloaded model's.
  const std::string start = fmt::format(
      "import sys; sys.path[:] = filter(None, sys.path); import runpy; runpy.run_module('{}', run_name='__main__')",
      module);
  std::vector<std::string> words{"", "-c", start};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::error_code error;
  for (const std::string& python : interpreters()) {
    words.front() = python;
    error = platform::become(words);
  }
  fail("cannot start {}: {}. This command runs frameworks in Python; name an interpreter in NNFERRY_PYTHON",
       printable(words.front()), error.message());
}

}  // namespace nnferry::cli

#pragma once

#include <string>
#include <vector>

namespace nnferry::cli {

/// Becomes a Python that runs `module` as its main one, so that its exit status is the command's. The interpreter is
/// the one named by NNFERRY_PYTHON, else the one beside this program, else the one on the PATH.
[[noreturn]] void become_python(const std::string& module, const std::vector<std::string>& arguments);

}  // namespace nnferry::cli

#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "nnferry/formats/torch/write/python/statement.h"

namespace nnferry::py {

/// On one line.
std::string print(const Expr& expr);

/// A module's statements, with long lines broken as `ruff format` breaks them.
std::string print(const Block& module);

/// The import statements for the modules that `is_used`, by the names under which the code knows them.
/// Empty, or ending in a line end.
std::string print_imports(const std::function<bool(std::string_view)>& is_used);

}  // namespace nnferry::py

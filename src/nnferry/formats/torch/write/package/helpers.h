#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace nnferry::pytorch {

/// The text of the files in `helpers/`, embedded by the build.
std::vector<std::string_view> helper_sources();
/// Holds the text of `storage.py`, which every package carries as it is.
std::vector<std::string_view> storage_source();

/// Whether `helpers/` defines a function, class or constant of this name.
bool has_helper(std::string_view name);

/// The imports and definitions of a module that holds these helpers, and those that they use in turn.
std::string print_helpers(const std::set<std::string>& names);

}  // namespace nnferry::pytorch

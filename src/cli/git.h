#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace nnferry::cli {

/// The top of the working tree that `folder` lies in, if it lies in one.
std::optional<std::filesystem::path> working_tree_of(const std::filesystem::path& folder);

/// The texts, both as they are and as they were, of the files under `folder` with this extension that differ from
/// `revision`. Files that git does not track count as new.
std::vector<std::string> changed_texts(const std::filesystem::path& folder, const std::string& extension,
                                       const std::string& revision);

}  // namespace nnferry::cli

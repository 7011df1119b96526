#include "nnferry/io/staging.h"

#include <cerrno>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "nnferry/graph/error.h"

namespace nnferry {

namespace fs = std::filesystem;

Staging::Staging(const fs::path& destination) {
  const fs::path parent = fs::absolute(destination).parent_path();
  for (fs::path folder = parent; !is_occupied(folder); folder = folder.parent_path()) made_parents_.push_back(folder);
  std::error_code error;
  fs::create_directories(parent, error);
  std::string name = parent / ".nnferry-XXXXXX";
  if (!error && ::mkdtemp(name.data()) == nullptr) error = {errno, std::generic_category()};
  if (error) fail("cannot write in {}: {}", printable(parent.native()), error.message());
  root_ = name;
  fs::create_directory(folder());
}

Staging::~Staging() {
  std::error_code ignored;
  if (!holds_old_files_) fs::remove_all(root_, ignored);
  for (const fs::path& parent : made_parents_) fs::remove(parent, ignored);
}

void Staging::publish_folder(const fs::path& destination) const { fs::rename(folder(), destination); }

void Staging::publish_files(const fs::path& target, const std::vector<std::string>& names) {
  const fs::path old = root_ / "old";
  fs::create_directory(old);
  std::vector<std::pair<fs::path, fs::path>> moves;
  const auto move = [&](const fs::path& from, const fs::path& to) {
    if (!is_occupied(from)) return;
    fs::rename(from, to);
    moves.emplace_back(from, to);
  };
  try {
    for (const std::string& name : names) move(target / name, old / name);
    for (auto name = names.rbegin(); name != names.rend(); ++name) move(folder() / *name, target / *name);
  } catch (...) {
    holds_old_files_ = true;  // Stays set if even putting them back fails.
    for (; !moves.empty(); moves.pop_back()) fs::rename(moves.back().second, moves.back().first);
    holds_old_files_ = false;
    throw;
  }
}

void protect_sources(const fs::path& path, const std::vector<std::string>& sources) {
  for (const std::string& source : sources) {
    std::error_code ignored;
    if (fs::equivalent(path, source, ignored)) {
      fail("{} is part of the source model, and is never replaced", printable(path.native()));
    }
  }
}

bool is_occupied(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

}  // namespace nnferry

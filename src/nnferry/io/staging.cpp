#include "nnferry/io/staging.h"

#include <fcntl.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"

namespace nnferry {

namespace fs = std::filesystem;

namespace {

/// False if something stands at `to`.
bool rename_to_vacancy(const fs::path& from, const fs::path& to) {
  if (::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0) return true;
  // Not every file system has that flag. The plain call then also names any other cause.
  if (errno == EEXIST || is_occupied(to)) return false;
  fs::rename(from, to);
  return true;
}

void sync_contents(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) sync_contents(entry);
    File::open(entry).sync();
  }
}

}  // namespace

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

bool Staging::publish_folder(const fs::path& destination) const { return rename_to_vacancy(folder(), destination); }

void Staging::publish_files(const fs::path& target, const std::function<Plan()>& make_plan) {
  const File held = File::open(target);
  held.lock();
  const Plan plan = make_plan();
  const auto is_there = [&](const std::string& name) { return is_occupied(target / name); };
  const bool replaces = plan.replaces && std::ranges::any_of(plan.names, is_there);
  if (replaces) sync_contents(folder());
  const fs::path old = root_ / "old";
  fs::create_directory(old);
  std::vector<std::pair<fs::path, fs::path>> moves;
  const auto move = [&](const fs::path& from, const fs::path& to) {
    if (!is_occupied(from)) return;
    if (!rename_to_vacancy(from, to))
      fail("{} appeared during the conversion, and was left as it is", printable(to.native()));
    moves.emplace_back(from, to);
  };
  try {
    for (const std::string& name : plan.names) {
      const auto backup = plan.backups.find(name);
      if (replaces) move(target / name, backup != plan.backups.end() ? target / backup->second : old / name);
    }
    for (auto name = plan.names.rbegin(); name != plan.names.rend(); ++name) move(folder() / *name, target / *name);
    if (replaces) held.sync();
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

void check_replaceable_file(const fs::path& path, bool force) {
  if (!is_occupied(path)) return;
  const std::string name = printable(path.native());
  if (fs::exists(path) && !fs::is_regular_file(path))
    fail("{} exists and is not a file, so not even --force replaces it", name);
  if (!force) fail("{} exists; pass --force to replace it", name);
}

}  // namespace nnferry

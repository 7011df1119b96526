#include "nnferry/io/staging.h"

#include <algorithm>
#include <random>
#include <system_error>
#include <utility>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"

namespace nnferry {

namespace fs = std::filesystem;

namespace {

/// Gives `file_exists` if something stands at `to`.
std::error_code rename_to_vacancy(const fs::path& from, const fs::path& to) {
  std::error_code error = platform::rename_exclusively(from, to);
  if (!error) return error;
  if (error == std::errc::file_exists || is_occupied(to)) return std::make_error_code(std::errc::file_exists);
  // Not every file system has that call. The plain one then also names any other cause.
  fs::rename(from, to, error);
  return error;
}

/// How the mounts of cloud buckets say that they cannot rename, or not a folder.
bool is_lacking(const std::error_code& error) {
  return error == std::errc::function_not_supported || error == std::errc::not_supported ||
         error == std::errc::operation_not_supported || error == std::errc::operation_not_permitted ||
         error == std::errc::cross_device_link || error == std::errc::too_many_files_open;
}

[[noreturn]] void fail_to_rename(const fs::path& to, const std::error_code& error) {
  const std::string name = printable(to.string());
  if (error == std::errc::file_exists) fail("{} appeared during the conversion, and was left as it is", name);
  if (!is_lacking(error)) fail("cannot write {}: {}", name, error.message());
  fail(
      "cannot write {}: its file system does not let nnferry rename it into place ({}), which keeps half-written "
      "output from showing. Write to a local folder, and copy the result",
      name, error.message());
}

void sync_contents(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) sync_contents(entry);
    sync_to_disk(entry);
  }
}

}  // namespace

Staging::Staging(const fs::path& destination) {
  const fs::path parent = fs::absolute(destination).parent_path();
  for (fs::path folder = parent; !is_occupied(folder); folder = folder.parent_path()) made_parents_.push_back(folder);
  std::error_code error;
  fs::create_directories(parent, error);
  for (std::random_device random; !error && root_.empty();) {
    const fs::path name = parent / fmt::format(".nnferry-{:08x}", random());
    if (fs::create_directory(name, error)) root_ = name;
  }
  if (error) fail("cannot write in {}: {}", printable(parent.string()), error.message());
  fs::permissions(root_, fs::perms::group_all | fs::perms::others_all, fs::perm_options::remove, error);
  fs::create_directory(folder());
}

Staging::~Staging() {
  std::error_code ignored;
  if (!holds_old_files_) fs::remove_all(root_, ignored);
  for (const fs::path& parent : made_parents_) fs::remove(parent, ignored);
}

bool Staging::publish_folder(const fs::path& destination, const std::vector<std::string>& names) {
  const std::error_code error = rename_to_vacancy(folder(), destination);
  if (!error || error == std::errc::file_exists) return !error;
  if (!is_lacking(error)) fail_to_rename(destination, error);
  if (!fs::create_directory(destination)) return false;
  made_parents_.insert(made_parents_.begin(), destination);
  publish_files(destination, [&] { return Plan{.names = names, .replaces = false}; });
  return true;
}

void Staging::publish_files(const fs::path& target, const std::function<Plan()>& make_plan) {
  const FolderLock lock(target);
  const Plan plan = make_plan();
  const auto is_there = [&](const std::string& name) { return is_occupied(target / name); };
  const bool replaces = plan.replaces && std::ranges::any_of(plan.names, is_there);
  if (replaces) sync_contents(folder());
  const fs::path old = root_ / "old";
  fs::create_directory(old);
  std::vector<std::pair<fs::path, fs::path>> moves;
  const auto move = [&](const fs::path& from, const fs::path& to) {
    if (!is_occupied(from)) return;
    if (const std::error_code error = rename_to_vacancy(from, to)) fail_to_rename(to, error);
    moves.emplace_back(from, to);
  };
  try {
    for (const std::string& name : plan.names) {
      const auto backup = plan.backups.find(name);
      if (replaces) move(target / name, backup != plan.backups.end() ? target / backup->second : old / name);
    }
    for (auto name = plan.names.rbegin(); name != plan.names.rend(); ++name) move(folder() / *name, target / *name);
    if (replaces) sync_to_disk(target);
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
      fail("{} is part of the source model, and is never replaced", printable(path.string()));
    }
  }
}

bool is_occupied(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void check_replaceable_file(const fs::path& path, bool force) {
  if (!is_occupied(path)) return;
  const std::string name = printable(path.string());
  if (fs::exists(path) && !fs::is_regular_file(path))
    fail("{} exists and is not a file, so not even --force replaces it", name);
  if (!force) fail("{} exists; pass --force to replace it", name);
}

}  // namespace nnferry

#include "nnferry/formats/torch/write/package/package.h"

#include <algorithm>
#include <map>

#include "nnferry/formats/torch/write/package/safetensors.h"
#include "nnferry/formats/torch/write/package/source.h"
#include "nnferry/io/checksum.h"
#include "nnferry/io/file.h"
#include "nnferry/io/staging.h"

namespace nnferry::pytorch {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFormatMark = R"("nnferry_format")";

bool head_holds(const fs::path& path, std::string_view mark) {
  return fs::is_regular_file(path) && file_head(path, 1024).find(mark) != std::string::npos;
}

/// Users edit the code and save new weights, so either mark will do.
bool is_package(const fs::path& folder) {
  return head_holds(folder / "weights.safetensors", kFormatMark) || head_holds(folder / "__init__.py", kSignature);
}

/// Python trusts a compiled file whose source has the same size and was written in the same second.
void remove_compiled(const fs::path& package, const Strings& sources) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(package / "__pycache__", ignored)) {
    const std::string name = entry.path().filename().string();
    if (name.ends_with(".pyc") && std::ranges::count(sources, name.substr(0, name.find('.')) + ".py") > 0)
      fs::remove(entry, ignored);
  }
}

constexpr std::string_view kCopyMark = "# Copied by nnferry; converting again with --force replaces this file.\n";

bool is_copy(const fs::path& path) {
  const std::string name = path.filename().string();
  return name.starts_with(kCopyPrefix) && name.ends_with(".py") && head_holds(path, kCopyMark);
}

[[noreturn]] void refuse_occupied(const fs::path& path) {
  fail("{} is not nnferry's, but the package needs that name: move it away first", printable(path.string()));
}

/// The contents of the copies of users' files, by name. Adds those, and the earlier copies that go, to `names`.
std::map<std::string, std::string> plan_copies(const Sources& code, const fs::path& out, Strings& names) {
  std::error_code ignored;
  const auto is_original = [&](const fs::path& path) {
    return std::ranges::any_of(code.copies,
                               [&](const auto& each) { return fs::equivalent(each.second, path, ignored); });
  };
  std::map<std::string, std::string> copies;
  for (const auto& [name, original] : code.copies) {
    if (fs::equivalent(original, out / name, ignored)) continue;
    if (is_occupied(out / name) && (!is_copy(out / name) || is_original(out / name))) refuse_occupied(out / name);
    std::string text = file_bytes(original)->read_all();
    if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);  // A byte order mark may stand only at the start.
    copies[name] = text.starts_with(kCopyMark) ? text : std::string(kCopyMark) + text;
    names.push_back(name);
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(out, ignored)) {
    const std::string name = entry.path().filename().string();
    if (is_copy(entry) && !code.copies.contains(name) && !is_original(entry)) names.push_back(name);
  }
  return copies;
}

void check_replaceable(const fs::path& out, bool force) {
  if (!is_occupied(out)) return;
  const std::string name = printable(out.string());
  if (!fs::is_directory(out)) fail("{} exists and is not a folder, so not even --force replaces it by a package", name);
  if (!fs::is_empty(out) && !is_package(out))
    fail("{} exists and nnferry did not write it, so not even --force replaces it", name);
  if (!force) fail("{} exists; pass --force to replace it", name);
}

/// Names the files that the package replaces or removes, and gives the copies of users' files.
std::map<std::string, std::string> plan_files(const Sources& code, bool has_constants, const fs::path& out,
                                              Strings originals, Strings& names) {
  names = {"model.py", "__init__.py", "weights.safetensors"};
  const auto claim = [&](const std::string& name, std::string_view mark, bool is_needed) {
    const bool is_users = is_occupied(out / name) && !head_holds(out / name, mark);
    if (is_users && is_needed) refuse_occupied(out / name);
    if (!is_users) names.push_back(name);
  };
  claim("storage.py", kSignature, true);
  claim("ops.py", kSignature, !code.ops.empty());
  claim("constants.safetensors", kFormatMark, has_constants);
  std::map<std::string, std::string> copies = plan_copies(code, out, names);
  for (const auto& [name, original] : code.copies) originals.push_back(original.string());
  for (const std::string& name : names) {
    protect_sources(out / name, originals);
    if (fs::is_directory(out / name))
      fail("{} is a folder that nnferry did not write", printable((out / name).string()));
  }
  return copies;
}

/// Gives a backup name to each file whose contents would be lost, and that is not known to be as it was generated.
void plan_backups(const fs::path& out, const fs::path& staged, Staging::Plan& plan) {
  const std::optional<Record> record = Record::read(out);
  for (const std::string& name : plan.names) {
    const fs::path old = out / name;
    if (!fs::is_regular_file(old) || (record && record->is_unchanged(old))) continue;
    if (is_occupied(staged / name)) {
      // An `__init__.py` without a record is the start of one that has it.
      const Bytes before = file_bytes(old);
      const Bytes after = file_bytes(staged / name);
      const std::int64_t size = name == "__init__.py" ? std::min(before->size(), after->size()) : after->size();
      if (has_same_bytes(*before, *slice_bytes(after, 0, size))) continue;
    }
    std::string& backup = plan.backups[name] = name + ".bak";
    for (int number = 2; is_occupied(out / backup); ++number) backup = fmt::format("{}.bak{}", name, number);
  }
}

}  // namespace

void check_destination(const fs::path& out, bool force) {
  if (!fs::is_directory(out)) return check_replaceable(out, force);
  // While another conversion replaces its files, it does not look like a package.
  const FolderLock lock(out);
  check_replaceable(out, force);
}

std::vector<fs::path> write_package(const Program& program, const fs::path& out, const Destination& destination,
                                    const WriteProgress& progress) {
  const Sources code = print_sources(program);
  std::vector<StoredTensor> state;
  std::vector<StoredTensor> constants;
  for (const StoredTensor& stored : program.tensors) {
    if (stored.is_constant()) constants.push_back(stored);
    if (stored.kind != StoredTensor::Kind::Constant) state.push_back(stored);
  }
  const bool exists = is_occupied(out);
  Staging::Plan plan;
  const std::map<std::string, std::string> copies =
      plan_files(code, !constants.empty(), out, destination.sources, plan.names);
  const bool was_empty = exists && fs::is_empty(out);

  if (progress) progress(0, 0);
  // Inside an existing package, so that a link or a mount point there cannot put the files on another file system.
  Staging staging(exists ? out / plan.names.front() : out);
  Record record{destination.options};
  const auto write = [&](const std::string& name, const std::vector<Bytes>& parts, const WriteProgress& report = {}) {
    write_file(staging.folder() / name, parts, report);
    record.checksums[name] = checksum(*file_bytes(staging.folder() / name));
  };
  write("model.py", {owned_bytes(code.model)});
  if (!code.ops.empty()) write("ops.py", {owned_bytes(code.ops)});
  write("storage.py", {owned_bytes(code.storage)});
  for (const auto& [name, text] : copies) write(name, {owned_bytes(text)});
  if (!constants.empty()) write("constants.safetensors", safetensors_parts(constants));
  write("weights.safetensors", safetensors_parts(state), progress);
  write_file(staging.folder() / "__init__.py", {owned_bytes(record.appended_to(code.init))});

  if (!exists && staging.publish_folder(out, plan.names)) return {};
  if (!fs::is_directory(out)) check_replaceable(out, destination.force);
  staging.publish_files(out, [&] {
    if (!was_empty || !destination.force) check_replaceable(out, destination.force);
    plan_files(code, !constants.empty(), out, destination.sources, plan.names);
    plan_backups(out, staging.folder(), plan);
    return plan;
  });
  remove_compiled(out, plan.names);
  std::vector<fs::path> backups;
  for (const auto& [name, backup] : plan.backups) backups.push_back(out / backup);
  return backups;
}

}  // namespace nnferry::pytorch

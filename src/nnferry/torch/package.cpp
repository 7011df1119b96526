#include "nnferry/torch/package.h"

#include <algorithm>
#include <map>

#include "nnferry/io/file.h"
#include "nnferry/io/staging.h"
#include "nnferry/torch/safetensors.h"
#include "nnferry/torch/source.h"

namespace nnferry::pytorch {
namespace {

namespace fs = std::filesystem;

bool head_holds(const fs::path& path, std::string_view mark) {
  if (!fs::is_regular_file(path)) return false;
  const Bytes bytes = file_bytes(path);
  return slice_bytes(bytes, 0, std::min<std::int64_t>(bytes->size(), 1024))->read_all().find(mark) != std::string::npos;
}

/// Users edit the code and save new weights, so either mark will do.
bool is_package(const fs::path& folder) {
  return head_holds(folder / "weights.safetensors", "\"nnferry_format\"") ||
         head_holds(folder / "__init__.py", kSignature);
}

/// Python trusts a compiled file whose source has the same size and was written in the same second.
void remove_compiled(const fs::path& package, const Strings& sources) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(package / "__pycache__", ignored)) {
    const std::string name = entry.path().filename();
    if (name.ends_with(".pyc") && std::ranges::count(sources, name.substr(0, name.find('.')) + ".py") > 0)
      fs::remove(entry, ignored);
  }
}

constexpr std::string_view kCopyMark = "# Copied by nnferry; converting again with --force replaces this file.\n";

bool is_copy(const fs::path& path) {
  const std::string name = path.filename();
  return name.starts_with(kCopyPrefix) && name.ends_with(".py") && head_holds(path, kCopyMark);
}

[[noreturn]] void refuse_occupied(const fs::path& path) {
  fail("{} is not nnferry's, but the package needs that name: move it away first", printable(path.native()));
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
    const std::string name = entry.path().filename();
    if (is_copy(entry) && !code.copies.contains(name) && !is_original(entry)) names.push_back(name);
  }
  return copies;
}

}  // namespace

void check_destination(const fs::path& out, bool force) {
  if (!is_occupied(out)) return;
  const std::string name = printable(out.native());
  if (!fs::is_directory(out)) fail("{} exists and is not a folder, so not even --force replaces it by a package", name);
  if (!fs::is_empty(out) && !is_package(out))
    fail("{} exists and nnferry did not write it, so not even --force replaces it", name);
  if (!force) fail("{} exists; pass --force to replace it", name);
}

void write_package(const Program& program, const fs::path& out, const Strings& sources, const WriteProgress& progress) {
  const Sources code = print_sources(program);
  const bool replaces = is_occupied(out);
  Strings names{"model.py", "__init__.py", "weights.safetensors"};
  const bool has_users_ops = is_occupied(out / "ops.py") && !head_holds(out / "ops.py", kSignature);
  if (!has_users_ops) names.emplace_back("ops.py");
  if (has_users_ops && !code.ops.empty()) refuse_occupied(out / "ops.py");
  const std::map<std::string, std::string> copies = plan_copies(code, out, names);
  Strings originals = sources;
  for (const auto& [name, original] : code.copies) originals.push_back(original);
  for (const std::string& name : names) {
    protect_sources(out / name, originals);
    if (fs::is_directory(out / name))
      fail("{} is a folder that nnferry did not write", printable((out / name).native()));
  }

  if (progress) progress(0, 0);
  // Inside an existing package, so that a link or a mount point there cannot put the files on another file system.
  Staging staging(replaces ? out / names.front() : out);
  write_file(staging.folder() / "__init__.py", {owned_bytes(code.init)});
  write_file(staging.folder() / "model.py", {owned_bytes(code.model)});
  if (!code.ops.empty()) write_file(staging.folder() / "ops.py", {owned_bytes(code.ops)});
  for (const auto& [name, text] : copies) write_file(staging.folder() / name, {owned_bytes(text)});
  write_file(staging.folder() / "weights.safetensors", safetensors_parts(program.tensors), progress);
  if (replaces) {
    staging.publish_files(out, names);
    remove_compiled(out, names);
  } else {
    staging.publish_folder(out);
  }
}

}  // namespace nnferry::pytorch

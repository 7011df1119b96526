#include "nnferry/torch/package.h"

#include <algorithm>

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
  if (has_users_ops && !code.ops.empty()) {
    fail("{} is not nnferry's, but the package needs that name: move it away first",
         printable((out / "ops.py").native()));
  }
  for (const std::string& name : names) {
    protect_sources(out / name, sources);
    if (fs::is_directory(out / name))
      fail("{} is a folder that nnferry did not write", printable((out / name).native()));
  }

  if (progress) progress(0, 0);
  // Inside an existing package, so that a link or a mount point there cannot put the files on another file system.
  Staging staging(replaces ? out / names.front() : out);
  write_file(staging.folder() / "__init__.py", {owned_bytes(code.init)});
  write_file(staging.folder() / "model.py", {owned_bytes(code.model)});
  if (!code.ops.empty()) write_file(staging.folder() / "ops.py", {owned_bytes(code.ops)});
  write_file(staging.folder() / "weights.safetensors", safetensors_parts(program.tensors), progress);
  if (replaces) {
    staging.publish_files(out, names);
    remove_compiled(out, names);
  } else {
    staging.publish_folder(out);
  }
}

}  // namespace nnferry::pytorch

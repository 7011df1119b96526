#include "nnferry/io/sibling.h"

#include <algorithm>
#include <system_error>

#include "nnferry/graph/error.h"
#include "nnferry/io/file.h"

namespace nnferry {
namespace {

namespace fs = std::filesystem;

bool is_inside(const fs::path& folder, const fs::path& file) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

/// Whether `link` is a snapshot's entry in Hugging Face's cache, and `file` the blob that it stands for. Such an entry
/// leads to `REPOSITORY/blobs/HASH`, and that may lead on to `blobs/XX/HASH` beside the repository.
bool is_cached_blob(const fs::path& link, const fs::path& file) {
  std::error_code error;
  const fs::path target = link.parent_path() / fs::read_symlink(link, error);
  if (error) return false;
  const fs::path blobs = fs::canonical(target.parent_path(), error);
  const fs::path repository = blobs.parent_path();
  if (error || blobs.filename() != "blobs" || !is_inside(repository / "snapshots", link)) return false;
  const std::string shard = file.parent_path().filename().string();
  const bool is_shard = shard.size() == 2 && shard.find_first_not_of("0123456789abcdef") == std::string::npos;
  return file.parent_path() == blobs || (is_shard && file.parent_path() == repository.parent_path() / "blobs" / shard);
}

}  // namespace

fs::path sibling_file(const fs::path& model, const std::string& name, std::string_view what) {
  const auto refuse = [&] { fail("its {} {} lies outside the model's folder", what, printable(name)); };
  const fs::path relative = fs::path(name).lexically_normal();
  if (name.empty() || name.find('\0') != std::string::npos) fail("its {} has no valid file name", what);
  if (relative.has_root_path() || *relative.begin() == "..") refuse();

  const fs::path folder = fs::canonical(fs::absolute(model).parent_path());
  const fs::path linked_folder = fs::weakly_canonical(fs::absolute(model)).parent_path();
  std::error_code error;
  fs::path file = fs::canonical(folder / relative, error);
  if (error) file = fs::canonical(linked_folder / relative, error);
  if (error) fail("its {} file {} is missing", what, printable((folder / relative).string()));

  if (!is_inside(folder, file) && !is_inside(linked_folder, file) && !is_cached_blob(folder / relative, file)) refuse();
  if (file_head(file, std::ssize(kLfsPointer)) == kLfsPointer)
    fail("its {} file {} is a Git LFS pointer; fetch the file itself with `git lfs pull`", what, printable(name));
  return file;
}

}  // namespace nnferry

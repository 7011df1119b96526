#include "nnferry/io/file.h"

#include <algorithm>
#include <system_error>
#include <tuple>
#include <utility>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

/// Runs a call of the platform's, and names the file if that fails.
template <typename Call>
auto attempt(const char* verb, const std::filesystem::path& path, const Call& call) {
  try {
    return call();
  } catch (const std::system_error& error) {
    fail("cannot {} {}: {}", verb, printable(path.string()), error.code().message());
  }
}

class FileBytes final : public ByteSource {
 public:
  explicit FileBytes(const std::filesystem::path& path)
      : ByteSource(File::open(path).size()), path_(std::filesystem::absolute(path)) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override { File::open(path_).read(offset, out); }

  void read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const override {
    const File file = File::open(path_);
    for (const auto count = static_cast<std::size_t>(run); !out.empty(); offset += stride, out = out.subspan(count)) {
      file.read(offset, out.first(count));
    }
  }

  [[nodiscard]] std::optional<FilePosition> file_position() const override { return FilePosition{path_.string(), 0}; }

 private:
  std::filesystem::path path_;
};

}  // namespace

File File::open(const std::filesystem::path& path) {
  return {path, attempt("open", path, [&] { return platform::open_to_read(path); })};
}

File File::create(const std::filesystem::path& path) {
  return {path, attempt("create", path, [&] { return platform::create(path); })};
}

File::~File() {
  if (handle_ != platform::Handle::None) std::ignore = platform::close(handle_);
}

std::int64_t File::size() const {
  const std::int64_t size = attempt("examine", path_, [&] { return platform::size(handle_); });
  if (size < 0) fail("{} is not a regular file", printable(path_.string()));
  return size;
}

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const std::size_t count = attempt("read", path_, [&] { return platform::read(handle_, offset, out); });
    if (count == 0) fail("{} became shorter while it was being read", printable(path_.string()));
    offset += static_cast<std::int64_t>(count);
    out = out.subspan(count);
  }
}

void File::write(std::int64_t offset, std::span<const std::byte> data) const {
  while (!data.empty()) {
    const std::size_t count = attempt("write", path_, [&] { return platform::write(handle_, offset, data); });
    offset += static_cast<std::int64_t>(count);
    data = data.subspan(count);
  }
}

void File::reserve(std::int64_t size) const {
  if (size > 0) attempt("write", path_, [&] { platform::reserve(handle_, size); });
}

std::int64_t File::copy_from(const FilePosition& from, std::int64_t offset, std::int64_t size) const {
  const File source = open(from.path);
  std::int64_t done = 0;
  for (std::int64_t count = 1; done < size && count > 0; done += count)
    count = platform::copy(source.handle_, from.offset + done, handle_, offset + done, size - done);
  return done;
}

std::shared_ptr<const std::byte> File::map() const {
  return attempt("read", path_, [&] { return platform::map(handle_, static_cast<std::size_t>(size())); });
}

void File::close() {
  if (const std::error_code error = platform::close(std::exchange(handle_, platform::Handle::None)))
    fail("cannot write {}: {}", printable(path_.string()), error.message());
}

FolderLock::FolderLock(const std::filesystem::path& folder)
    : held_(attempt("open", folder, [&] { return platform::lock(folder); })) {}

void sync_to_disk(const std::filesystem::path& path) {
  attempt("write", path, [&] { platform::sync(path); });
}

Bytes file_bytes(const std::filesystem::path& path) { return std::make_shared<FileBytes>(path); }

std::string file_head(const std::filesystem::path& path, std::int64_t size) {
  const Bytes bytes = file_bytes(path);
  return slice_bytes(bytes, 0, std::min(bytes->size(), size))->read_all();
}

Paths files_at(const std::filesystem::path& source) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(source, ignored)) return {source};
  Paths files;
  for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(source)) {
    if (!entry.path().filename().string().starts_with('.') && entry.is_regular_file(ignored)) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace nnferry

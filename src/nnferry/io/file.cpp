#include "nnferry/io/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

/// For a longer write the kernel takes its cache in huge pages, and a virtual machine has given those back to its host.
/// Getting them again makes writing four times slower.
constexpr std::size_t kWriteBytes = std::size_t{128} << 10;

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

  [[nodiscard]] std::optional<FilePosition> file_position() const override { return FilePosition{path_, 0}; }

 private:
  std::filesystem::path path_;
};

}  // namespace

File::File(const std::filesystem::path& path, int flags, const char* verb)
    : path_(path), descriptor_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to(verb);
}

// Without O_NONBLOCK, opening a named pipe would wait for ever.
File File::open(const std::filesystem::path& path) { return {path, O_RDONLY | O_NONBLOCK, "open"}; }
File File::create(const std::filesystem::path& path) { return {path, O_WRONLY | O_CREAT | O_EXCL, "create"}; }

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void File::fail_to(const char* verb) const {
  const std::string cause = std::generic_category().message(errno);
  fail("cannot {} {}: {}", verb, printable(path_.native()), cause);
}

std::int64_t File::size() const {
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0) fail_to("examine");
  if (!S_ISREG(status.st_mode)) fail("{} is not a regular file", printable(path_.native()));
  return status.st_size;
}

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("read");
    if (count == 0) fail("{} became shorter while it was being read", printable(path_.native()));
    offset += count;
    out = out.subspan(static_cast<std::size_t>(count));
  }
}

void File::write(std::int64_t offset, std::span<const std::byte> data) const {
  while (!data.empty()) {
    const ssize_t count = ::pwrite(descriptor_, data.data(), std::min(data.size(), kWriteBytes), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to("write");
    offset += count;
    data = data.subspan(static_cast<std::size_t>(count));
  }
}

void File::reserve(std::int64_t size) const {
  if (size > 0 && ::fallocate(descriptor_, 0, 0, size) != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG)) {
    fail_to("write");
  }
}

bool File::copy_from(const FilePosition& from, std::int64_t offset, std::int64_t size) const {
  const File source = open(from.path);
  off64_t in = from.offset;
  off64_t out = offset;
  while (out < offset + size) {
    const auto left = static_cast<std::size_t>(offset + size - out);
    if (::copy_file_range(source.descriptor_, &in, descriptor_, &out, left, 0) <= 0) return false;
  }
  return true;
}

// EINVAL: the file system has no such promise to give.
void File::sync() const {
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to("write");
}

// Some network file systems lock no folders. That is no reason not to write there.
void File::lock() const {
  while (::flock(descriptor_, LOCK_EX) != 0 && errno == EINTR) {
  }
}

void File::close() {
  if (::close(std::exchange(descriptor_, -1)) != 0) fail_to("write");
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
    if (!entry.path().filename().native().starts_with('.') && entry.is_regular_file(ignored)) files.push_back(entry);
  }
  std::ranges::sort(files);
  return files;
}

}  // namespace nnferry

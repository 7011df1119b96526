#include "nnferry/io/platform/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <tuple>

#include "nnferry/io/platform/posix/calls.h"

namespace nnferry::platform {
namespace {

/// For a longer write the kernel takes its cache in huge pages, and a virtual machine has given those back to its host.
/// Getting them again makes writing four times slower.
constexpr std::size_t kWriteBytes = std::size_t{128} << 10;
/// macOS refuses to read 2 GB at once.
constexpr std::size_t kReadBytes = std::size_t{1} << 30;

Handle open_with(const std::filesystem::path& path, int flags) {
  return static_cast<Handle>(checked([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); }));
}

}  // namespace

// Without O_NONBLOCK, opening a named pipe would wait for ever.
Handle open_to_read(const std::filesystem::path& path) { return open_with(path, O_RDONLY | O_NONBLOCK); }
Handle create(const std::filesystem::path& path) { return open_with(path, O_WRONLY | O_CREAT | O_EXCL); }
std::error_code close(Handle file) { return ::close(descriptor(file)) == 0 ? std::error_code() : last_error(); }

std::int64_t size(Handle file) {
  struct stat status{};
  checked([&] { return ::fstat(descriptor(file), &status); });
  return S_ISREG(status.st_mode) ? status.st_size : -1;
}

std::size_t read(Handle file, std::int64_t offset, std::span<std::byte> out) {
  return checked([&] { return ::pread(descriptor(file), out.data(), std::min(out.size(), kReadBytes), offset); });
}

std::size_t write(Handle file, std::int64_t offset, std::span<const std::byte> data) {
  return checked([&] { return ::pwrite(descriptor(file), data.data(), std::min(data.size(), kWriteBytes), offset); });
}

std::shared_ptr<const std::byte> map(Handle file, std::size_t size) {
  void* start = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor(file), 0);
  if (start == MAP_FAILED) throw std::system_error(last_error());
  return {static_cast<const std::byte*>(start), [start, size](const std::byte* /*same*/) { ::munmap(start, size); }};
}

void sync(const std::filesystem::path& path) {
  const Handle file = open_to_read(path);
  const std::error_code error = flush(file) == 0 ? std::error_code() : last_error();
  std::ignore = close(file);
  // With these, the file system says that it has no such promise to give.
  if (error && error != std::errc::invalid_argument && error != std::errc::not_supported)
    throw std::system_error(error);
}

Handle lock(const std::filesystem::path& folder) {
  const Handle held = open_to_read(folder);
  while (::flock(descriptor(held), LOCK_EX) != 0 && errno == EINTR) {
  }
  return held;
}

void unlock(Handle held) { std::ignore = close(held); }

}  // namespace nnferry::platform

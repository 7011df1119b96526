#include "nnferry/io/platform/posix/calls.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "nnferry/io/platform/process.h"

namespace nnferry::platform {

std::int64_t copy(Handle source, std::int64_t from, Handle target, std::int64_t to, std::int64_t size) {
  off64_t in = from;
  off64_t out = to;
  return std::max<std::int64_t>(
      0, ::copy_file_range(descriptor(source), &in, descriptor(target), &out, static_cast<std::size_t>(size), 0));
}

void reserve(Handle file, std::int64_t size) {
  if (::fallocate(descriptor(file), 0, 0, size) != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    throw std::system_error(last_error());
}

std::error_code rename_exclusively(const std::filesystem::path& from, const std::filesystem::path& to) {
  const bool is_done = ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), RENAME_NOREPLACE) == 0;
  return is_done ? std::error_code() : last_error();
}

int flush(Handle file) { return ::fsync(descriptor(file)); }
char** environment() { return environ; }
std::filesystem::path own_executable() { return std::filesystem::read_symlink("/proc/self/exe"); }

}  // namespace nnferry::platform

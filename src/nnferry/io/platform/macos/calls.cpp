#include "nnferry/io/platform/posix/calls.h"

#include <crt_externs.h>
#include <fcntl.h>
#include <mach-o/dyld.h>
#include <unistd.h>

#include <cstdio>

#include "nnferry/io/platform/process.h"

namespace nnferry::platform {

// macOS copies only whole files.
std::int64_t copy(Handle /*source*/, std::int64_t /*from*/, Handle /*target*/, std::int64_t /*to*/,
                  std::int64_t /*size*/) {
  return 0;
}

void reserve(Handle file, std::int64_t size) {
  fstore_t space{.fst_flags = F_ALLOCATEALL, .fst_posmode = F_PEOFPOSMODE, .fst_offset = 0, .fst_length = size};
  if (::fcntl(descriptor(file), F_PREALLOCATE, &space) != 0 && (errno == ENOSPC || errno == EDQUOT || errno == EFBIG))
    throw std::system_error(last_error());
}

std::error_code rename_exclusively(const std::filesystem::path& from, const std::filesystem::path& to) {
  return ::renamex_np(from.c_str(), to.c_str(), RENAME_EXCL) == 0 ? std::error_code() : last_error();
}

// fsync alone leaves the data in the drive's cache. Network file systems offer nothing more.
int flush(Handle file) { return ::fcntl(descriptor(file), F_FULLFSYNC) == 0 ? 0 : ::fsync(descriptor(file)); }

char** environment() { return *::_NSGetEnviron(); }

std::filesystem::path own_executable() {
  std::uint32_t size = 0;
  ::_NSGetExecutablePath(nullptr, &size);
  std::vector<char> path(size);
  ::_NSGetExecutablePath(path.data(), &size);
  return std::filesystem::canonical(path.data());
}

}  // namespace nnferry::platform

#pragma once

#include <cerrno>
#include <system_error>

#include "nnferry/io/platform/files.h"

/// What the parts for Linux and macOS share.
namespace nnferry::platform {

inline int descriptor(Handle file) { return static_cast<int>(file); }
inline std::error_code last_error() { return {errno, std::generic_category()}; }

/// The result of a system call, which is made again after a signal. Throws if it fails.
template <typename Call>
auto checked(const Call& call) {
  while (true) {
    if (const auto result = call(); result >= 0) return result;
    if (errno != EINTR) throw std::system_error(last_error());
  }
}

/// The system's call that puts a file on the disk.
int flush(Handle file);
char** environment();

}  // namespace nnferry::platform

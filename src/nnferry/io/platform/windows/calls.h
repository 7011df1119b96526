#pragma once

#define WIN32_LEAN_AND_MEAN
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>

#include <memory>
#include <system_error>

// Microsoft's library would read a std::string as a path in the system's code page.
#ifndef __GLIBCXX__
#error "On Windows, nnferry needs MinGW's libstdc++, whose paths it can make UTF-8"
#endif

namespace nnferry::platform {

inline std::error_code last_error() { return {static_cast<int>(::GetLastError()), std::system_category()}; }

inline void check(bool is_done) {
  if (!is_done) throw std::system_error(last_error());
}

struct HandleCloser {
  void operator()(HANDLE handle) const { ::CloseHandle(handle); }
};
using OwnedHandle = std::unique_ptr<void, HandleCloser>;

}  // namespace nnferry::platform

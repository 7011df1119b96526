#include "nnferry/io/platform/files.h"

#include <algorithm>
#include <string>

#include "nnferry/io/platform/windows/calls.h"

namespace nnferry::platform {
namespace {

constexpr std::size_t kBytesAtOnce = std::size_t{16} << 20;

HANDLE system_handle(Handle file) { return reinterpret_cast<HANDLE>(file); }
Handle own_handle(HANDLE handle) { return static_cast<Handle>(reinterpret_cast<std::intptr_t>(handle)); }

/// Others may rename or remove the file meanwhile, as on other systems. The last flag lets it be a folder.
HANDLE open_with(const std::filesystem::path& path, DWORD access, DWORD creation) {
  const HANDLE handle = ::CreateFileW(path.c_str(), access, FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE,
                                      nullptr, creation, FILE_FLAG_BACKUP_SEMANTICS, nullptr);
  check(handle != INVALID_HANDLE_VALUE);
  return handle;
}

OVERLAPPED position(std::int64_t offset) {
  OVERLAPPED at{};
  at.Offset = static_cast<DWORD>(offset);
  at.OffsetHigh = static_cast<DWORD>(offset >> 32);
  return at;
}

BY_HANDLE_FILE_INFORMATION facts_of(HANDLE file) {
  BY_HANDLE_FILE_INFORMATION facts{};
  check(::GetFileInformationByHandle(file, &facts) != 0);
  return facts;
}

}  // namespace

Handle open_to_read(const std::filesystem::path& path) {
  return own_handle(open_with(path, GENERIC_READ, OPEN_EXISTING));
}

Handle create(const std::filesystem::path& path) { return own_handle(open_with(path, GENERIC_WRITE, CREATE_NEW)); }
std::error_code close(Handle file) {
  return ::CloseHandle(system_handle(file)) != 0 ? std::error_code() : last_error();
}

std::int64_t size(Handle file) {
  if (::GetFileType(system_handle(file)) != FILE_TYPE_DISK) return -1;
  const BY_HANDLE_FILE_INFORMATION facts = facts_of(system_handle(file));
  if ((facts.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) return -1;
  return (std::int64_t{facts.nFileSizeHigh} << 32) + facts.nFileSizeLow;
}

std::size_t read(Handle file, std::int64_t offset, std::span<std::byte> out) {
  OVERLAPPED at = position(offset);
  DWORD count = 0;
  const auto wanted = static_cast<DWORD>(std::min(out.size(), kBytesAtOnce));
  check(::ReadFile(system_handle(file), out.data(), wanted, &count, &at) != 0 || ::GetLastError() == ERROR_HANDLE_EOF);
  return count;
}

std::size_t write(Handle file, std::int64_t offset, std::span<const std::byte> data) {
  OVERLAPPED at = position(offset);
  DWORD count = 0;
  const auto wanted = static_cast<DWORD>(std::min(data.size(), kBytesAtOnce));
  check(::WriteFile(system_handle(file), data.data(), wanted, &count, &at) != 0);
  return count;
}

// Windows copies only whole files, or aligned blocks on a few file systems.
std::int64_t copy(Handle /*source*/, std::int64_t /*from*/, Handle /*target*/, std::int64_t /*to*/,
                  std::int64_t /*size*/) {
  return 0;
}

void reserve(Handle file, std::int64_t size) {
  FILE_ALLOCATION_INFO space{};
  space.AllocationSize.QuadPart = size;
  check(::SetFileInformationByHandle(system_handle(file), FileAllocationInfo, &space, sizeof space) != 0 ||
        ::GetLastError() != ERROR_DISK_FULL);
}

std::shared_ptr<const std::byte> map(Handle file, std::size_t size) {
  const OwnedHandle mapping(::CreateFileMappingW(system_handle(file), nullptr, PAGE_READONLY, 0, 0, nullptr));
  check(mapping != nullptr);
  const void* start = ::MapViewOfFile(mapping.get(), FILE_MAP_READ, 0, 0, size);
  check(start != nullptr);
  return {static_cast<const std::byte*>(start), [](const std::byte* view) { ::UnmapViewOfFile(view); }};
}

// A folder's entries are written through when they are renamed.
void sync(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return;
  check(::FlushFileBuffers(OwnedHandle(open_with(path, GENERIC_WRITE, OPEN_EXISTING)).get()) != 0);
}

std::error_code rename_exclusively(const std::filesystem::path& from, const std::filesystem::path& to) {
  // A virus scanner holds each new file open for a moment.
  for (DWORD pause = 1; ::MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_WRITE_THROUGH) == 0; pause *= 2) {
    const DWORD cause = ::GetLastError();
    if ((cause != ERROR_SHARING_VIOLATION && cause != ERROR_ACCESS_DENIED) || pause > 1000) return last_error();
    ::Sleep(pause);
  }
  return {};
}

// A folder cannot be locked, so a mutex is named after its identity.
Handle lock(const std::filesystem::path& folder) {
  const BY_HANDLE_FILE_INFORMATION facts = facts_of(OwnedHandle(open_with(folder, 0, OPEN_EXISTING)).get());
  std::wstring name = L"Global\\nnferry";
  for (const DWORD number : {facts.dwVolumeSerialNumber, facts.nFileIndexHigh, facts.nFileIndexLow})
    name += L'-' + std::to_wstring(number);
  const HANDLE mutex = ::CreateMutexW(nullptr, FALSE, name.c_str());
  if (mutex == nullptr) return Handle::None;
  ::WaitForSingleObject(mutex, INFINITE);
  return own_handle(mutex);
}

void unlock(Handle held) {
  if (held != Handle::None) ::ReleaseMutex(OwnedHandle(system_handle(held)).get());
}

}  // namespace nnferry::platform

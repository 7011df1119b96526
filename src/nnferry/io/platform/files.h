#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <system_error>

/// What the standard library cannot do with files. The build picks the folders here that fit the system. Failures are
/// thrown as `std::system_error`, without the path.
namespace nnferry::platform {

/// Of an open file or a lock.
enum class Handle : std::intptr_t { None = -1 };  // NOLINT(performance-enum-size): it holds the system's number.

Handle open_to_read(const std::filesystem::path& path);
/// Fails if the file exists.
Handle create(const std::filesystem::path& path);
/// Some file systems keep the errors of earlier writes until now.
std::error_code close(Handle file);

/// Negative unless it is a regular file.
std::int64_t size(Handle file);
/// These return how many bytes they moved, which may be fewer than were asked for. A read gives 0 at the end.
std::size_t read(Handle file, std::int64_t offset, std::span<std::byte> out);
std::size_t write(Handle file, std::int64_t offset, std::span<const std::byte> data);
/// Copies inside the kernel. Gives 0 where these two files do not allow that.
std::int64_t copy(Handle source, std::int64_t from, Handle target, std::int64_t to, std::int64_t size);
/// Sets disk space aside, where the file system can. Fails only if there is too little.
void reserve(Handle file, std::int64_t size);
/// The first `size` bytes, which must not be 0. They are read when they are touched, and outlast the handle.
std::shared_ptr<const std::byte> map(Handle file, std::size_t size);

/// Returns once a file's contents, or a folder's entries, would outlast a power cut.
void sync(const std::filesystem::path& path);
/// Renames a file or a folder in one step that fails if something stands at `to`. Not every file system can.
std::error_code rename_exclusively(const std::filesystem::path& from, const std::filesystem::path& to);

/// Waits until no other process holds this folder. Where the file system has no locks, it holds nothing.
Handle lock(const std::filesystem::path& folder);
void unlock(Handle held);

}  // namespace nnferry::platform

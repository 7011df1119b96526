#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "nnferry/graph/bytes.h"
#include "nnferry/io/platform/files.h"

namespace nnferry {

/// An open file, read and written by position, so that threads can share it. Errors name its path.
class File {
 public:
  static File open(const std::filesystem::path& path);
  /// Fails if the file exists.
  static File create(const std::filesystem::path& path);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  /// Fails unless it is a regular file.
  [[nodiscard]] std::int64_t size() const;
  void read(std::int64_t offset, std::span<std::byte> out) const;
  void write(std::int64_t offset, std::span<const std::byte> data) const;
  /// Sets disk space aside, which finds a full disk early and makes the writes cheaper.
  void reserve(std::int64_t size) const;
  /// Copies inside the kernel, as far as these two files allow that. Returns how many bytes it copied.
  [[nodiscard]] std::int64_t copy_from(const FilePosition& from, std::int64_t offset, std::int64_t size) const;
  /// All of it as memory, for a parser that jumps about. Only the pages that are touched are read.
  [[nodiscard]] std::shared_ptr<const std::byte> map() const;
  /// Reports the errors that some file systems keep until now.
  void close();

 private:
  File(std::filesystem::path path, platform::Handle handle) : path_(std::move(path)), handle_(handle) {}

  std::filesystem::path path_;
  platform::Handle handle_;
};

/// Waits until no other conversion holds the folder, and then holds it. Some network file systems lock no folders,
/// which is no reason not to write there.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() { platform::unlock(held_); }

 private:
  platform::Handle held_;
};

/// Returns once a file's contents, or a folder's entries, would outlast a power cut.
void sync_to_disk(const std::filesystem::path& path);

/// The contents of a file, which stay on disk. It is open only during a read, so a model may have thousands.
Bytes file_bytes(const std::filesystem::path& path);
/// The first `size` bytes of a file, or all of a shorter one.
std::string file_head(const std::filesystem::path& path, std::int64_t size);

using Paths = std::vector<std::filesystem::path>;

/// The visible files in the folder `source`, sorted, or else `source` itself.
Paths files_at(const std::filesystem::path& source);

/// How the text starts that Git leaves in place of a large file which it has not fetched.
inline constexpr std::string_view kLfsPointer = "version https://git-lfs";

}  // namespace nnferry

#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace nnferry {

/// Where in a file a run of bytes starts.
struct FilePosition {
  std::string path;
  std::int64_t offset = 0;
};

/// Immutable bytes that are produced on demand, piece by piece. Safe to read from several threads.
class ByteSource {
 public:
  explicit ByteSource(std::int64_t size, int depth = 0) : size_(size), depth_(depth) {}
  virtual ~ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;

  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Through how many views a read passes.
  [[nodiscard]] int depth() const { return depth_; }
  [[nodiscard]] std::string read_all() const;

  virtual void read(std::int64_t offset, std::span<std::byte> out) const = 0;
  /// Fills `out` with runs of `run` bytes that start `stride` apart.
  virtual void read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const;
  /// Reads are cheapest when they start and end at a multiple of this.
  [[nodiscard]] virtual std::int64_t granule() const { return 1; }
  /// Set when the bytes stand in a file as they are, so that the kernel can copy them.
  [[nodiscard]] virtual std::optional<FilePosition> file_position() const { return std::nullopt; }

 private:
  std::int64_t size_;
  int depth_;
};

using Bytes = std::shared_ptr<const ByteSource>;

Bytes owned_bytes(std::string data);
/// Throws unless the range lies inside `whole`.
Bytes slice_bytes(Bytes whole, std::int64_t offset, std::int64_t size);
Bytes concat_bytes(std::vector<Bytes> parts);
/// The depth of a view of all of `parts`.
int depth_above(const std::vector<Bytes>& parts);

/// Compares a few bytes first: different weights differ there.
bool has_same_bytes(const ByteSource& a, const ByteSource& b);

}  // namespace nnferry

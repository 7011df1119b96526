#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <vector>

#include "nnferry/graph/bytes.h"

/// What the views are made of.
namespace nnferry::view {

inline std::span<std::byte> bytes_at(std::byte* data, std::int64_t size) {
  return {data, static_cast<std::size_t>(size)};
}

inline auto scratch_of(std::int64_t size) {
  return std::make_unique_for_overwrite<std::byte[]>(static_cast<std::size_t>(size));
}

/// A view that produces whole rows; reads that start or end inside one are cut from it.
class RowView : public ByteSource {
 public:
  RowView(const std::vector<Bytes>& sources, std::int64_t size, std::int64_t row_bytes)
      : ByteSource(size, depth_above(sources)), row_bytes_(row_bytes) {}

  void read(std::int64_t offset, std::span<std::byte> out) const final {
    while (!out.empty()) {
      const std::int64_t within = offset % row_bytes_;
      const std::int64_t whole_rows = within == 0 ? std::ssize(out) / row_bytes_ : 0;
      std::int64_t done = whole_rows * row_bytes_;
      if (whole_rows > 0) {
        read_rows(offset / row_bytes_, whole_rows, out.data());
      } else {
        const auto row = scratch_of(row_bytes_);
        read_rows(offset / row_bytes_, 1, row.get());
        done = std::min(row_bytes_ - within, std::ssize(out));
        std::memcpy(out.data(), row.get() + within, static_cast<std::size_t>(done));
      }
      offset += done;
      out = out.subspan(static_cast<std::size_t>(done));
    }
  }

  [[nodiscard]] std::int64_t granule() const final { return row_bytes_; }

 protected:
  virtual void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const = 0;

 private:
  std::int64_t row_bytes_;
};

}  // namespace nnferry::view

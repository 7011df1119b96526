#include "nnferry/graph/bytes.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

class OwnedBytes final : public ByteSource {
 public:
  explicit OwnedBytes(std::string data) : ByteSource(std::ssize(data)), data_(std::move(data)) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    if (!out.empty()) std::memcpy(out.data(), data_.data() + offset, out.size());
  }

 private:
  std::string data_;
};

class SlicedBytes final : public ByteSource {
 public:
  SlicedBytes(Bytes whole, std::int64_t start, std::int64_t size)
      : ByteSource(size, whole->depth() + 1), whole_(std::move(whole)), start_(start) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override { whole_->read(start_ + offset, out); }

  void read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const override {
    whole_->read_runs(start_ + offset, run, stride, out);
  }

  [[nodiscard]] std::optional<FilePosition> file_position() const override {
    std::optional<FilePosition> position = whole_->file_position();
    if (position) position->offset += start_;
    return position;
  }

 private:
  Bytes whole_;
  std::int64_t start_;
};

class JoinedBytes final : public ByteSource {
 public:
  JoinedBytes(std::vector<Bytes> parts, std::vector<std::int64_t> ends)
      : ByteSource(ends.back(), depth_above(parts)), parts_(std::move(parts)), ends_(std::move(ends)) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    for (auto i = static_cast<std::size_t>(std::ranges::upper_bound(ends_, offset) - ends_.begin()); !out.empty();
         ++i) {
      const std::int64_t left = ends_[i] - offset;
      const std::size_t count = std::min(out.size(), static_cast<std::size_t>(left));
      parts_[i]->read(parts_[i]->size() - left, out.first(count));
      offset += static_cast<std::int64_t>(count);
      out = out.subspan(count);
    }
  }

 private:
  std::vector<Bytes> parts_;
  std::vector<std::int64_t> ends_;
};

}  // namespace

std::string ByteSource::read_all() const {
  std::string data(static_cast<std::size_t>(size_), '\0');
  if (size_ > 0) read(0, std::as_writable_bytes(std::span(data)));
  return data;
}

void ByteSource::read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const {
  for (const auto count = static_cast<std::size_t>(run); !out.empty(); offset += stride, out = out.subspan(count)) {
    read(offset, out.first(count));
  }
}

Bytes owned_bytes(std::string data) { return std::make_shared<OwnedBytes>(std::move(data)); }

Bytes slice_bytes(Bytes whole, std::int64_t offset, std::int64_t size) {
  if (offset < 0 || size < 0 || offset > whole->size() || size > whole->size() - offset) {
    fail("{} bytes are needed from offset {}, but there are only {} in all", size, offset, whole->size());
  }
  if (size == whole->size()) return whole;
  return std::make_shared<SlicedBytes>(std::move(whole), offset, size);
}

int depth_above(const std::vector<Bytes>& parts) {
  int depth = 0;
  for (const Bytes& part : parts) depth = std::max(depth, part->depth());
  return depth + 1;
}

Bytes concat_bytes(std::vector<Bytes> parts) {
  if (parts.empty()) return owned_bytes({});
  if (parts.size() == 1) return parts.front();
  std::vector<std::int64_t> ends;
  ends.reserve(parts.size());
  for (const Bytes& part : parts) ends.push_back((ends.empty() ? 0 : ends.back()) + part->size());
  return std::make_shared<JoinedBytes>(std::move(parts), std::move(ends));
}

bool has_same_bytes(const ByteSource& a, const ByteSource& b) {
  if (a.size() != b.size()) return false;
  constexpr std::int64_t kLargestPiece = std::int64_t{4} << 20;
  const std::int64_t granule = std::max(a.granule(), b.granule());
  std::vector<std::byte> left;
  std::vector<std::byte> right;
  for (std::int64_t done = 0, step = granule * std::max<std::int64_t>(1, 256 / granule); done < a.size();) {
    left.resize(static_cast<std::size_t>(std::min(step, a.size() - done)));
    right.resize(left.size());
    a.read(done, left);
    b.read(done, right);
    if (std::memcmp(left.data(), right.data(), left.size()) != 0) return false;
    done += step;
    step = granule * std::max<std::int64_t>(1, kLargestPiece / granule);
  }
  return true;
}

}  // namespace nnferry

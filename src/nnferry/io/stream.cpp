#include "nnferry/io/stream.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <memory>

#include "nnferry/io/file.h"

namespace nnferry {
namespace {

/// Holds most layers' weights whole, which lets a transposition read its source in order.
constexpr std::int64_t kPieceBytes = std::int64_t{32} << 20;
/// Parts below this are written together with their neighbours.
constexpr std::int64_t kSmallBytes = std::int64_t{64} << 10;

struct Piece {
  Bytes source;
  std::int64_t from;
  std::int64_t size;
  std::int64_t to;
};

std::vector<Piece> cut_into_pieces(const std::vector<Bytes>& parts) {
  std::vector<Piece> pieces;
  std::int64_t position = 0;
  const auto is_large = [](const Bytes& part) { return part->size() >= kSmallBytes; };
  for (auto part = parts.begin(); part != parts.end();) {
    const auto end = is_large(*part) ? part + 1 : std::find_if(part, parts.end(), is_large);
    const Bytes source = concat_bytes({part, end});
    part = end;
    const std::int64_t granule = source->granule();
    const std::int64_t step = std::max(granule, kPieceBytes / granule * granule);
    for (std::int64_t from = 0; from < source->size(); from += step) {
      pieces.push_back({source, from, std::min(step, source->size() - from), position + from});
    }
    position += source->size();
  }
  return pieces;
}

class PieceWriter {
 public:
  PieceWriter(const File& file, std::int64_t largest) : file_(&file), largest_(static_cast<std::size_t>(largest)) {}

  void write(const Piece& piece) {
    if (std::optional<FilePosition> position = piece.source->file_position()) {
      position->offset += piece.from;
      if (file_->copy_from(*position, piece.to, piece.size)) return;
    }
    const auto size = static_cast<std::size_t>(piece.size);
    if (!buffer_) buffer_ = std::make_unique_for_overwrite<std::byte[]>(largest_);
    piece.source->read(piece.from, {buffer_.get(), size});
    file_->write(piece.to, {buffer_.get(), size});
  }

 private:
  const File* file_;
  std::size_t largest_;
  std::unique_ptr<std::byte[]> buffer_;
};

}  // namespace

void write_file(const std::filesystem::path& path, const std::vector<Bytes>& parts, const WriteProgress& progress) {
  const std::vector<Piece> pieces = cut_into_pieces(parts);
  const std::int64_t total = pieces.empty() ? 0 : pieces.back().to + pieces.back().size;
  const std::int64_t largest = pieces.empty() ? 0 : std::ranges::max(pieces, {}, &Piece::size).size;
  File file = File::create(path);
  file.reserve(total);

  std::atomic<std::size_t> next = 0;
  std::atomic<std::int64_t> done = 0;
  const auto work = [&](bool reports) {
    PieceWriter writer(file, largest);
    try {
      for (std::size_t index = next++; index < pieces.size(); index = next++) {
        writer.write(pieces[index]);
        done += pieces[index].size;
        if (reports && progress) progress(done, total);
      }
    } catch (...) {
      next = pieces.size();
      throw;
    }
  };
  // Writes to one file take turns in the kernel, so two threads are enough: one transposes while the other writes.
  std::future<void> helper = std::async(total > kSmallBytes ? std::launch::async : std::launch::deferred, work, false);
  work(true);
  helper.get();
  file.close();
  if (progress) progress(total, total);
}

}  // namespace nnferry

#include "nnferry/io/stream.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>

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

/// Two threads fetch pieces at once, and write them strictly in order. The kernel would make them take turns anyway,
/// and the mount of a cloud bucket takes no other order.
class Turns {
 public:
  /// False if the work was given up.
  bool wait_for(std::size_t piece) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_given_up_ || written_ == piece; });
    return !is_given_up_;
  }

  void end(bool is_failure) {
    const std::scoped_lock lock(mutex_);
    ++written_;
    is_given_up_ = is_given_up_ || is_failure;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t written_ = 0;
  bool is_given_up_ = false;
};

class PieceWriter {
 public:
  PieceWriter(const File& file, std::int64_t largest) : file_(&file), largest_(static_cast<std::size_t>(largest)) {}

  /// Does what need not wait for the piece's turn.
  void prepare(const Piece& piece) {
    position_ = can_copy_ ? piece.source->file_position() : std::nullopt;
    if (!position_) fetch(piece, 0);
  }

  void write(const Piece& piece) {
    std::int64_t copied = 0;
    if (position_) {
      copied = file_->copy_from({position_->path, position_->offset + piece.from}, piece.to, piece.size);
      can_copy_ = copied == piece.size;
      if (can_copy_) return;
      fetch(piece, copied);
    }
    file_->write(piece.to + copied, {buffer_.get(), static_cast<std::size_t>(piece.size - copied)});
  }

 private:
  void fetch(const Piece& piece, std::int64_t skipped) {
    if (!buffer_) buffer_ = std::make_unique_for_overwrite<std::byte[]>(largest_);
    piece.source->read(piece.from + skipped, {buffer_.get(), static_cast<std::size_t>(piece.size - skipped)});
  }

  const File* file_;
  std::size_t largest_;
  std::unique_ptr<std::byte[]> buffer_;
  std::optional<FilePosition> position_;
  bool can_copy_ = true;
};

}  // namespace

void write_file(const std::filesystem::path& path, const std::vector<Bytes>& parts, const WriteProgress& progress) {
  const std::vector<Piece> pieces = cut_into_pieces(parts);
  const std::int64_t total = pieces.empty() ? 0 : pieces.back().to + pieces.back().size;
  const std::int64_t largest = pieces.empty() ? 0 : std::ranges::max(pieces, {}, &Piece::size).size;
  File file = File::create(path);
  file.reserve(total);

  std::atomic<std::size_t> next = 0;
  Turns turns;
  const auto work = [&](bool reports) {
    PieceWriter writer(file, largest);
    try {
      for (std::size_t index = next++; index < pieces.size(); index = next++) {
        writer.prepare(pieces[index]);
        if (!turns.wait_for(index)) return;
        writer.write(pieces[index]);
        turns.end(false);
        if (reports && progress) progress(pieces[index].to + pieces[index].size, total);
      }
    } catch (...) {
      turns.end(true);
      throw;
    }
  };
  std::future<void> helper = std::async(total > kSmallBytes ? std::launch::async : std::launch::deferred, work, false);
  work(true);
  helper.get();
  file.close();
  if (progress) progress(total, total);
}

}  // namespace nnferry

#include "nnferry/io/checksum.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <future>
#include <span>
#include <vector>

namespace nnferry {
namespace {

static_assert(std::endian::native == std::endian::little);

/// A block fits the L2 cache, and its lanes keep the multiplier busy.
constexpr std::int64_t kBlockBytes = std::int64_t{256} << 10;
constexpr std::size_t kLanes = 8;

/// Reversible in either argument, so a change of one word always shows.
std::uint64_t mix(std::uint64_t state, std::uint64_t word) { return std::rotl(state ^ word, 29) * 0x9E3779B97F4A7C15U; }

std::uint64_t sum_of_blocks(const ByteSource& bytes, std::int64_t first, std::int64_t end) {
  std::vector<std::uint64_t> words;
  std::uint64_t total = 0;
  for (std::int64_t block = first; block < end; ++block) {
    const auto size = static_cast<std::size_t>(std::min(kBlockBytes, bytes.size() - (block * kBlockBytes)));
    const std::size_t count = (size + (8 * kLanes) - 1) / (8 * kLanes) * kLanes;
    if (size != 8 * words.size()) words.assign(count, 0);
    bytes.read(block * kBlockBytes, std::as_writable_bytes(std::span(words)).first(size));
    std::array<std::uint64_t, kLanes> lanes{};
    for (const std::uint64_t* word = words.data(); word != words.data() + count;) {
#pragma GCC unroll 8
      for (std::uint64_t& lane : lanes) lane = mix(lane, *word++);
    }
    std::uint64_t state = mix(block, 1);
    for (const std::uint64_t lane : lanes) state = mix(state, lane);
    total += state;
  }
  return total;
}

}  // namespace

std::string checksum(const ByteSource& bytes) {
  const std::int64_t blocks = (bytes.size() + kBlockBytes - 1) / kBlockBytes;
  std::future<std::uint64_t> first_half = std::async(blocks > 8 ? std::launch::async : std::launch::deferred,
                                                     sum_of_blocks, std::cref(bytes), 0, blocks / 2);
  const std::uint64_t second_half = sum_of_blocks(bytes, blocks / 2, blocks);
  return fmt::format("{:016x}", mix(first_half.get() + second_half, bytes.size()));
}

}  // namespace nnferry

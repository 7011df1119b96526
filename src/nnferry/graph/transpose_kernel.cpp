#include "nnferry/graph/transpose_kernel.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace nnferry {
namespace {

// 16-byte vectors are in the baseline of x86-64 and of AArch64, so one binary serves every processor.
constexpr std::size_t kVectorBytes = 16;
constexpr std::int64_t kCacheLine = 64;

template <typename Cell>
struct Block {
  using Vector [[gnu::vector_size(kVectorBytes)]] = Cell;
  static constexpr std::size_t kLanes = kVectorBytes / sizeof(Cell);

  template <std::size_t From, std::size_t... Lane>
  static Vector interleave(Vector a, Vector b, std::index_sequence<Lane...> /*lanes*/) {
    return __builtin_shufflevector(a, b, (From + (Lane / 2) + ((Lane % 2) * kLanes))...);
  }

  /// Transposes `kLanes` rows of one vector each. That takes log2(kLanes) perfect shuffles.
  static void transpose(const std::byte* in, std::int64_t in_stride, std::byte* out, std::int64_t out_stride) {
    Vector rows[kLanes];
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes; ++i, in += in_stride) std::memcpy(&rows[i], in, kVectorBytes);
#pragma GCC unroll 4
    for (std::size_t round = 1; round < kLanes; round *= 2) {
      Vector next[kLanes];
#pragma GCC unroll 8
      for (std::size_t i = 0; i < kLanes / 2; ++i) {
        next[2 * i] = interleave<0>(rows[i], rows[i + (kLanes / 2)], std::make_index_sequence<kLanes>{});
        next[(2 * i) + 1] = interleave<kLanes / 2>(rows[i], rows[i + (kLanes / 2)], std::make_index_sequence<kLanes>{});
      }
#pragma GCC unroll 16
      for (std::size_t i = 0; i < kLanes; ++i) rows[i] = next[i];
    }
#pragma GCC unroll 16
    for (std::size_t i = 0; i < kLanes; ++i, out += out_stride) std::memcpy(out, &rows[i], kVectorBytes);
  }
};

void transpose_plainly(const CellGrid& grid, const std::byte* in, std::int64_t in_stride, std::byte* out,
                       std::int64_t out_stride) {
  for (std::int64_t column = 0; column < grid.columns; ++column) {
    for (std::int64_t row = 0; row < grid.rows; ++row) {
      std::memcpy(out + (column * out_stride) + (row * grid.cell_bytes),
                  in + (row * in_stride) + (column * grid.cell_bytes), static_cast<std::size_t>(grid.cell_bytes));
    }
  }
}

template <typename Cell>
void transpose_tiled(const CellGrid& grid, const std::byte* in, std::int64_t in_stride, std::byte* out,
                     std::int64_t out_stride) {
  constexpr auto kLanes = static_cast<std::int64_t>(Block<Cell>::kLanes);
  constexpr auto kCell = static_cast<std::int64_t>(sizeof(Cell));
  constexpr std::int64_t kTile = kCacheLine / kCell;
  const std::int64_t rows = grid.rows / kLanes * kLanes;
  const std::int64_t columns = grid.columns / kLanes * kLanes;
  for (std::int64_t left = 0; left < columns; left += kTile) {
    for (std::int64_t top = 0; top < rows; top += kTile) {
      for (std::int64_t column = left; column < std::min(left + kTile, columns); column += kLanes) {
        for (std::int64_t row = top; row < std::min(top + kTile, rows); row += kLanes) {
          Block<Cell>::transpose(in + (row * in_stride) + (column * kCell), in_stride,
                                 out + (column * out_stride) + (row * kCell), out_stride);
        }
      }
    }
  }
  transpose_plainly({grid.rows - rows, grid.columns, kCell}, in + (rows * in_stride), in_stride, out + (rows * kCell),
                    out_stride);
  transpose_plainly({rows, grid.columns - columns, kCell}, in + (columns * kCell), in_stride,
                    out + (columns * out_stride), out_stride);
}

}  // namespace

void transpose_cells(const CellGrid& grid, const std::byte* in, std::int64_t in_stride, std::byte* out,
                     std::int64_t out_stride) {
  auto* kernel = &transpose_plainly;
  if (grid.cell_bytes == 1) kernel = &transpose_tiled<std::uint8_t>;
  if (grid.cell_bytes == 2) kernel = &transpose_tiled<std::uint16_t>;
  if (grid.cell_bytes == 4) kernel = &transpose_tiled<std::uint32_t>;
  if (grid.cell_bytes == 8) kernel = &transpose_tiled<std::uint64_t>;
  kernel(grid, in, in_stride, out, out_stride);
}

}  // namespace nnferry

#pragma once

#include <cstddef>
#include <cstdint>

namespace nnferry {

struct CellGrid {
  std::int64_t rows;
  std::int64_t columns;
  std::int64_t cell_bytes;
};

/// Writes the transpose of the grid at `in` to `out`. Strides are the bytes from one row to the next.
void transpose_cells(const CellGrid& grid, const std::byte* in, std::int64_t in_stride, std::byte* out,
                     std::int64_t out_stride);

}  // namespace nnferry

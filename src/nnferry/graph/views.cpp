#include "nnferry/graph/views.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "nnferry/graph/element.h"
#include "nnferry/graph/row_view.h"
#include "nnferry/graph/transpose_kernel.h"

namespace nnferry::view {
namespace {

/// Source bytes that a view holds at a time: about half of a core's L2 cache.
constexpr std::int64_t kScratchBytes = std::int64_t{512} << 10;

std::int64_t product(const Ints& dims, std::int64_t begin, std::int64_t end) {
  return element_count({dims.begin() + begin, dims.begin() + end});
}

/// A stack of `rows` by `columns` matrices, each transposed.
class Transposed final : public RowView {
 public:
  Transposed(Bytes source, std::int64_t rows, std::int64_t columns, std::int64_t cell_bytes)
      : RowView({source}, source->size(), rows * cell_bytes),
        source_(std::move(source)),
        rows_(rows),
        columns_(columns),
        cell_(cell_bytes) {}

 private:
  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    while (count > 0) {
      const std::int64_t width = std::min(count, columns_ - (first % columns_));
      read_columns(first / columns_, first % columns_, width, out);
      first += width;
      count -= width;
      out += width * rows_ * cell_;
    }
  }

  void read_columns(std::int64_t matrix, std::int64_t column, std::int64_t width, std::byte* out) const {
    const std::int64_t run = width * cell_;
    const std::int64_t stride = columns_ * cell_;
    // A band is a multiple of 16 rows, so that each visit to an output row fills whole cache lines.
    const std::int64_t band = std::min(rows_, std::max<std::int64_t>(16, kScratchBytes / run / 16 * 16));
    const auto scratch = scratch_of(band * run);
    for (std::int64_t row = 0; row < rows_; row += band) {
      const std::int64_t height = std::min(band, rows_ - row);
      const std::int64_t start = (((matrix * rows_) + row) * stride) + (column * cell_);
      if (run == stride) {
        source_->read(start, bytes_at(scratch.get(), height * run));
      } else {
        source_->read_runs(start, run, stride, bytes_at(scratch.get(), height * run));
      }
      transpose_cells({.rows = height, .columns = width, .cell_bytes = cell_}, scratch.get(), run, out + (row * cell_),
                      rows_ * cell_);
    }
  }

  Bytes source_;
  std::int64_t rows_;
  std::int64_t columns_;
  std::int64_t cell_;
};

/// The same stretch of each row of the source.
class Columns final : public RowView {
 public:
  Columns(Bytes source, std::int64_t stride, std::int64_t start, std::int64_t run)
      : RowView({source}, source->size() / stride * run, run),
        source_(std::move(source)),
        stride_(stride),
        start_(start) {}

  /// A transposition reads a stretch of each row.
  void read_runs(std::int64_t offset, std::int64_t run, std::int64_t stride, std::span<std::byte> out) const override {
    const std::int64_t within = offset % granule();
    if (stride != granule() || within + run > granule()) return RowView::read_runs(offset, run, stride, out);
    source_->read_runs((offset / granule() * stride_) + start_ + within, run, stride_, out);
  }

 private:
  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    source_->read_runs((first * stride_) + start_, granule(), stride_, bytes_at(out, count * granule()));
  }

  Bytes source_;
  std::int64_t stride_;
  std::int64_t start_;
};

/// Sources of `rows` rows each, side by side.
class Interleaved final : public RowView {
 public:
  Interleaved(std::vector<Bytes> parts, std::int64_t size, std::int64_t rows)
      : RowView(parts, size, size / rows), parts_(std::move(parts)), rows_(rows) {}

 private:
  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    for (const Bytes& part : parts_) {
      const std::int64_t run = part->size() / rows_;
      if (run == 0) continue;
      const auto scratch = scratch_of(count * run);
      part->read(first * run, bytes_at(scratch.get(), count * run));
      for (std::int64_t row = 0; row < count; ++row) {
        std::memcpy(out + (row * granule()), scratch.get() + (row * run), static_cast<std::size_t>(run));
      }
      out += run;
    }
  }

  std::vector<Bytes> parts_;
  std::int64_t rows_;
};

class Converted final : public RowView {
 public:
  Converted(Tensor source, DType to)
      : RowView({source.bytes()}, byte_count(to, source.size()), byte_count(to, 1)),
        source_(std::move(source)),
        to_(to) {}

 private:
  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    constexpr std::int64_t kGroup = 4;  // So many elements of any packed type end on a byte boundary.
    const DType from = source_.dtype();
    const std::int64_t skipped = first % kGroup;
    const std::int64_t size = byte_count(from, skipped + count);
    const auto scratch = scratch_of(size);
    source_.bytes()->read(byte_count(from, first - skipped), bytes_at(scratch.get(), size));
    const bool to_float = is_float(to_);
    for (std::int64_t i = 0; i < count; ++i) {
      if (to_float) {
        store_float(to_, out, i, load_float(from, scratch.get(), skipped + i));
      } else {
        store_int(to_, out, i, load_int(from, scratch.get(), skipped + i));
      }
    }
  }

  Tensor source_;
  DType to_;
};

class Scaled final : public RowView {
 public:
  Scaled(Tensor source, Floats factors, std::int64_t run)
      : RowView({source.bytes()}, source.bytes()->size(), byte_count(source.dtype(), 1)),
        source_(std::move(source)),
        factors_(std::move(factors)),
        run_(run) {}

 private:
  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    const DType dtype = source_.dtype();
    source_.bytes()->read(first * granule(), bytes_at(out, count * granule()));
    for (std::int64_t i = 0; i < count;) {
      const std::int64_t index = (first + i) / run_;
      const double factor = factors_[index % std::ssize(factors_)];
      for (const std::int64_t end = std::min(count, ((index + 1) * run_) - first); i < end; ++i)
        store_float(dtype, out, i, load_float(dtype, out, i) * factor);
    }
  }

  Tensor source_;
  Floats factors_;
  std::int64_t run_;
};

}  // namespace

bool is_addressable(const Tensor& tensor) { return tensor.dtype() != DType::String && !is_packed(tensor.dtype()); }

Tensor transpose(const Tensor& tensor, const Ints& permutation) {
  // Brings each run of axes to its place in turn, which is one transposition of a stack of matrices.
  Ints order = iota(tensor.rank());
  Ints dims = tensor.dims();
  Bytes bytes = tensor.bytes();
  for (std::int64_t place = 0; place < tensor.rank(); ++place) {
    const auto wanted = permutation.begin() + place;
    const auto found = std::ranges::find(order, *wanted);
    const std::int64_t begin = found - order.begin();
    const std::int64_t end = std::mismatch(found, order.end(), wanted, permutation.end()).first - order.begin();
    const std::int64_t rows = product(dims, place, begin);
    const std::int64_t columns = product(dims, begin, end);
    if (rows > 1 && columns > 1 && tensor.size() > 0) {
      const std::int64_t cell_bytes = byte_count(tensor.dtype(), product(dims, end, tensor.rank()));
      bytes = std::make_shared<Transposed>(std::move(bytes), rows, columns, cell_bytes);
    }
    std::rotate(order.begin() + place, order.begin() + begin, order.begin() + end);
    std::rotate(dims.begin() + place, dims.begin() + begin, dims.begin() + end);
  }
  return {tensor.dtype(), std::move(dims), std::move(bytes)};
}

Tensor slice(const Tensor& tensor, std::int64_t axis, std::int64_t begin, std::int64_t end) {
  Ints dims = tensor.dims();
  const std::int64_t step = byte_count(tensor.dtype(), product(dims, axis + 1, tensor.rank()));
  const std::int64_t stride = step * std::exchange(dims[axis], end - begin);
  if (element_count(dims) == 0) return {tensor.dtype(), dims, owned_bytes({})};
  const std::int64_t run = (end - begin) * step;
  if (product(dims, 0, axis) == 1) return {tensor.dtype(), dims, slice_bytes(tensor.bytes(), begin * step, run)};
  return {tensor.dtype(), dims, std::make_shared<Columns>(tensor.bytes(), stride, begin * step, run)};
}

Tensor concat(const std::vector<Tensor>& tensors, std::int64_t axis) {
  const DType dtype = tensors.front().dtype();
  Ints dims = tensors.front().dims();
  dims[axis] = 0;
  std::vector<Bytes> parts;
  for (const Tensor& tensor : tensors) {
    dims[axis] += tensor.dims()[axis];
    parts.push_back(tensor.bytes());
  }
  const std::int64_t rows = product(dims, 0, axis);
  const std::int64_t size = byte_count(dtype, element_count(dims));
  if (rows == 1 || size == 0) return {dtype, dims, concat_bytes(std::move(parts))};
  return {dtype, dims, std::make_shared<Interleaved>(std::move(parts), size, rows)};
}

Tensor cast(const Tensor& tensor, DType to) {
  if (tensor.dtype() == to) return tensor;
  return {to, tensor.dims(), std::make_shared<Converted>(tensor, to)};
}

Tensor scale(const Tensor& tensor, Floats factors, std::int64_t run) {
  return {tensor.dtype(), tensor.dims(), std::make_shared<Scaled>(tensor, std::move(factors), run)};
}

}  // namespace nnferry::view

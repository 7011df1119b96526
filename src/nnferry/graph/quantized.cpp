#include "nnferry/graph/quantized.h"

#include <array>
#include <cmath>

#include "nnferry/graph/element.h"
#include "nnferry/graph/row_view.h"
#include "nnferry/graph/views.h"

namespace nnferry {
namespace {

using view::bytes_at;
using view::scratch_of;

/// Elements that a view holds at a time.
constexpr std::int64_t kPiece = 1 << 15;

/// Reads elements of any real type as float32.
class Numbers {
 public:
  explicit Numbers(Tensor tensor, const Floats& codes = {}) : tensor_(std::move(tensor)) {
    const int bits = bit_width(tensor_.dtype());
    for (int code = 0; 8 % bits == 0 && code < 1 << bits; ++code) {
      const auto byte = static_cast<std::byte>(code);
      table_.push_back(static_cast<float>(codes.empty() ? load_float(tensor_.dtype(), &byte, 0) : codes.at(code)));
    }
  }

  [[nodiscard]] std::vector<float> read(std::int64_t first, std::int64_t count) const {
    const DType dtype = tensor_.dtype();
    const std::int64_t skipped = first % 4;  // So many elements of any packed type end on a byte boundary.
    const std::int64_t size = byte_count(dtype, skipped + count);
    const auto bytes = scratch_of(size);
    tensor_.bytes()->read(byte_count(dtype, first - skipped), bytes_at(bytes.get(), size));
    std::vector<float> numbers(count);
    const int bits = bit_width(dtype);
    if (dtype == DType::Float32) {
      std::memcpy(numbers.data(), bytes.get() + (skipped * 4), numbers.size() * 4);
    } else if (table_.empty()) {
      for (std::int64_t i = 0; i < count; ++i)
        numbers[i] = static_cast<float>(load_float(dtype, bytes.get(), skipped + i));
    } else {
      for (std::int64_t i = 0, bit = skipped * bits; i < count; ++i, bit += bits)
        numbers[i] = table_[(std::to_integer<unsigned>(bytes[bit >> 3]) >> (bit & 7)) & (table_.size() - 1)];
    }
    return numbers;
  }

 private:
  Tensor tensor_;
  std::vector<float> table_;  ///< For a narrow type, the value of each pattern of bits.
};

class Dequantized final : public view::RowView {
 public:
  Dequantized(Quantized given, DType to)
      : RowView({given.levels.bytes()}, byte_count(to, given.levels.size()), byte_count(to, 1)),
        stored_(std::move(given)),
        to_(to),
        levels_(stored_.levels, stored_.codes),
        scales_(stored_.scale) {
    if (stored_.zero_point) zeros_.emplace(*stored_.zero_point);
    const Ints& dims = stored_.levels.dims();
    inner_ = stored_.levels.size();
    if (stored_.is_per_tensor()) return;
    length_ = dims[stored_.axis];
    inner_ = element_count({dims.begin() + stored_.axis + 1, dims.end()});
  }

  [[nodiscard]] const Quantized& stored() const { return stored_; }

 private:
  /// Where the scale of the first element of a row is. A row is the axes after the quantized one.
  [[nodiscard]] std::int64_t scale_of_row(std::int64_t row) const {
    if (!is_blocked()) return row % length_;
    return ((row / length_ * stored_.scale.dims()[stored_.axis]) + (row % length_ / stored_.block)) * inner_;
  }

  [[nodiscard]] bool is_blocked() const { return stored_.block > 0 && !stored_.is_per_tensor(); }

  void read_rows(std::int64_t first, std::int64_t count, std::byte* out) const override {
    for (std::int64_t done = 0; done < count; done += kPiece) {
      const std::vector<float> numbers = real_numbers(first + done, std::min(kPiece, count - done));
      if (to_ == DType::Float32) std::memcpy(out + (done * 4), numbers.data(), numbers.size() * 4);
      for (std::int64_t i = 0; to_ != DType::Float32 && i < std::ssize(numbers); ++i)
        store_float(to_, out, done + i, numbers[i]);
    }
  }

  [[nodiscard]] std::vector<float> real_numbers(std::int64_t first, std::int64_t count) const {
    std::vector<float> numbers = levels_.read(first, count);
    const std::int64_t first_row = first / inner_;
    const std::int64_t last_row = (first + count - 1) / inner_;
    const bool wraps = !is_blocked() && first_row / length_ != last_row / length_;
    const std::int64_t begin = wraps ? 0 : scale_of_row(first_row);
    const std::int64_t end = wraps ? length_ : scale_of_row(last_row) + (is_blocked() ? inner_ : 1);
    const std::vector<float> scales = scales_.read(begin, end - begin);
    const std::vector<float> zeros =
        zeros_ ? zeros_->read(begin, end - begin) : std::vector(scales.size(), static_cast<float>(stored_.middle));
    // In a run, the scale stays the same or moves on with each element.
    const bool moves = is_blocked() == (inner_ > 1);
    for (std::int64_t done = 0, run = 0; done < count; done += run) {
      const std::int64_t row = (first + done) / inner_;
      const std::int64_t column = (first + done) % inner_;
      run = inner_ > 1 ? inner_ - column : length_ - (row % length_);
      if (inner_ == 1 && is_blocked()) run = std::min(run, stored_.block - (row % length_ % stored_.block));
      run = std::min(run, count - done);
      const std::int64_t at = scale_of_row(row) + (is_blocked() ? column : 0) - begin;
      convert(std::span(numbers).subspan(done, run), &scales[at], &zeros[at], moves ? 1 : 0);
    }
    return numbers;
  }

  void convert(std::span<float> run, const float* scale, const float* zero, std::size_t step) const {
    if (stored_.rounded_to != DType::Undefined) {
      const auto [lowest, highest] = stored_.limits;
      for (std::size_t i = 0; i < run.size(); ++i) {
        run[i] = std::clamp(std::nearbyint(run[i] / scale[i * step]) + zero[i * step], static_cast<float>(lowest),
                            static_cast<float>(highest));
      }
    }
    for (std::size_t i = 0; i < run.size(); ++i) run[i] = (run[i] - zero[i * step]) * scale[i * step];
  }

  Quantized stored_;
  DType to_;
  Numbers levels_;
  Numbers scales_;
  std::optional<Numbers> zeros_;
  std::int64_t length_ = 1;  ///< Of the quantized axis.
  std::int64_t inner_;
};

/// Each byte of the source, with some bits flipped and perhaps its halves swapped.
class Recoded final : public ByteSource {
 public:
  Recoded(Bytes source, std::byte flipped, bool swaps)
      : ByteSource(source->size(), source->depth() + 1), source_(std::move(source)), flipped_(flipped), swaps_(swaps) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    source_->read(offset, out);
    const std::byte flipped = flipped_;
    if (swaps_) std::ranges::transform(out, out.begin(), [](std::byte each) { return each << 4 | each >> 4; });
    for (std::byte& each : out) each ^= flipped;
  }

  [[nodiscard]] std::int64_t granule() const override { return source_->granule(); }

 private:
  Bytes source_;
  std::byte flipped_;
  bool swaps_;
};

/// Integers in a type of another width, with a number added to each.
class Repacked final : public ByteSource {
 public:
  Repacked(const Tensor& source, DType to, int shift)
      : ByteSource(byte_count(to, source.size()), source.bytes()->depth() + 1),
        source_(source),
        count_(source.size()),
        bits_(bit_width(to)),
        shift_(shift) {}

  void read(std::int64_t offset, std::span<std::byte> out) const override {
    std::ranges::fill(out, std::byte{0});
    const std::int64_t first = offset * 8 / bits_;
    const std::int64_t count = std::min(std::ssize(out) * 8 / bits_, count_ - first);
    for (std::int64_t done = 0, bit = 0; done < count; done += kPiece) {
      for (const float level : source_.read(first + done, std::min(kPiece, count - done))) {
        out[bit >> 3] |= static_cast<std::byte>(((static_cast<int>(level) + shift_) & ((1 << bits_) - 1)) << (bit & 7));
        bit += bits_;
      }
    }
  }

 private:
  Numbers source_;
  std::int64_t count_;
  int bits_;
  int shift_;
};

int middle_of(DType dtype) { return is_unsigned(dtype) ? 1 << (bit_width(dtype) - 1) : 0; }

/// Also of packed integers.
Tensor sliced(const Tensor& matrix, std::int64_t axis, std::int64_t begin, std::int64_t end) {
  if (end - begin == matrix.dims()[axis]) return matrix;
  if (view::is_addressable(matrix)) return view::slice(matrix, axis, begin, end);
  const std::int64_t row_bits = matrix.dims()[1] * bit_width(matrix.dtype());
  if (axis == 0 && row_bits % 8 == 0)
    return {matrix.dtype(),
            {end - begin, matrix.dims()[1]},
            slice_bytes(matrix.bytes(), begin * row_bits / 8, (end - begin) * row_bits / 8)};
  if (!is_integer(matrix.dtype())) return view::slice(view::cast(matrix, DType::Float32), axis, begin, end);
  return view::recenter(view::slice(view::recenter(matrix, DType::Int8), axis, begin, end), matrix.dtype());
}

Tensor transposed_matrix(const Tensor& matrix) {
  if (view::is_addressable(matrix)) return view::transpose(matrix, {1, 0});
  if (!is_integer(matrix.dtype())) return view::transpose(view::cast(matrix, DType::Float32), {1, 0});
  return view::recenter(view::transpose(view::recenter(matrix, DType::Int8), {1, 0}), matrix.dtype());
}

}  // namespace

std::pair<std::int64_t, std::int64_t> level_range(DType dtype) {
  const std::int64_t count = std::int64_t{1} << bit_width(dtype);
  const std::int64_t lowest = is_unsigned(dtype) ? 0 : -count / 2;
  return {lowest, lowest + count - 1};
}

bool Quantized::is_valid() const {
  if (levels.size() == 0 || !is_float(scale.dtype()) || (!is_float(levels.dtype()) && !is_integer(levels.dtype())))
    return false;
  if (is_per_tensor()) return true;
  if (axis < 0 || axis >= levels.rank() || block < 0 || (zero_point && zero_point->dims() != scale.dims()))
    return false;
  if (block == 0) return scale.dims() == Ints{levels.dims()[axis]};
  Ints dims = levels.dims();
  dims[axis] = ((dims[axis] - 1) / block) + 1;
  return scale.dims() == dims;
}

Quantized Quantized::transposed() const {
  Quantized turned = *this;
  turned.levels = transposed_matrix(levels);
  turned.axis = 1 - axis;
  if (block == 0 || is_per_tensor()) return turned;
  turned.scale = transposed_matrix(scale);
  if (zero_point) turned.zero_point = transposed_matrix(*zero_point);
  return turned;
}

Quantized Quantized::rows(std::int64_t begin, std::int64_t end) const {
  Quantized part = *this;
  part.levels = sliced(levels, 0, begin, end);
  if (is_per_tensor() || (block == 0 && axis != 0)) return part;
  part.scale = sliced(scale, 0, begin, end);
  if (zero_point)
    part.zero_point =
        sliced(zero_point->reshaped({levels.dims()[0], zero_point->size() / levels.dims()[0]}), 0, begin, end)
            .reshaped(part.scale.dims());
  return part;
}

std::optional<Quantized> quantized_form(const Tensor& tensor) {
  const auto* source = dynamic_cast<const Dequantized*>(tensor.bytes().get());
  if (source == nullptr || !source->stored().is_kept) return std::nullopt;
  Quantized stored = source->stored();
  // It may have been reshaped since.
  if (stored.is_per_tensor()) stored.levels = stored.levels.reshaped(tensor.dims());
  return stored.levels.dims() == tensor.dims() ? std::optional(stored) : std::nullopt;
}

namespace view {

Tensor dequantize(Quantized stored, DType to) {
  Ints dims = stored.levels.dims();
  return {to, std::move(dims), std::make_shared<Dequantized>(std::move(stored), to)};
}

Tensor recenter(const Tensor& levels, DType to) {
  const DType from = levels.dtype();
  if (from == to) return levels;
  const int bits = bit_width(to);
  if (bits != bit_width(from))
    return {to, levels.dims(), std::make_shared<Repacked>(levels, to, middle_of(to) - middle_of(from))};
  const auto top_bits = static_cast<std::byte>((0xFF / ((1 << bits) - 1)) << (bits - 1));
  return {to, levels.dims(), std::make_shared<Recoded>(levels.bytes(), top_bits, false)};
}

std::optional<Tensor> unpack_rows(const Tensor& bytes, int bits, const Ints& dims) {
  const std::int64_t rows = dims.empty() ? 0 : element_count({dims.begin(), dims.end() - 1});
  if (bytes.dtype() != DType::UInt8 || rows == 0 || bytes.size() % rows != 0) return std::nullopt;
  const std::int64_t full = bytes.size() / rows * 8 / bits;
  if (full < dims.back()) return std::nullopt;
  const Tensor whole(bits == 8 ? DType::UInt8 : bits == 4 ? DType::UInt4 : DType::UInt2, {rows, full}, bytes.bytes());
  return sliced(whole, 1, 0, dims.back()).reshaped(dims);
}

Tensor swap_nibbles(const Tensor& tensor) {
  return {tensor.dtype(), tensor.dims(), std::make_shared<Recoded>(tensor.bytes(), std::byte{0}, true)};
}

}  // namespace view
}  // namespace nnferry

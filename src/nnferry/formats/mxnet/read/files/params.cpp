#include "nnferry/formats/mxnet/read/files/params.h"

#include <algorithm>
#include <cstring>
#include <optional>

#include "nnferry/formats/mxnet/format.h"
#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"

namespace nnferry::mxnet::reading {
namespace {

/// Walks through a file, reading a little ahead and stepping over the data.
class Cursor {
 public:
  explicit Cursor(Bytes file) : file_(std::move(file)) {}

  [[nodiscard]] std::int64_t remaining() const { return file_->size() - position_; }

  Bytes skip(std::int64_t size) { return slice_bytes(file_, advance(size), size); }

  std::string_view text(std::int64_t size) {
    constexpr std::int64_t kAhead = 4096;
    const std::int64_t start = advance(size);
    if (position_ > buffered_at_ + std::ssize(buffer_)) {
      buffer_ = slice_bytes(file_, start, size + std::min(kAhead, remaining()))->read_all();
      buffered_at_ = start;
    }
    return std::string_view(buffer_).substr(start - buffered_at_, size);
  }

  template <typename T>
  T number() {
    T value{};
    text(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    return value;
  }

 private:
  std::int64_t advance(std::int64_t size) {
    if (size < 0 || size > remaining()) fail("it is cut short: it ends after {} bytes", file_->size());
    position_ += size;
    return position_ - size;
  }

  Bytes file_;
  std::int64_t position_ = 0;
  std::string buffer_;
  std::int64_t buffered_at_ = 0;
};

template <typename Size>
Ints read_dims(Cursor& cursor, std::int64_t rank) {
  if (rank < 0 || rank > static_cast<std::int64_t>(limits::kRank)) fail("it has {} axes", rank);
  Ints dims;
  while (std::ssize(dims) < rank) dims.push_back(cursor.number<Size>());
  return dims;
}

Ints read_shape(Cursor& cursor) { return read_dims<std::int64_t>(cursor, cursor.number<std::int32_t>()); }

DType read_dtype(Cursor& cursor) {
  const auto flag = cursor.number<std::int32_t>();
  if (const std::optional<DType> dtype = dtype_of_flag(flag)) return *dtype;
  fail("its element type {} is unknown", flag);
}

DType read_device_and_dtype(Cursor& cursor) {
  cursor.text(2 * sizeof(std::int32_t));
  return read_dtype(cursor);
}

Tensor read_data(Cursor& cursor, DType dtype, const Ints& dims) {
  return {dtype, dims, cursor.skip(byte_count(dtype, element_count(dims)))};
}

/// Where each stored element of a CSR matrix belongs, in row-major order.
Ints csr_places(const Ints& dims, const Ints& row_starts, Ints columns) {
  if (dims.size() != 2 || std::ssize(row_starts) != dims[0] + 1 || row_starts.front() != 0 ||
      row_starts.back() != std::ssize(columns) || !std::ranges::is_sorted(row_starts)) {
    fail("its row pointers do not fit it");
  }
  for (std::int64_t row = 0; row < dims[0]; ++row) {
    for (std::int64_t i = row_starts[row]; i < row_starts[row + 1]; ++i) {
      if (columns[i] < 0 || columns[i] >= dims[1]) fail("an index is out of range");
      columns[i] += row * dims[1];
    }
  }
  return columns;
}

/// `densified` counts the bytes that the file's sparse arrays have taken so far.
std::optional<Tensor> read_sparse(Cursor& cursor, bool is_csr, std::int64_t& densified) {
  const Ints stored_dims = read_shape(cursor);
  const Ints dims = read_shape(cursor);
  if (dims.empty()) return std::nullopt;
  const DType dtype = read_device_and_dtype(cursor);
  std::vector<std::pair<DType, Ints>> layouts(is_csr ? 2 : 1);
  for (auto& layout : layouts) layout = {read_dtype(cursor), read_shape(cursor)};
  const std::int64_t size = byte_count(dtype, element_count(dims));
  if (size > limits::kDensifiedBytes - densified) {
    fail("it is sparse, and the sparse arrays would take more than {} bytes when dense", limits::kDensifiedBytes);
  }
  densified += size;
  const std::string stored = read_data(cursor, dtype, stored_dims).bytes()->read_all();
  std::vector<Ints> indices;
  for (const auto& [index_type, index_dims] : layouts) {
    if (!is_integer(index_type)) fail("its indices are {}", name_of(index_type));
    indices.push_back(read_data(cursor, index_type, index_dims).ints());
  }

  std::string dense(size, '\0');
  if (stored.empty() || size == 0) return Tensor(dtype, dims, owned_bytes(std::move(dense)));
  const Ints places = is_csr ? csr_places(dims, indices[0], indices[1]) : indices[0];
  const std::int64_t run = is_csr ? byte_count(dtype, 1) : size / dims[0];
  if (std::ssize(stored) != run * std::ssize(places)) fail("its indices do not fit its values");
  for (std::size_t i = 0; i < places.size(); ++i) {
    if (places[i] < 0 || places[i] >= size / run) fail("an index is out of range");
    dense.replace(places[i] * run, run, stored, i * run, run);
  }
  return Tensor(dtype, dims, owned_bytes(std::move(dense)));
}

std::optional<Tensor> read_array(Cursor& cursor, std::int64_t& densified) {
  const auto layout = cursor.number<std::uint32_t>();
  if (layout == kArrayV2 || layout == kArrayV3) {
    const auto storage = cursor.number<std::int32_t>();
    if (storage == kRowSparseStorage || storage == kCsrStorage)
      return read_sparse(cursor, storage == kCsrStorage, densified);
    if (storage != kDenseStorage && storage != -1) fail("its kind of storage, {}, is unknown", storage);
  }
  Ints dims;
  if (layout == kArrayV3) {
    const auto rank = cursor.number<std::int32_t>();
    if (rank == -1) return std::nullopt;
    dims = read_dims<std::int64_t>(cursor, rank);
    if (std::ranges::count(dims, -1) > 0) return std::nullopt;
  } else {
    dims = layout == kArrayV1 || layout == kArrayV2 ? read_shape(cursor) : read_dims<std::uint32_t>(cursor, layout);
    if (dims.empty()) return std::nullopt;
  }
  return read_data(cursor, read_device_and_dtype(cursor), dims);
}

std::string_view without_prefix(std::string_view name) {
  for (const std::string_view prefix : {kWeightPrefix, kAuxiliaryPrefix}) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return name;
}

}  // namespace

bool is_params(std::string_view head) {
  return head.size() >= sizeof kParamsMagic && std::memcmp(head.data(), &kParamsMagic, sizeof kParamsMagic) == 0;
}

Params read_params(const Bytes& file) {
  Cursor cursor(file);
  const std::string_view head = cursor.text(std::min<std::int64_t>(cursor.remaining(), 16));
  if (head.starts_with("PK")) fail("it is a zip archive, as MXNet's 2.0 betas wrote; save it with MXNet 1");
  if (head.starts_with("version https")) fail("it is a Git LFS pointer; fetch the weights with `git lfs pull`");
  if (!is_params(head)) fail("it is not an MXNet params file");

  const auto count = cursor.number<std::uint64_t>();
  std::vector<std::optional<Tensor>> arrays;
  std::int64_t densified = 0;
  while (arrays.size() < count) {
    try {
      arrays.push_back(read_array(cursor, densified));
    } catch (const Error& error) {
      fail("array {} of {}: {}", arrays.size() + 1, count, error.what());
    }
  }
  const auto names = cursor.number<std::uint64_t>();
  if (names != count) fail("it has {} arrays, but {} names for them", count, names);
  Params params;
  for (const std::optional<Tensor>& array : arrays) {
    const std::string name(without_prefix(cursor.text(cursor.number<std::int64_t>())));
    if (array) params.insert_or_assign(name, *array);
  }
  return params;
}

}  // namespace nnferry::mxnet::reading

#include "nnferry/graph/tensor.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>
#include <type_traits>
#include <utility>

#include "nnferry/graph/element.h"
#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

template <typename Number>
Tensor encode(DType dtype, Ints dims, const std::vector<Number>& values) {
  std::string data(static_cast<std::size_t>(byte_count(dtype, std::ssize(values))), '\0');
  auto* out = reinterpret_cast<std::byte*>(data.data());
  for (std::int64_t index = 0; const Number value : values) {
    if (is_float(dtype)) {
      store_float(dtype, out, index++, static_cast<double>(value));
    } else {
      if constexpr (std::is_floating_point_v<Number>) {
        if (!(value >= -0x1p63 && value < 0x1p63)) fail("{} is no {}", value, name_of(dtype));
      }
      store_int(dtype, out, index++, static_cast<std::int64_t>(value));
    }
  }
  return {dtype, std::move(dims), owned_bytes(std::move(data))};
}

template <typename Number>
std::vector<Number> decode(const Tensor& tensor, Number (*load)(DType, const std::byte*, std::int64_t)) {
  const std::string data = tensor.bytes()->read_all();
  std::vector<Number> values(static_cast<std::size_t>(tensor.size()));
  for (std::int64_t index = 0; Number& value : values) {
    value = load(tensor.dtype(), reinterpret_cast<const std::byte*>(data.data()), index++);
  }
  return values;
}

}  // namespace

std::int64_t element_count(const Ints& dims) {
  if (dims.size() > limits::kRank) fail("a rank of {} is above the limit of {}", dims.size(), limits::kRank);
  constexpr std::int64_t kMost = std::int64_t{1} << 55;  // Leaves room to count the bits of the widest type.
  std::int64_t count = 1;
  for (const std::int64_t dim : dims) {
    if (dim < 0) fail("the shape [{}] has a negative size", fmt::join(dims, ","));
    if (dim > kMost / count) fail("the shape [{}] is too large", fmt::join(dims, ","));
    count *= std::max<std::int64_t>(dim, 1);
  }
  return std::ranges::count(dims, 0) > 0 ? 0 : count;
}

Ints iota(std::int64_t count) {
  Ints values(static_cast<std::size_t>(std::max<std::int64_t>(count, 0)));
  std::iota(values.begin(), values.end(), 0);
  return values;
}

std::int64_t byte_count(DType dtype, std::int64_t count) { return ((count * bit_width(dtype)) + 7) / 8; }

Tensor::Tensor(DType dtype, Ints dims, Bytes bytes)
    : dtype_(dtype), dims_(std::move(dims)), size_(element_count(dims_)), bytes_(std::move(bytes)) {
  if (bit_width(dtype) == 0) fail("a tensor of type {} cannot be stored as bytes", name_of(dtype));
  if (bytes_->size() != byte_count(dtype, size_)) {
    fail("{}[{}] needs {} bytes of data, but has {}", name_of(dtype), fmt::join(dims_, ","), byte_count(dtype, size_),
         bytes_->size());
  }
}

Tensor::Tensor(Ints dims, Strings strings)
    : dtype_(DType::String),
      dims_(std::move(dims)),
      size_(element_count(dims_)),
      bytes_(owned_bytes({})),
      strings_(std::make_shared<const Strings>(std::move(strings))) {
  if (std::ssize(*strings_) != size_) {
    fail("string[{}] needs {} strings, but has {}", fmt::join(dims_, ","), size_, strings_->size());
  }
}

Tensor Tensor::from_ints(DType dtype, Ints dims, const Ints& values) { return encode(dtype, std::move(dims), values); }

Tensor Tensor::from_floats(DType dtype, Ints dims, const Floats& values) {
  return encode(dtype, std::move(dims), values);
}

Tensor Tensor::of(const Ints& values) { return from_ints(DType::Int64, {std::ssize(values)}, values); }

Ints Tensor::ints() const { return decode(*this, load_int); }
Floats Tensor::floats() const { return decode(*this, load_float); }

const Strings& Tensor::strings() const {
  if (!strings_) fail("expected strings, not {}", name_of(dtype_));
  return *strings_;
}

Tensor Tensor::reshaped(Ints dims) const {
  if (element_count(dims) != size_) {
    fail("the shape [{}] cannot become [{}]", fmt::join(dims_, ","), fmt::join(dims, ","));
  }
  Tensor result = *this;
  result.dims_ = std::move(dims);
  return result;
}

}  // namespace nnferry

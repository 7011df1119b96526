#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "nnferry/graph/bytes.h"
#include "nnferry/graph/dtype.h"

namespace nnferry {

using Ints = std::vector<std::int64_t>;
using Floats = std::vector<double>;
using Strings = std::vector<std::string>;

/// The product of `dims`. Throws on a negative size, and on a product that no file could hold.
std::int64_t element_count(const Ints& dims);
/// 0, 1, ... up to `count`.
Ints iota(std::int64_t count);

/// A type, dims and a source of bytes in row-major order. Cheap to copy; nothing is read until it is asked for.
class Tensor {
 public:
  /// Throws unless `bytes` has just the size that the type and dims need.
  Tensor(DType dtype, Ints dims, Bytes bytes);
  Tensor(Ints dims, Strings strings);

  /// For any type that `from_floats` takes, too.
  static Tensor from_ints(DType dtype, Ints dims, const Ints& values);
  /// For the trainable float types, and for integer types where the values are whole.
  static Tensor from_floats(DType dtype, Ints dims, const Floats& values);
  /// A 1-D int64 tensor.
  static Tensor of(const Ints& values);

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] const Ints& dims() const { return dims_; }
  [[nodiscard]] std::int64_t rank() const { return std::ssize(dims_); }
  [[nodiscard]] std::int64_t size() const { return size_; }
  /// Empty for strings.
  [[nodiscard]] const Bytes& bytes() const { return bytes_; }

  /// These load every element: keep them away from weights.
  [[nodiscard]] Ints ints() const;
  [[nodiscard]] Floats floats() const;
  [[nodiscard]] const Strings& strings() const;

  [[nodiscard]] Tensor reshaped(Ints dims) const;

 private:
  DType dtype_;
  Ints dims_;
  std::int64_t size_;
  Bytes bytes_;
  std::shared_ptr<const Strings> strings_;
};

/// How many bytes `count` elements take.
std::int64_t byte_count(DType dtype, std::int64_t count);

}  // namespace nnferry

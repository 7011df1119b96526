#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "nnferry/graph/dim.h"
#include "nnferry/graph/dtype.h"
#include "nnferry/graph/tensor.h"

namespace nnferry {

/// What is known of a value before the model runs.
struct Type {
  enum class Kind : std::uint8_t { Unknown, Tensor, Sequence, Optional, Map };

  Kind kind = Kind::Unknown;
  DType dtype = DType::Undefined;       ///< Of a tensor's elements, or of a map's keys.
  std::optional<Shape> shape;           ///< Empty when even the rank is unknown.
  std::shared_ptr<const Type> element;  ///< What a sequence, an optional or a map holds.

  static Type tensor(DType dtype, std::optional<Shape> shape = std::nullopt);
  static Type of(const Tensor& tensor);
  static Type container(Kind kind, Type element);

  [[nodiscard]] bool is_tensor() const { return kind == Kind::Tensor; }
  [[nodiscard]] std::optional<std::int64_t> rank() const;
  /// The dims, if all of them are numbers.
  [[nodiscard]] std::optional<Ints> static_dims() const;
  /// The same type with nothing known of any shape in it.
  [[nodiscard]] Type without_shape() const;
  /// Like `float32[batch,3,?,?]`, `sequence<int64>` or `map<string,float32[]>`.
  [[nodiscard]] std::string to_string() const;
};

/// `rank` new symbols.
Shape unknown_shape(std::int64_t rank);

/// A type that describes the values of both. Sizes that may differ become new symbols.
Type join(const Type& a, const Type& b);

/// `axis` counted from the front. Throws if a tensor of that rank has no such axis.
std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank);

}  // namespace nnferry

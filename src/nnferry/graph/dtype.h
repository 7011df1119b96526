#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace nnferry {

/// An element type. The numbers are ONNX's.
enum class DType : std::uint8_t {
  Undefined = 0,
  Float32,
  UInt8,
  Int8,
  UInt16,
  Int16,
  Int32,
  Int64,
  String,
  Bool,
  Float16,
  Float64,
  UInt32,
  UInt64,
  Complex64,
  Complex128,
  BFloat16,
  Float8E4M3FN,
  Float8E4M3FNUZ,
  Float8E5M2,
  Float8E5M2FNUZ,
  UInt4,
  Int4,
  Float4E2M1,
  Float8E8M0,
  UInt2,
  Int2,
  Float6E2M3,
  Float6E3M2,
};

/// Throws on a number that ONNX does not define.
DType dtype_from_code(std::int64_t code);
/// Takes our names (`float32`) and ONNX's (`float`).
std::optional<DType> dtype_from_name(std::string_view name);
std::string_view name_of(DType dtype);

/// 0 for strings.
int bit_width(DType dtype);
bool is_float(DType dtype);
/// The floats that networks are trained in: 16 bits and wider.
bool is_trainable(DType dtype);
bool is_integer(DType dtype);
bool is_unsigned(DType dtype);
/// Several elements share a byte.
bool is_packed(DType dtype);
/// The type that holds one element of a packed type in whole bytes; any other type itself.
DType unpacked(DType dtype);

}  // namespace nnferry

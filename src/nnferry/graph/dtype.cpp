#include "nnferry/graph/dtype.h"

#include <array>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

enum class Category : std::uint8_t { Other, Float, Signed, Unsigned };

struct Traits {
  std::string_view name;
  int bits;
  Category category;
};

using enum Category;

constexpr auto kTraits = std::to_array<Traits>({
    {"undefined", 0, Other},      {"float32", 32, Float},     {"uint8", 8, Unsigned},       {"int8", 8, Signed},
    {"uint16", 16, Unsigned},     {"int16", 16, Signed},      {"int32", 32, Signed},        {"int64", 64, Signed},
    {"string", 0, Other},         {"bool", 8, Other},         {"float16", 16, Float},       {"float64", 64, Float},
    {"uint32", 32, Unsigned},     {"uint64", 64, Unsigned},   {"complex64", 64, Other},     {"complex128", 128, Other},
    {"bfloat16", 16, Float},      {"float8e4m3fn", 8, Float}, {"float8e4m3fnuz", 8, Float}, {"float8e5m2", 8, Float},
    {"float8e5m2fnuz", 8, Float}, {"uint4", 4, Unsigned},     {"int4", 4, Signed},          {"float4e2m1", 4, Float},
    {"float8e8m0", 8, Float},     {"uint2", 2, Unsigned},     {"int2", 2, Signed},          {"float6e2m3", 6, Float},
    {"float6e3m2", 6, Float},
});

const Traits& traits(DType dtype) { return kTraits.at(static_cast<std::size_t>(dtype)); }

}  // namespace

DType dtype_from_code(std::int64_t code) {
  if (code < 0 || code >= std::ssize(kTraits)) fail("{} is not an element type that ONNX defines", code);
  return static_cast<DType>(code);
}

std::optional<DType> dtype_from_name(std::string_view name) {
  if (name == "float") return DType::Float32;
  if (name == "double") return DType::Float64;
  for (std::size_t code = 1; code < kTraits.size(); ++code) {
    if (kTraits[code].name == name) return static_cast<DType>(code);
  }
  return std::nullopt;
}

std::string_view name_of(DType dtype) { return traits(dtype).name; }
int bit_width(DType dtype) { return traits(dtype).bits; }
bool is_float(DType dtype) { return traits(dtype).category == Float; }
bool is_trainable(DType dtype) { return is_float(dtype) && bit_width(dtype) >= 16; }
bool is_integer(DType dtype) { return traits(dtype).category == Signed || is_unsigned(dtype); }
bool is_unsigned(DType dtype) { return traits(dtype).category == Unsigned; }
bool is_packed(DType dtype) { return bit_width(dtype) % 8 != 0; }

DType unpacked(DType dtype) {
  if (!is_packed(dtype)) return dtype;
  if (is_float(dtype)) return DType::Float32;
  return is_unsigned(dtype) ? DType::UInt8 : DType::Int8;
}

}  // namespace nnferry

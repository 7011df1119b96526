#include "nnferry/graph/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "nnferry/graph/error.h"

namespace nnferry {
namespace {

static_assert(std::endian::native == std::endian::little, "every supported file format is little-endian");

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Where a float format keeps what is not a number.
enum class Specials : std::uint8_t { Ieee, AllOnesIsNaN, NegativeZeroIsNaN, None };

struct Format {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;
};

Format format_of(DType dtype) {
  switch (dtype) {
    case DType::Float16: return {5, 10, 15, Specials::Ieee};
    case DType::BFloat16: return {8, 7, 127, Specials::Ieee};
    case DType::Float8E4M3FN: return {4, 3, 7, Specials::AllOnesIsNaN};
    case DType::Float8E4M3FNUZ: return {4, 3, 8, Specials::NegativeZeroIsNaN};
    case DType::Float8E5M2: return {5, 2, 15, Specials::Ieee};
    case DType::Float8E5M2FNUZ: return {5, 2, 16, Specials::NegativeZeroIsNaN};
    case DType::Float4E2M1: return {2, 1, 1, Specials::None};
    case DType::Float6E2M3: return {2, 3, 1, Specials::None};
    case DType::Float6E3M2: return {3, 2, 3, Specials::None};
    default: fail("{} elements cannot be read as real numbers", name_of(dtype));
  }
}

double decode(const Format& format, std::uint64_t bits) {
  const std::uint64_t sign = std::uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  const std::uint64_t one = std::uint64_t{1} << format.mantissa_bits;
  const std::uint64_t magnitude = bits & (sign - 1);
  const std::uint64_t mantissa = magnitude & (one - 1);
  const int exponent = static_cast<int>(magnitude >> format.mantissa_bits);
  if (format.specials == Specials::AllOnesIsNaN && magnitude == sign - 1) return kNaN;
  if (format.specials == Specials::NegativeZeroIsNaN && bits == sign) return kNaN;

  double value = std::ldexp(static_cast<double>(exponent == 0 ? mantissa : one + mantissa),
                            std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (format.specials == Specials::Ieee && exponent == (1 << format.exponent_bits) - 1) {
    value = mantissa == 0 ? kInfinity : kNaN;
  }
  return (bits & sign) != 0 ? -value : value;
}

std::uint64_t encode_ieee(const Format& format, double value) {
  const std::uint64_t sign =
      std::signbit(value) ? std::uint64_t{1} << (format.exponent_bits + format.mantissa_bits) : 0;
  const std::uint64_t infinity = ((std::uint64_t{1} << format.exponent_bits) - 1) << format.mantissa_bits;
  if (std::isnan(value)) return infinity | (std::uint64_t{1} << (format.mantissa_bits - 1));
  if (std::isinf(value)) return sign | infinity;
  if (value == 0) return sign;
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  // The leading bit of `steps`, and a carry out of it, add themselves to the exponent field.
  const auto steps =
      static_cast<std::uint64_t>(std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent)));
  return sign |
         std::min(infinity, (static_cast<std::uint64_t>(exponent + format.bias - 1) << format.mantissa_bits) + steps);
}

std::uint64_t load_bits(int width, const std::byte* data, std::int64_t index) {
  const std::int64_t first = index * width;
  std::uint64_t bits = 0;
  std::memcpy(&bits, data + (first / 8), static_cast<std::size_t>(((first % 8) + width + 7) / 8));
  return width == 64 ? bits : (bits >> (first % 8)) & ((std::uint64_t{1} << width) - 1);
}

void store_bits(int width, std::byte* data, std::int64_t index, std::uint64_t bits) {
  const std::int64_t first = index * width;
  if (width >= 8) {
    std::memcpy(data + (first / 8), &bits, static_cast<std::size_t>(width / 8));
  } else {
    data[first / 8] |= static_cast<std::byte>((bits & ((1U << width) - 1)) << (first % 8));
  }
}

}  // namespace

std::int64_t load_int(DType dtype, const std::byte* data, std::int64_t index) {
  if (!is_integer(dtype) && dtype != DType::Bool) fail("expected integers, not {}", name_of(dtype));
  const int width = bit_width(dtype);
  const std::uint64_t bits = load_bits(width, data, index);
  if (dtype == DType::Bool) return bits != 0 ? 1 : 0;
  if (is_unsigned(dtype)) return static_cast<std::int64_t>(bits);
  return static_cast<std::int64_t>(bits << (64 - width)) >> (64 - width);
}

double load_float(DType dtype, const std::byte* data, std::int64_t index) {
  switch (dtype) {
    case DType::Float32: return std::bit_cast<float>(static_cast<std::uint32_t>(load_bits(32, data, index)));
    case DType::Float64: return std::bit_cast<double>(load_bits(64, data, index));
    case DType::UInt64: return static_cast<double>(load_bits(64, data, index));
    case DType::Float8E8M0: {
      const int exponent = static_cast<int>(load_bits(8, data, index));
      return exponent == 255 ? kNaN : std::ldexp(1.0, exponent - 127);
    }
    default:
      if (is_integer(dtype) || dtype == DType::Bool) return static_cast<double>(load_int(dtype, data, index));
      const Format format = format_of(dtype);
      return decode(format, load_bits(bit_width(dtype), data, index));
  }
}

void store_int(DType dtype, std::byte* data, std::int64_t index, std::int64_t value) {
  if (!is_integer(dtype) && dtype != DType::Bool) fail("integers cannot be stored as {}", name_of(dtype));
  if (dtype == DType::Bool && value != 0) value = 1;
  store_bits(bit_width(dtype), data, index, static_cast<std::uint64_t>(value));
}

void store_float(DType dtype, std::byte* data, std::int64_t index, double value) {
  if (dtype == DType::Float32) {
    store_bits(32, data, index, std::bit_cast<std::uint32_t>(static_cast<float>(value)));
  } else if (dtype == DType::Float64) {
    store_bits(64, data, index, std::bit_cast<std::uint64_t>(value));
  } else if (is_trainable(dtype)) {
    store_bits(16, data, index, encode_ieee(format_of(dtype), value));
  } else {
    fail("real numbers cannot be stored as {}", name_of(dtype));
  }
}

double rounded(DType dtype, double value) {
  std::array<std::byte, sizeof(double)> stored{};
  store_float(dtype, stored.data(), 0, value);
  return load_float(dtype, stored.data(), 0);
}

double lowest_finite(DType dtype) {
  if (dtype == DType::Float32) return std::numeric_limits<float>::lowest();
  if (dtype == DType::Float64) return std::numeric_limits<double>::lowest();
  const Format format = format_of(dtype);
  return decode(format, encode_ieee(format, -kInfinity) - 1);
}

}  // namespace nnferry

#include "nnferry/cases/sweep/elements.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "nnferry/graph/element.h"

namespace nnferry::cases::sweep {
namespace {

constexpr int kTries = 64;

/// Draws until `accepts` agrees. Where hardly any value does, the last one stands.
template <typename Next, typename Accepts>
auto first_that(const Next& next, const Accepts& accepts) {
  auto value = next();
  for (int tries = 0; tries < kTries && !accepts(value); ++tries) value = next();
  return value;
}

Floats random_reals(Random& random, std::int64_t count, const Fill& fill) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
  // A coarse grid brings ties, zeros, and halves to round.
  const double steps = fill.whole ? 1 : random.percent(20) && fill.high - fill.low >= 2 ? 2 : 1024;
  const bool has_extremes = fill.extremes && random.percent(20);
  const auto next = [&] {
    return static_cast<double>(
               random.between(std::llround(std::ceil(fill.low * steps)), std::llround(std::floor(fill.high * steps)))) /
           steps;
  };
  Floats values(count);
  for (double& value : values) {
    value = first_that(next, [&](double each) { return !fill.nonzero || std::abs(each) >= 0.125; });
    if (has_extremes && random.percent(25))
      value = random.pick({kNaN, kInfinity, -kInfinity, -0.0, 0.0, 100.0, -100.0, 1e4, -1e4, 0x1p-14});
  }
  return values;
}

Ints random_integers(Random& random, DType dtype, std::int64_t count, const Fill& fill) {
  if (dtype == DType::Bool) return random.list(count, 0, 1);
  // uint64 keeps its bits in an int64, so its largest value is -1 here.
  const int value_bits = bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1);
  const auto largest = static_cast<std::int64_t>(~std::uint64_t{0} >> (64 - value_bits));
  const std::int64_t least = is_unsigned(dtype) ? 0 : -largest - 1;
  const auto low = std::max<std::int64_t>(std::llround(std::ceil(fill.low)), least);
  const auto high = std::min<std::int64_t>(std::llround(std::floor(fill.high)), value_bits < 64 ? largest : INT64_MAX);
  const bool has_extremes = fill.extremes && random.percent(20);
  Ints values(count);
  for (std::int64_t& value : values) {
    value =
        first_that([&] { return random.between(low, high); }, [&](auto each) { return !fill.nonzero || each != 0; });
    if (has_extremes && random.percent(25)) value = random.pick({least, least + 1, largest, largest - 1, largest / 3});
  }
  return values;
}

/// Floats of up to 8 bits have so few values that their codes are drawn.
Bytes random_codes(Random& random, DType dtype, std::int64_t count, const Fill& fill) {
  const int width = bit_width(dtype);
  const auto fits = [&](std::int64_t code) {
    const auto byte = static_cast<std::byte>(code);
    const double value = load_float(dtype, &byte, 0);
    return value >= fill.low && value <= fill.high && (!fill.nonzero || value != 0);
  };
  std::string data(byte_count(dtype, count), '\0');
  for (std::int64_t index = 0; index < count; ++index) {
    const std::int64_t code = first_that([&] { return random.between(0, (1 << width) - 1); }, fits);
    for (std::int64_t bit = 0, position = index * width; bit < width; ++bit, ++position)
      data[position / 8] = static_cast<char>(data[position / 8] | (((code >> bit) & 1) << (position % 8)));
  }
  return owned_bytes(std::move(data));
}

}  // namespace

Tensor random_tensor(Random& random, DType dtype, const Ints& dims, const Fill& fill) {
  const std::int64_t count = element_count(dims);
  if (dtype == DType::String) {
    Strings words(count);
    for (std::string& word : words) word = random.pick({"", "a", "b", "ab", "The", "the", "cat", "Cat", "a b", "año"});
    return {dims, std::move(words)};
  }
  if (dtype == DType::Complex64 || dtype == DType::Complex128) {
    const DType part = dtype == DType::Complex64 ? DType::Float32 : DType::Float64;
    return {dtype, dims, random_tensor(random, part, {2 * count}, {fill.low, fill.high}).bytes()};
  }
  if (is_trainable(dtype)) return Tensor::from_floats(dtype, dims, random_reals(random, count, fill));
  if (is_float(dtype)) return {dtype, dims, random_codes(random, dtype, count, fill)};
  return Tensor::from_ints(dtype, dims, random_integers(random, dtype, count, fill));
}

bool is_narrow(DType dtype) { return is_packed(dtype) || (is_float(dtype) && !is_trainable(dtype)); }

}  // namespace nnferry::cases::sweep

#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <utility>
#include <vector>

namespace nnferry::cases::sweep {

/// SplitMix64. The standard library's distributions differ between platforms, so none is used.
///
/// C++ leaves the order of a call's arguments open. So at most one of them may draw, unless they stand in braces.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  /// An independent stream, which does not advance this one.
  [[nodiscard]] Random branch(std::uint64_t key) const { return Random(Random(Random(state_).next() ^ key).next()); }

  std::uint64_t next() {
    std::uint64_t bits = state_ += 0x9E3779B97F4A7C15U;
    bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9U;
    bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EBU;
    return bits ^ (bits >> 31);
  }

  /// Both ends are included. An empty range gives `low`.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    const std::uint64_t bits = next();
    return high <= low ? low : low + static_cast<std::int64_t>(bits % static_cast<std::uint64_t>(high - low + 1));
  }

  bool percent(int share) { return between(0, 99) < share; }

  /// A multiple of 1/1024, so that no platform rounds it.
  double uniform(double low, double high) {
    return static_cast<double>(between(static_cast<std::int64_t>(low * 1024), static_cast<std::int64_t>(high * 1024))) /
           1024;
  }

  template <typename T>
  T pick(std::initializer_list<T> options) {
    return options.begin()[between(0, std::ssize(options) - 1)];
  }

  template <typename T>
  T pick(const std::vector<T>& options) {
    return options.at(between(0, std::ssize(options) - 1));
  }

  /// `count` different numbers below `limit`, in any order.
  std::vector<std::int64_t> distinct(std::int64_t limit, std::int64_t count) {
    std::vector<std::int64_t> values;
    for (std::int64_t i = 0; i < limit; ++i) values.push_back(i);
    for (std::int64_t i = 0; i < limit && i < count; ++i) std::swap(values[i], values[between(i, limit - 1)]);
    if (count < limit) values.resize(count);
    return values;
  }

  std::vector<std::int64_t> list(std::int64_t count, std::int64_t low, std::int64_t high) {
    std::vector<std::int64_t> values(count);
    for (std::int64_t& value : values) value = between(low, high);
    return values;
  }

 private:
  std::uint64_t state_;
};

}  // namespace nnferry::cases::sweep

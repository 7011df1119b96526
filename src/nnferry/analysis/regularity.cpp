#include "nnferry/analysis/regularity.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <random>
#include <set>
#include <span>

#include "nnferry/graph/element.h"
#include "nnferry/graph/views.h"

namespace nnferry {
namespace {

Floats elements(const Tensor& tensor, std::int64_t begin, std::int64_t count) {
  return view::slice(tensor.reshaped({tensor.size()}), 0, begin, std::min(begin + count, tensor.size())).floats();
}

/// Reads in growing pieces, and stops at the first element that fails.
template <typename Test>
bool all_elements(const Tensor& tensor, const Test& holds) {
  for (std::int64_t begin = 0, step = 16; begin < tensor.size();
       begin += step, step = std::min<std::int64_t>(step * 4, 65536)) {
    if (!std::ranges::all_of(elements(tensor, begin, step), holds)) return false;
  }
  return true;
}

/// How far an element may be off, as a share of its neighbours' size. Angles in float32 lose a few digits.
double slack_of(const Tensor& tensor) { return bit_width(tensor.dtype()) > 16 ? 1e-5 : 1e-3; }

/// Sinusoids, arithmetic progressions and geometric ones share a law: each step is the same multiple of the sum of the
/// steps beside it. This holds it against short runs of elements along one axis.
class Recurrence {
 public:
  static constexpr std::int64_t kRun = 5;

  Recurrence(const Tensor& tensor, std::size_t axis) : slack_(slack_of(tensor)) {
    constexpr int kProbes = 48;
    constexpr std::int64_t kLastStart = 32;  // Small angles are the most exact.
    const Ints& dims = tensor.dims();
    const std::int64_t inner = element_count({dims.begin() + static_cast<std::ptrdiff_t>(axis) + 1, dims.end()});
    const std::int64_t lines = tensor.size() / dims[axis];
    const std::int64_t width = byte_count(tensor.dtype(), 1);
    std::mt19937_64 random(0);  // NOLINT(bugprone-random-generator-seed): conversion is reproducible.
    const auto below = [&](std::int64_t limit) { return static_cast<std::int64_t>(random() >> 1) % limit; };
    for (int probe = 0; probe < kProbes && (breaks_ < 10 || fits_ > 0); ++probe) {
      const std::int64_t line = below(lines);
      const std::int64_t start =
          below(lines == 1 ? dims[axis] - kRun + 1 : std::min(dims[axis] - kRun + 1, kLastStart));
      const std::int64_t first = ((((line / inner) * dims[axis]) + start) * inner) + (line % inner);
      std::array<std::byte, kRun * sizeof(double)> bytes{};
      tensor.bytes()->read_runs(first * width, width, inner * width, std::span(bytes).first(kRun * width));
      std::array<double, kRun> run{};
      for (std::int64_t i = 0; double& element : run) element = load_float(tensor.dtype(), bytes.data(), i++);
      judge(run);
    }
  }

  [[nodiscard]] bool holds() const { return fits_ >= 8 && 2 * fits_ >= breaks_; }
  /// The factor is twice the cosine of a wave's frequency, and 2 or more for a progression.
  [[nodiscard]] bool has_several_frequencies() const { return holds() && least_ < 1.95 && most_ - least_ > 0.05; }
  [[nodiscard]] bool is_smooth() const { return holds() && least_ > 1.5; }

 private:
  void judge(const std::array<double, kRun>& x) {
    const std::array steps{x[1] - x[0], x[2] - x[1], x[3] - x[2], x[4] - x[3]};
    const auto largest = [](const auto& values) {
      return std::max(std::ranges::max(values), -std::ranges::min(values));
    };
    const double noise = slack_ * largest(x);
    const double middle = std::hypot(steps[1], steps[2]);
    if (middle <= 100 * noise) return;  // Too flat to tell.
    const double before = steps[0] + steps[2];
    const double after = steps[1] + steps[3];
    if (!(std::abs((before * steps[2]) - (after * steps[1])) <= 4 * noise * largest(steps))) {
      ++breaks_;
      return;
    }
    if (std::set(x.begin(), x.end()).size() < 4) return;  // Weights of few values fit by chance.
    ++fits_;
    const double factor = ((before * steps[1]) + (after * steps[2])) / (middle * middle);
    least_ = std::min(least_, factor);
    most_ = std::max(most_, factor);
  }

  double slack_;
  int fits_ = 0;
  int breaks_ = 0;
  double least_ = HUGE_VAL;
  double most_ = -HUGE_VAL;
};

template <typename Test>
bool along_any_axis(const Tensor& tensor, const Test& holds) {
  return std::ranges::any_of(iota(tensor.rank()), [&](std::size_t axis) {
    return tensor.dims()[axis] >= Recurrence::kRun && std::invoke(holds, Recurrence(tensor, axis));
  });
}

bool is_vector(const Tensor& tensor) { return std::ranges::count(tensor.dims(), tensor.size()) > 0; }

/// Quarters, and powers of two in steps of an eighth, as ALiBi's slopes are.
bool is_round(double value) {
  const double eighths = 8 * std::log2(std::abs(value));
  return value * 4 == std::round(value * 4) || std::abs(eighths - std::round(eighths)) < 1e-5;
}

/// Anchors and their sizes: at some short distance, nearly every element is the mean of its two neighbours.
bool is_grid(const Tensor& tensor) {
  constexpr std::size_t kLongestPeriod = 48;
  constexpr std::size_t kFewest = 32;
  const Floats x = elements(tensor, 0, 1024);
  // The gains of a norm may be all but equal after little training, once they are rounded to 16 bits.
  const double allowed = is_vector(tensor) ? 0.05 : 0.25;
  for (std::size_t period = 1; period <= kLongestPeriod && (2 * period) + kFewest <= x.size(); ++period) {
    std::size_t seen = 0;
    std::size_t misses = 0;
    for (std::size_t i = 2 * period; i < x.size() && (seen < kFewest || misses < seen); ++i) {
      const double size = std::abs(x[i]) + std::abs(x[i - period]) + std::abs(x[i - (2 * period)]);
      seen += size == 0 ? 0 : 1;
      misses += std::abs(x[i] - (2 * x[i - period]) + x[i - (2 * period)]) <= 2e-7 * size ? 0 : 1;
    }
    if (seen >= kFewest && static_cast<double>(misses) <= allowed * static_cast<double>(seen)) return true;
  }
  return false;
}

/// A window for spectra reads the same backwards, perhaps but for its first element.
bool is_symmetric(const Tensor& tensor) {
  if (!is_vector(tensor) || tensor.size() < 8 || tensor.size() > 8192) return false;
  const Floats x = tensor.floats();
  const double noise = slack_of(tensor) * (std::ranges::max(x) - std::ranges::min(x));
  const auto is_near = [&](double a, double b) { return std::abs(a - b) <= noise; };
  return std::equal(x.begin(), x.end(), x.rbegin(), is_near) || std::equal(x.begin() + 1, x.end(), x.rbegin(), is_near);
}

}  // namespace

Floats first_distinct_values(const Tensor& tensor) {
  Floats seen;
  all_elements(tensor, [&](double value) {
    if (std::ranges::count(seen, value) == 0) seen.push_back(value);
    return seen.size() < 3;
  });
  return seen;
}

bool is_fixed_basis(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.size() < 8) return false;
  if (!is_vector(tensor)) return tensor.size() >= 64 && along_any_axis(tensor, &Recurrence::has_several_frequencies);
  double count = 0;
  return all_elements(tensor, [&](double value) { return value == count++; });
}

bool is_regular_table(const Tensor& tensor) {
  const Floats seen = first_distinct_values(tensor);
  // Fresh weights hold one value throughout, and that is at most 1.
  if (seen.size() == 1) return std::abs(seen[0]) >= 2 && is_round(seen[0]);
  return all_elements(tensor, is_round) || is_grid(tensor) || is_symmetric(tensor) || is_fixed_basis(tensor) ||
         along_any_axis(tensor, &Recurrence::is_smooth);
}

}  // namespace nnferry

#include "nnferry/formats/tflite/read/ops/shared/tables.h"

#include <algorithm>
#include <cmath>

#include "nnferry/formats/tflite/read/levels.h"

namespace nnferry::tflite {
namespace {

constexpr int kPieces = 512;
constexpr double kHalfRange = 32768;

/// The levels at the ends of equal pieces, each moved by half of what a straight line misses in the piece's middle.
Floats table_of(const std::function<double(double)>& function, double low, double high, double levels_per_unit) {
  const double piece = (high - low) / kPieces;
  const auto level = [&](double place) { return function(low + (place * piece)) * levels_per_unit; };
  Floats table;
  for (int i = 0; i <= kPieces; ++i) {
    const double start = std::round(level(i));
    const double miss = i == kPieces ? 0 : std::round((level(i + 1) + start) / 2) - std::round(level(i + 0.5));
    const double entry = start - std::round(miss / 2);
    table.push_back(std::isnan(entry) ? 0 : std::clamp(entry, -kHalfRange, kHalfRange - 1));
  }
  return table;
}

/// `place` counts entries, and is below the last. The gradient is the piece's slope.
Term interpolated(const Floats& table, const Term& place) {
  Floats slopes;
  for (std::size_t i = 1; i < table.size(); ++i) slopes.push_back(table[i] - table[i - 1]);
  const Term start = place.apply("Floor");
  const Term index = start.cast(DType::Int64);
  const Term entry = call("Gather", {place.vector(table), index});
  return entry + call("Gather", {place.vector(slopes), index}) * (place - start);
}

/// To the nearest multiple of `step`, upwards from half-way, by a quantizer: a gradient passes through that.
Term stepped(const Term& x, double step) {
  const TensorInfo levels{.dtype = DType::UInt16, .quantization = {{step}, {0}}};
  return dequantized(quantized(x + step / 256, levels), levels.quantization);
}

}  // namespace

bool uses_tables(const Op& op) {
  return op.info(0).is_quantized() && op.info(0).dtype == DType::Int16 && op.result_info().dtype == DType::Int16 &&
         op.result_info().is_quantized() && !op.frame().translator().options().dequantize;
}

Term tabulated(Op& op, const std::function<double(double)>& function) {
  const double in = op.info(0).quantization.scales[0];
  const double out = op.result_info().quantization.scales[0];
  const Floats table = table_of(function, -kHalfRange * in, (kHalfRange - 1) * in, 65536 / (65535 * out));
  return interpolated(table, op.input() * (kPieces / (2 * kHalfRange * in)) + kPieces / 2.0) * out;
}

Term tabulated_sigmoid(const Term& x, bool is_tanh) {
  constexpr int kEntries = 255;
  constexpr double kPerUnit = 24;
  Floats table;
  for (int i = -kEntries; i <= kEntries + 1; ++i) {
    const double share = 1 / (1 + std::exp(-i / kPerUnit));
    table.push_back(is_tanh ? (2 * share) - 1 : share);
  }
  const Term place = x * (is_tanh ? 2 * kPerUnit : kPerUnit) + kEntries;
  return interpolated(table, place.clip(x.scalar(0), x.scalar(2 * kEntries)));
}

Term tabulated_softmax(const Term& x, std::int64_t axis) {
  constexpr double kReach = 10;
  constexpr double kPerPiece = 2 * kHalfRange / kPieces;
  const Floats powers = table_of([](double gap) { return std::exp(gap); }, -kReach, 0, kHalfRange);
  const Floats inverses = table_of([](double part) { return 1 / (1 + part); }, 0, 1, kHalfRange);
  const Term gaps = stepped(x.reduce("ReduceMax", {axis}, true) - x, kReach / 65535) * (65535 / kReach);
  const Term terms = stepped(interpolated(powers, (x.scalar(65535) - gaps).apply("Relu") / kPerPiece), 1);
  // The sum is taken apart into a power of 2 and a factor from 1 to 2.
  const Term sum = terms.reduce("ReduceSum", {axis}, true);
  const Term power = call("Pow", {x.scalar(2), ((sum + 0.5).apply("Log") / std::log(2.0)).apply("Floor")});
  const Term inverse = stepped(interpolated(inverses, stepped(sum / power - 1, 1 / 65536.0) * kPieces), 1);
  return terms * inverse / (power * kHalfRange);
}

}  // namespace nnferry::tflite

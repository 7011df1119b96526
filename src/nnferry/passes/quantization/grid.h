#pragma once

#include <optional>
#include <string_view>
#include <unordered_map>

#include "nnferry/graph/graph.h"

namespace nnferry::quantization {

/// Rounds its input to the grid in its attribute `grid`, and gives real numbers. Without that attribute, the grid is
/// fitted to the input, as by DynamicQuantizeLinear, or to each row (`rows.h`).
inline constexpr std::string_view kRound = "nnferry::Round";

/// The numbers that a quantized activation can be: `scale` times each integer from `low` to `high`.
///
/// A layer has the attributes `input_grid` and `output_grid` for those that it rounds to, or `dynamic` if it fits one
/// to its input. With `dynamic` = 2, it also rounds its bias down to a step of its sums. With 3 and 4, it fits one to
/// each row or sample, which is symmetric with 4.
struct Grid {
  double scale;
  double low;
  double high;

  /// That of a QuantizeLinear or DequantizeLinear of float32 to integers, if it has one stored scale and zero point.
  static std::optional<Grid> of(const Node& node);
  /// Whether float16 holds its multiples. Rounding at any other scale stays spelled out, and so stays in float32.
  static bool is_usual(double scale) { return scale > 5e-6 && scale < 250; }
  static std::optional<Grid> read(const std::optional<Floats>& attribute);
  [[nodiscard]] Floats attribute() const { return {scale, low, high}; }
  [[nodiscard]] bool holds(const Grid& other) const {
    return scale == other.scale && low <= other.low && other.high <= high;
  }
  bool operator==(const Grid&) const = default;
};

/// Empty unless the node is a `kRound` with a fixed grid. It may be null.
std::optional<Grid> grid_of_round(const Node* node);

/// Paddle rounds halves away from zero. Its reader multiplies by this before a QuantizeLinear, which a scale can take
/// in.
inline constexpr double kNudge = 1 + 0x1p-22;
/// What the value was before it was multiplied by `kNudge`. Null if it was not.
Value* before_nudge(const Value& value);

/// Whether the `kRound` follows an Add, perhaps after an activation.
bool rounds_sum(const Node& round);

/// Whether the results' elements are picked from this input, in the same way for integers and for floats.
bool picks_from(const Node& node, std::size_t slot);

/// Whether rounding before the node gives what rounding after it does.
bool commutes_with_rounding(const Node& node);

/// The grids that values are known to lie on.
class Grids {
 public:
  /// Takes the nodes in their order.
  void see(const Node& node);
  [[nodiscard]] std::optional<Grid> of(const Value* value) const;

 private:
  std::unordered_map<const Value*, Grid> grids_;
};

}  // namespace nnferry::quantization

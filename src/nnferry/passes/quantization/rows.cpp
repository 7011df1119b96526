#include "nnferry/passes/quantization/rows.h"

#include <algorithm>

#include "nnferry/passes/idioms/pattern.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry::quantization {
namespace {

/// Keeps the scale of a row of zeros above zero.
constexpr double kLeastRange = 1e-30;

Ints last_axes(std::int64_t count) {
  Ints axes = iota(count);
  for (std::int64_t& axis : axes) axis -= count;
  return axes;
}

idioms::Pattern spelling(bool is_symmetric) {
  using idioms::op;
  const auto scale_for = [](const idioms::Pattern& range, double steps) {
    return op("Div", {op("Max", {range, kLeastRange}), steps}).as("scale");
  };
  if (is_symmetric)
    return op("Mul",
              {op("Round", {op("Div", {"x", scale_for(op("ReduceMax", {op("Abs", {"x"}), "axes"}), 127)})}), "scale"});
  const idioms::Pattern low = op("Min", {op("ReduceMin", {"x", "axes"}), 0.0}).as("low");
  const idioms::Pattern range = op("Sub", {op("Max", {op("ReduceMax", {"x", "axes"}), 0.0}), low});
  const idioms::Pattern steps = op("Round", {op("Div", {"x", scale_for(range, 255)})});
  return op("Mul", {op("Min", {steps, op("Add", {op("Round", {op("Div", {"low", "scale"})}), 255.0})}), "scale"});
}

}  // namespace

Term round_rows(const Term& x, std::int64_t axes, bool is_symmetric) {
  const Term listed = ints_of(x.builder(), last_axes(axes));
  const Term least = x.scalar(kLeastRange);
  if (is_symmetric) {
    const Term scale = maximum(call("ReduceMax", {x.apply("Abs"), listed}), least) / 127;
    return (x / scale).apply("Round") * scale;
  }
  const Term low = minimum(call("ReduceMin", {x, listed}), x.scalar(0));
  const Term scale = maximum(maximum(call("ReduceMax", {x, listed}), x.scalar(0)) - low, least) / 255;
  const Term most = (low / scale).apply("Round") + 255;
  return minimum((x / scale).apply("Round"), most) * scale;
}

void fuse_row_rounding(Graph& graph) {
  for (const bool is_symmetric : {true, false}) {
    const idioms::Pattern pattern = spelling(is_symmetric);
    for (Node* node : nodes_of(graph)) {
      idioms::Match match(*node);
      if (!node->is("Mul") || !pattern.match(node->output(), match, [] { return true; })) continue;
      const std::int64_t count = std::ssize(constant_ints(match["axes"]).value_or(Ints()));
      const auto keeps_axes = [](const Node* each) { return each->attributes.integer("keepdims", 1) != 0; };
      if (count == 0 || constant_ints(match["axes"]) != last_axes(count) ||
          !std::ranges::all_of(match.all("ReduceMax"), keeps_axes) ||
          !std::ranges::all_of(match.all("ReduceMin"), keeps_axes))
        continue;
      const Attributes fit{{"row_axes", count}, {"symmetric", std::int64_t{is_symmetric}}};
      node->output()->replace_uses_with(Builder(*node).op(kRound, {match["x"]}, fit, node->output()->type));
    }
  }
}

}  // namespace nnferry::quantization

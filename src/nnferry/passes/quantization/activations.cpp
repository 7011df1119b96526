// A quantizer drops a Relu or a Clip whose bounds are the ends of the grid after it.

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "nnferry/analysis/provenance.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry::quantization {
namespace {

/// Bounds that an author chose are multiples of this. The ends of a measured range are not.
constexpr double kRoundNumber = 0.25;

double nearest_round(double number) { return std::round(number / kRoundNumber) * kRoundNumber; }

/// The bounds of the Clip that the grid stands for, if its length shows that both were reached.
std::optional<std::pair<double, double>> clip_of(const Grid& grid) {
  const double length = (grid.high - grid.low) * grid.scale;
  const double low = nearest_round(grid.low * grid.scale);
  const bool is_round = std::abs(length - nearest_round(length)) < 1e-6 * length && length <= 64 &&
                        std::abs(low - (grid.low * grid.scale)) <= 0.51 * grid.scale;
  return is_round ? std::optional(std::pair(low, low + nearest_round(length))) : std::nullopt;
}

class Restorer {
 public:
  explicit Restorer(Goal goal) : goal_(goal) {}

  void visit(Node& node) {
    const std::optional<Grid> grid = grid_of_round(&node);
    if (Value* activated = grid ? restore(node, *grid) : nullptr) {
      node.set_input(0, activated);
      if (gives_nonnegative(*activated->producer())) nonnegative_.insert(activated);
    }
    for (const Value* output : node.outputs()) {
      if (grid ? is_nonnegative(node.input(0)) : gives_nonnegative(node)) nonnegative_.insert(output);
      const auto is_computed = [this](const Value* input) { return computed_.contains(input); };
      const bool moves = grid || commutes_with_rounding(node) ||
                         is_any(&node, {"Cast", "DequantizeLinear", "QuantizeLinear", "Mul", "Div", "Sub"});
      if (!moves || std::ranges::any_of(node.inputs(), is_computed)) computed_.insert(output);
    }
  }

 private:
  [[nodiscard]] bool is_nonnegative(const Value* value) const {
    return nonnegative_.contains(value) || constant_number(value) >= 0;
  }

  [[nodiscard]] bool gives_nonnegative(const Node& node) const {
    if (is_any(&node, {"Relu", "Sigmoid", "HardSigmoid", "Softmax", "Softplus", "Exp", "Abs", "Sqrt"})) return true;
    if (node.is("Clip")) return is_nonnegative(node.input(1));
    if (node.is("Pow")) return constant_number(node.input(1)) == 2;
    if (node.is("DequantizeLinear")) return Grid::of(node) && Grid::of(node)->low == 0;
    if (is_any(&node, {"Add", "Mul", "Div", "Concat"}))
      return std::ranges::all_of(node.inputs(), [this](const Value* input) { return is_nonnegative(input); });
    const bool averages =
        node.op.ends_with("Pool") || is_any(&node, {"ReduceMean", "ReduceSum", "ReduceMax", "Resize"});
    return (averages || commutes_with_rounding(node)) && is_nonnegative(node.input(0));
  }

  /// What is only an input, moved about or scaled, has the range of the data, and no activation.
  [[nodiscard]] Value* restore(Node& node, const Grid& grid) const {
    Value* x = node.input(0);
    const Node* source = x->producer();
    if (!computed_.contains(x) || is_any(source, {"Clip", "Sigmoid", "HardSigmoid", "Softmax", "Tanh"})) return nullptr;
    // After a pooling or a move, a quantizer repeats the range from before it.
    if (grid.low == 0 && is_nonnegative(x) && !is_any(source, {"Add", "Relu"})) return nullptr;
    // The value that the quantizer rounds may keep the name that the dropped node gave it.
    Origin origin = origin_in_name(node.output()->name);

    std::optional<std::pair<double, double>> bounds = clip_of(grid);
    if (!bounds && origin.op == "Clip" && grid.low == 0 && grid.high * grid.scale < 6) bounds = {0, 6};
    // Any other Clip would move a value off the grid.
    if (goal_ == Goal::Exact && bounds != std::pair(0.0, 6.0)) bounds.reset();
    if (origin.op != "Relu" && origin.op != "Clip") origin = {.op = bounds ? "Clip" : "Relu"};
    // A sum and its activation belong to one module. That after a layer may be an item of its own.
    Builder b(node.graph(), &node,
              origin.name.empty() && !source->op.starts_with("Conv") && !source->is("Gemm")
                  ? node.origin
                  : std::make_shared<const Origin>(origin));
    if (bounds) {
      const Values inputs{is(source, "Relu") && bounds->first == 0 ? source->input(0) : x,
                          b.scalar(DType::Float32, bounds->first), b.scalar(DType::Float32, bounds->second)};
      return b.op("Clip", inputs, {}, x->type);
    }
    return grid.low == 0 && !is_nonnegative(x) ? b.op("Relu", {x}, {}, x->type) : nullptr;
  }

  Goal goal_;
  std::unordered_set<const Value*> nonnegative_;
  std::unordered_set<const Value*> computed_;
};

}  // namespace

void restore_activations(Graph& graph, Goal goal) {
  Restorer restorer(goal);
  for (Node* node : nodes_of(graph)) restorer.visit(*node);
}

}  // namespace nnferry::quantization

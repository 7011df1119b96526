#include "nnferry/passes/quantization/grid.h"

#include <cmath>

#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"

namespace nnferry::quantization {

std::optional<Grid> Grid::of(const Node& node) {
  if (!is_any(&node, {"QuantizeLinear", "DequantizeLinear"})) return std::nullopt;
  const bool quantizes = node.is("QuantizeLinear");
  const DType levels = (quantizes ? node.output() : node.input(0))->type.dtype;
  const DType real = (quantizes ? node.input(0) : node.output())->type.dtype;
  const std::optional<double> scale = constant_number(node.input(1));
  const std::optional<double> zero = node.input(2) != nullptr ? constant_number(node.input(2)) : 0;
  if (!scale || !zero || real != DType::Float32 || node.input(1)->type.dtype != real) return std::nullopt;
  if (!is_usual(*scale) || node.attributes.integer("precision", 0) > 1 || !is_integer(levels) || bit_width(levels) > 16)
    return std::nullopt;
  const auto [lowest, highest] = level_range(levels);
  return Grid{*scale, static_cast<double>(lowest) - *zero, static_cast<double>(highest) - *zero};
}

std::optional<Grid> Grid::read(const std::optional<Floats>& attribute) {
  if (!attribute) return std::nullopt;
  return Grid{attribute->at(0), attribute->at(1), attribute->at(2)};
}

std::optional<Grid> grid_of_round(const Node* node) {
  return is(node, kRound) ? Grid::read(node->attributes.get<Floats>("grid")) : std::nullopt;
}

bool picks_from(const Node& node, std::size_t slot) {
  if (is_any(&node, {"Concat", "Clip", "Max", "Min"})) return true;
  if (node.is("Pad")) return slot == 0 || slot == 2;
  if (node.is("Where")) return slot > 0;
  if (slot != 0) return false;
  if (node.is("Resize")) {
    return node.attributes.text("mode", "nearest") == "nearest" &&
           node.attributes.text("coordinate_transformation_mode", "") != "tf_crop_and_resize";
  }
  return is_any(&node, {"Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Split", "Expand", "Tile",
                        "Gather", "GatherElements", "GatherND", "DepthToSpace", "SpaceToDepth", "MaxPool", "Relu"});
}

Value* before_nudge(const Value& value) {
  const Node* product = value.producer();
  return is(product, "Mul") && constant_number(product->input(1)) == kNudge ? product->input(0) : nullptr;
}

bool rounds_sum(const Node& round) {
  const Node* source = round.input(0)->producer();
  return is(is_any(source, {"Relu", "Clip"}) ? source->input(0)->producer() : source, "Add");
}

bool commutes_with_rounding(const Node& node) {
  if (node.is("Pad")) return node.input(2) == nullptr || constant_number(node.input(2)) == 0;
  if (node.is("MaxPool") && is_used(node.output(1))) return false;
  return is(&node, "nnferry::Index") || (picks_from(node, 0) && !is_any(&node, {"Clip", "Max", "Min"}));
}

void Grids::see(const Node& node) {
  std::optional<Grid> grid = grid_of_round(&node);
  if (node.is("DequantizeLinear")) grid = Grid::of(node);
  if (commutes_with_rounding(node)) grid = of(node.input(0));
  for (const Value* input : node.is("Concat") ? node.inputs() : Values()) {
    if (of(input) != grid) grid.reset();
  }
  for (const Value* output : grid ? node.outputs() : Values()) {
    if (output != nullptr) grids_.emplace(output, *grid);
  }
}

std::optional<Grid> Grids::of(const Value* value) const {
  const auto found = grids_.find(value);
  return found == grids_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace nnferry::quantization

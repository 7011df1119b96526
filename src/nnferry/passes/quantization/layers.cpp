// Layers take in the rounding around them, so that a quantized network reads like its float twin.

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/layer_weight.h"
#include "nnferry/passes/quantization/quantization.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry {
namespace {

using namespace quantization;

/// Whether it computes nothing but a layer's product and bias.
bool is_quantized_layer(const Node* node) {
  if (!is_any(node, {"Conv", "ConvTranspose", "Gemm"}) || node->input(1)->type.dtype != DType::Float32) return false;
  const std::optional<Quantized> stored = layer_weight(*node);
  if (!stored || (node->is("ConvTranspose") &&
                  (node->attributes.has("output_shape") || node->attributes.text("auto_pad", "").starts_with("SAME"))))
    return false;
  const Value* bias = node->input(2);
  if (bias != nullptr && (!bias->constant || bias->constant->rank() != 1 ||
                          (node->is("Gemm") && bias->constant->size() != stored->levels.dims()[0])))
    return false;
  return node->attributes.real("alpha", 1) == 1 && node->attributes.real("beta", 1) == 1;
}

bool is_integer_product(const Node* node) { return is(node, "MatMul") && node->origin->op == "QLinearMatMul"; }

/// The node that makes the value, if nothing else reads that.
Node* sole_source(const Value* value) { return value->uses().size() == 1 ? value->producer() : nullptr; }

/// `x * sigmoid(x)` has a rounding in its middle, and so has its hard kin. It becomes one activation all the same.
bool absorb_gate(Node& round, const Grid& grid) {
  Node* product = sole_source(round.input(0));
  for (std::size_t slot = 0; is(product, "Mul") && slot < 2; ++slot) {
    const Node* middle = sole_source(product->input(slot));
    const std::optional<Grid> gate_grid = grid_of_round(middle);
    const Node* gate = gate_grid ? sole_source(middle->input(0)) : nullptr;
    const bool is_hard = is(gate, "HardSigmoid") && static_cast<float>(gate->attributes.real("alpha", 0)) == 1.0F / 6 &&
                         gate->attributes.real("beta", 0.5) == 0.5;
    if ((!is_hard && !is(gate, "Sigmoid")) || gate->input(0) != product->input(1 - slot)) continue;
    product->domain = "nnferry";
    product->op = is_hard ? "QuantizedHardswish" : "QuantizedSiLU";
    product->attributes = {{"gate_grid", gate_grid->attribute()}, {"output_grid", grid.attribute()}};
    product->set_inputs({gate->input(0)});
    return true;
  }
  return false;
}

/// A Relu or a Clip between the layer and its rounding stays, if it leaves what is on the grid as it is.
bool absorb_output(Node& round, Grid grid) {
  Node* source = sole_source(round.input(0));
  if (is(source, "Clip")) {
    const std::optional<double> most = constant_number(source->input(2));
    if (constant_number(source->input(1)) != 0 || !most || grid.high * grid.scale > *most * (1 + 1e-6)) return false;
  }
  if (is_any(source, {"Relu", "Clip"})) {
    grid.low = 0;
    source = sole_source(source->input(0));
  }
  if ((!is_quantized_layer(source) && !is_integer_product(source)) || source->attributes.has("output_grid"))
    return false;
  if (source->attributes.has("dynamic") || (source->is("MatMul") && !source->attributes.has("input_grid")))
    return false;
  source->attributes.set("output_grid", grid.attribute());
  return true;
}

void absorb_inputs(Node& node, const Grids& grids) {
  const std::optional<Grid> grid = grids.of(node.input(0));
  if (is_integer_product(&node) && grid && grids.of(node.input(1))) {
    node.attributes.set("input_grid", grid->attribute());
    node.attributes.set("other_grid", grids.of(node.input(1))->attribute());
  }
  if (!is_quantized_layer(&node)) return;
  if (grid) node.attributes.set("input_grid", grid->attribute());
  if (const Node* round = node.input(0)->producer(); is(round, kRound) && !grid_of_round(round) && !grid) {
    const std::int64_t row_axes = round->attributes.integer("row_axes", 0);
    if (row_axes != 0 && row_axes + 1 != node.input(1)->type.rank()) return;
    const std::int64_t kind = row_axes == 0 ? 1 : 3 + round->attributes.integer("symmetric", 0);
    node.attributes.set("dynamic", node.attributes.integer("dynamic", kind));
    node.set_input(0, round->input(0));
  }
}

}  // namespace

std::optional<Quantized> quantization::layer_weight(const Node& node) {
  const Value* weight = node.input(node.is("Gather") ? 0 : 1);
  std::optional<Quantized> stored = weight->constant ? quantized_form(*weight->constant) : std::nullopt;
  if (!stored) return std::nullopt;
  const std::int64_t rank = stored->levels.rank();
  const bool is_matrix = is_any(&node, {"Gemm", "Gather"});
  if (is_matrix ? rank != 2 : rank < 3 || rank > 5) return std::nullopt;
  if (node.is("Gemm") && node.attributes.integer("transB", 0) == 0) stored = stored->transposed();
  if (stored->is_per_tensor()) return stored;
  const bool fits =
      stored->block > 0 ? is_matrix && stored->axis == 1 : stored->axis == (node.is("ConvTranspose") ? 1 : 0);
  return fits ? stored : std::nullopt;
}

void absorb_rounding(Graph& graph) {
  const std::vector<Node*> nodes = nodes_of(graph);
  Grids grids;
  for (Node* node : nodes) {
    absorb_inputs(*node, grids);
    grids.see(*node);
  }
  std::unordered_set<const Value*> rounded_later;  // By every reader.
  const auto rounds = [&](const Use& use) {
    const Node& user = *use.node;
    if (user.attributes.has("input_grid")) return use.slot == 0 || user.is("MatMul");
    const auto is_settled = [&](const Value* each) { return !is_used(each) || rounded_later.contains(each); };
    return user.is("Shape") || (commutes_with_rounding(user) && std::ranges::all_of(user.outputs(), is_settled));
  };
  std::vector<Node*> needless;
  bool keeps_sums = false;
  for (Node* node : nodes | std::views::reverse) {
    for (const Value* output : node->outputs()) {
      if (output != nullptr && std::ranges::all_of(output->uses(), rounds)) rounded_later.insert(output);
    }
    const std::optional<Grid> grid = grid_of_round(node);
    if (!grid || !is_used(node->output())) continue;
    if (absorb_output(*node, *grid) || absorb_gate(*node, *grid)) {
      replace_node(*node, {node->input(0)});
    } else if (rounded_later.contains(node->output()) && !is(node->input(0)->producer(), kRound)) {
      needless.push_back(node);
    } else {
      keeps_sums = keeps_sums || rounds_sum(*node);
    }
  }
  // If some residual blocks need to round their result, all do, so that they are of one class.
  for (Node* node : needless) {
    if (!keeps_sums || !rounds_sum(*node)) replace_node(*node, {node->input(0)});
  }
  remove_dead_nodes(graph);
}

}  // namespace nnferry

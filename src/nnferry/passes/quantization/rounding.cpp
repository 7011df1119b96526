// Quantized activations become real ones that pass a rounding.

#include <algorithm>
#include <cmath>
#include <ranges>

#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry::quantization {
namespace {

/// One of the DequantizeLinears that read the node's results, if they are alike and nothing else needs the levels.
Node* common_reader(const Node& node) {
  Node* first = nullptr;
  for (const Value* output : node.outputs()) {
    for (const Use& use : output != nullptr ? output->uses() : std::vector<Use>()) {
      if (use.node->is("Shape")) continue;
      if (!use.node->is("DequantizeLinear") || use.slot != 0 || !Grid::of(*use.node)) return nullptr;
      if (first != nullptr && Grid::of(*first) != Grid::of(*use.node)) return nullptr;
      if (first == nullptr || &use.node->graph() == &node.graph()) first = use.node;
    }
  }
  return first != nullptr && &first->graph() == &node.graph() ? first : nullptr;
}

void hoist_past(Node& node) {
  const Node* reader = picks_from(node, node.is("Where") ? 1 : 0) ? common_reader(node) : nullptr;
  if (reader == nullptr) return;
  // That is part of how a weight is rounded.
  if (const Node* source = node.input(0)->producer();
      node.is("Clip") && is(source, "QuantizeLinear") && source->input(0)->constant)
    return;
  Builder b(node);
  // These two take the level 0, which need not stand for the number 0.
  if (node.is("Relu") || (node.is("Pad") && node.input(2) == nullptr))
    node.set_input(node.is("Pad") ? 2 : 1, b.scalar(node.input(0)->type.dtype, 0));
  if (node.is("Relu")) node.op = "Clip";
  const double scale = Grid::of(*reader)->scale;
  const double zero_point = constant_number(reader->input(2)).value_or(0);
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    Value* levels = node.input(slot);
    if (levels == nullptr || !picks_from(node, slot)) continue;
    const std::optional<double> level = levels->type.rank() == 0 ? constant_number(levels) : std::nullopt;
    node.set_input(slot, level ? b.scalar(DType::Float32, (*level - zero_point) * scale)
                               : b.op("DequantizeLinear", {levels, reader->input(1), reader->input(2)}, {},
                                      Type::tensor(DType::Float32, levels->type.shape)));
  }
  for (Value* output : node.outputs()) {
    if (!is_used(output) || output->type.dtype == DType::Int64) continue;
    output->type.dtype = DType::Float32;
    output->elements.reset();
    for (const Use& use : std::vector(output->uses())) {
      if (use.node->is("DequantizeLinear")) replace_node(*use.node, {output});
    }
  }
}

/// Stands with the node that makes its input, as an author would have put it.
Value* rounded(Node& before, Value* x, Attributes attributes) {
  Node* source = x->producer();
  const bool is_near = source != nullptr && &source->graph() == &before.graph();
  return (is_near ? Builder::after(*source) : Builder(before)).op(kRound, {x}, std::move(attributes), x->type);
}

/// Paddle rounds halves away from zero, and spares the lowest level. Its reader spells that out before the node.
Value* without_paddles_rule(Value* x, Grid& grid) {
  if (before_nudge(*x) == nullptr) return x;
  grid.scale = static_cast<float>(grid.scale / kNudge);
  x = before_nudge(*x);
  const Node* bound = x->producer();
  const bool is_bound =
      is(bound, "Max") && bound->inputs().size() == 2 && bound->input(0)->type.rank() == x->type.rank();
  const std::optional<double> least = is_bound ? constant_number(bound->input(1)) : std::nullopt;
  if (!least || std::round(*least / grid.scale) != grid.low + 1) return x;
  ++grid.low;
  return bound->input(0);
}

bool is_product(const Node* node) { return is_any(node, {"Conv", "Gemm", "MatMul", "Add"}); }

void fuse_static(Node& node, const Grid& stated, Grids& grids) {
  std::vector<std::pair<Node*, Grid>> readers;
  for (const Use& use : node.output()->uses()) {
    const std::optional<Grid> own = use.node->is("DequantizeLinear") ? Grid::of(*use.node) : std::nullopt;
    if (own && own->low == stated.low) readers.emplace_back(use.node, *own);
  }
  if (readers.empty() && !is_product(node.input(0)->producer())) return;
  Grid grid = stated;
  Value* x = without_paddles_rule(node.input(0), grid);
  if (const std::optional<Grid> known = grids.of(x); !known || !grid.holds(*known)) {
    x = rounded(node, x, {{"grid", grid.attribute()}});
    x->name = node.output()->name;
    grids.see(*x->producer());
  }
  node.set_input(0, x);
  for (const auto& [reader, own] : readers) {
    // Fixed-point networks read levels at another scale than they wrote them.
    Builder b(*reader);
    const double ratio = own.scale / stated.scale;
    reader->output()->replace_uses_with(ratio == 1 ? x
                                                   : b.op("Mul", {x, b.scalar(DType::Float32, ratio)}, {}, x->type));
  }
  for (const Use& use : std::vector(node.output()->uses())) {
    if (use.node->is("Shape")) use.node->set_input(0, x);
  }
}

/// Each reader gets a rounding of its own, which a layer can take in.
void fuse_dynamic(Node& reader) {
  const Node* source = reader.input(0)->producer();
  if (!is(source, "DynamicQuantizeLinear") || reader.inputs() != source->outputs()) return;
  Value* x = source->input(0);
  reader.output()->replace_uses_with(Builder(reader).op(kRound, {x}, {}, x->type));
}

/// For any type and any number of scales.
void drop_pair(Node& reader) {
  const Node* source = reader.input(0)->producer();
  if (!is(source, "QuantizeLinear") || source->input(0)->type.dtype != reader.output()->type.dtype) return;
  for (const std::size_t slot : {1, 2}) {
    const Value* a = source->input(slot);
    const Value* b = reader.input(slot);
    if (a != b && !(constant_floats(a) && constant_floats(a) == constant_floats(b))) return;
  }
  reader.output()->replace_uses_with(source->input(0));
}

}  // namespace

void hoist_dequantization(Graph& graph) {
  std::vector<Node*> nodes = nodes_of(graph);
  std::erase_if(nodes, [](const Node* node) { return node->is("DequantizeLinear"); });
  for (Node* node : nodes | std::views::reverse) hoist_past(*node);
}

void fuse_rounding(Graph& graph, Goal goal) {
  Grids grids;
  for (Node* node : nodes_of(graph)) {
    const std::optional<Grid> grid = node->is("QuantizeLinear") ? Grid::of(*node) : std::nullopt;
    if (grid) fuse_static(*node, *grid, grids);
    if (node->is("DequantizeLinear")) fuse_dynamic(*node);
    if (node->is("DequantizeLinear") && goal == Goal::Float) drop_pair(*node);
    grids.see(*node);
  }
}

}  // namespace nnferry::quantization

// Takes the rounding out of a quantized model.

#include <unordered_map>

#include "nnferry/analysis/inference.h"
#include "nnferry/analysis/weights.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/functions.h"
#include "nnferry/passes/normalize/normalize.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/quantization.h"
#include "nnferry/passes/quantization/steps.h"
#include "nnferry/passes/quantization/straight_through.h"

namespace nnferry {
namespace {

using namespace quantization;

void release_weights(Graph& graph) {
  std::unordered_map<const ByteSource*, Tensor> released;
  for_each_graph(graph, [&](Graph& each) {
    for (Value& value : each.values()) {
      std::optional<Quantized> stored = value.constant ? quantized_form(*value.constant) : std::nullopt;
      if (!stored || value.uses().empty()) continue;
      stored->is_kept = false;
      const bool is_real = stored->rounded_to != DType::Undefined;
      const Tensor plain = is_real ? stored->levels : view::dequantize(*stored, value.type.dtype);
      value.constant = released.try_emplace(value.constant->bytes().get(), plain).first->second.reshaped(plain.dims());
    }
  });
}

/// Levels that pass through control flow stay levels, but as floats that are not rounded.
void unround_levels(Graph& graph, Diagnostics& diagnostics) {
  std::unordered_map<const Value*, DType> types;
  for_each_graph(graph, [&](Graph& each) {
    for (const Value& value : each.values()) types[&value] = value.type.dtype;
  });
  const std::unordered_set<const Value*> levels = carry_gradients(graph);
  Inference inference;
  for (Node* node : nodes_of(graph)) {
    Builder b(*node, &inference);
    const auto zero_point = [&] { return node->input(2) != nullptr ? constant_number(node->input(2)) : 0; };
    const bool writes = is_quantization(*node) && levels.contains(node->output());
    const bool reads = is_quantization(*node) && levels.contains(node->input(0));
    if (node->is("Cast") && levels.contains(node->input(0)) && is_integer(node->output()->type.dtype)) {
      const auto [lowest, highest] = level_range(types.at(node->input(0)));
      node->set_input(
          0, b.op("Clip", {b.op("Round", {node->input(0)}), b.scalar(DType::Float32, static_cast<double>(lowest)),
                           b.scalar(DType::Float32, static_cast<double>(highest))}));
    } else if (!writes && !reads) {
      continue;
    } else if (!is_any(node, {"QuantizeLinear", "DequantizeLinear"}) || !is_single(node->input(1)) || !zero_point()) {
      diagnostics.report(*node, "its rounding cannot be told apart from what it computes",
                         "Convert it without --dequantize");
    } else {
      Value* scale = b.cast(b.as_scalar(node->input(1)), DType::Float32);
      Value* x = b.cast(node->input(0), DType::Float32);
      replace_node(*node, {writes ? b.add(b.div(x, scale), *zero_point())
                                  : b.cast(b.mul(b.sub(x, *zero_point()), scale), node->output()->type.dtype)});
    }
  }
}

}  // namespace

void dequantize(Model& model, Diagnostics& diagnostics) {
  Graph& graph = *model.graph;
  unify(model, Goal::Float);
  for_each_node(graph, [&](Node& node) {
    if (is(&node, kRound)) return replace_node(node, {node.input(0)});
    if (is_any(&node, {"ConvInteger", "MatMulInteger", "QLinearConv", "QLinearMatMul", "com.microsoft::MatMulNBits",
                       "com.microsoft::DynamicQuantizeLSTM", "com.microsoft::QMoE"}))
      diagnostics.report(node, "its weight and scales are not stored in a form that gives one float weight",
                         "Convert it without --dequantize");
  });
  remove_dead_nodes(graph);
  release_weights(graph);
  if (diagnostics.empty()) unround_levels(graph, diagnostics);
  mark_weights(model);
}

void normalize_and_dequantize(Model& model, Diagnostics& diagnostics) {
  inline_functions(model);
  if (!has_quantization(*model.graph)) return;
  normalize(model, [](const Node& /*node*/) { return true; }, diagnostics);
  if (diagnostics.empty()) dequantize(model, diagnostics);
  forget_shapes(*model.graph);
}

}  // namespace nnferry

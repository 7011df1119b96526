#pragma once

#include "nnferry/graph/model.h"

/// `unify.cpp` has the order of the steps. Each keeps the graph typed, and may leave dead nodes.
namespace nnferry::quantization {

/// Whether the rounding is to be taken out afterwards. A rewrite may then move a tie, or drop a rounding itself.
enum class Goal : std::uint8_t { Exact, Float };

/// Makes each product of integers a float one, between DequantizeLinear and QuantizeLinear.
void lower_products(Graph& graph, Goal goal);
/// Moves DequantizeLinear up past the operators that only move levels about.
void hoist_dequantization(Graph& graph);
/// Makes a float constant of each constant that is dequantized.
void fold_weights(Graph& graph);
/// Makes a `kRound` of each pair of QuantizeLinear and DequantizeLinear, unless it would change nothing.
void fuse_rounding(Graph& graph, Goal goal);
/// Puts back each Relu and Clip that a quantizer dropped, because the ends of a grid do its work.
void restore_activations(Graph& graph, Goal goal);

void unify(Model& model, Goal goal);

/// Every node of the graph and of those inside it, in order. The list stays valid when nodes are added.
std::vector<Node*> nodes_of(Graph& graph);

}  // namespace nnferry::quantization

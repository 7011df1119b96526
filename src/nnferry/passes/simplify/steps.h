#pragma once

#include "nnferry/passes/idioms/rewriter.h"

/// The rewrites that serve only ONNX. They take nodes in their newest form, and may leave dead ones.
namespace nnferry::simplifying {

/// Folds scales, shifts and BatchNorms into the layer before them.
void add_layer_rules(idioms::Rules& rules);
/// Drops what changes nothing, and merges neighbours of one kind.
void add_trimming_rules(idioms::Rules& rules);

/// A recurrent layer starts from zeros by itself.
void drop_zero_states(Node& node);

/// These work on one graph, and not on those inside it.

/// Evaluates the nodes of constants whose results take no more room than what they free.
void evaluate_constants(Graph& graph);
/// Computes each list of sizes once, and by as few nodes as it can.
void share_sizes(Graph& graph, int opset);
/// Makes one Split of the slices that cut a tensor apart.
void split_at_once(Graph& graph);
/// Stores each small constant once, unless it is a weight. It takes nodes of any version.
void share_constants(Graph& graph);

}  // namespace nnferry::simplifying

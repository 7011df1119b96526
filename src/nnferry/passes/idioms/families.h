#pragma once

#include "nnferry/passes/idioms/rewriter.h"

/// The rewrites, a file for each family. Operators in the domain `nnferry` are internal: ONNX has no such form, and
/// the PyTorch writer has a converter for each.
namespace nnferry::idioms {

void add_activation_rules(Rules& rules);
void add_attention_rules(Rules& rules);
void add_cancelling_rules(Rules& rules);
void add_indexing_rules(Rules& rules);
void add_norm_rules(Rules& rules);
void add_reshape_rules(Rules& rules, Sizes& sizes, bool is_from_pytorch);
void add_window_rules(Rules& rules);

/// All of those that may serve the target. Some remember what they found out about values, so each walk takes a new
/// set.
Rules all_rules(Sizes& sizes, bool is_from_pytorch, std::optional<int> opset = {});

/// Where transpositions stand on both sides of operators that work in any layout, takes the layout that needs fewer.
/// Leaves pairs of them for the cancelling rules.
void unwrap_layouts(Graph& graph);

/// Makes one `nnferry::Recurrent` of each stack of recurrent layers, with the reshaping around it.
void stack_recurrent_layers(Graph& graph);

/// Computes each common subexpression of this one graph once. For PyTorch, layers stay apart, and so do the sizes that
/// different modules read.
void merge_duplicates(Graph& graph, Serves target);

/// Computes each common subexpression once, and what several layers share before the first of them.
void share_common_values(Graph& graph);

}  // namespace nnferry::idioms

#pragma once

#include <utility>
#include <vector>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry::batching {

inline constexpr const char* kAdvice = "Convert it without --dynamic-batch, or export it again with a free batch size";

/// By the position of the input. The first one with an axis tells the batch size, and those of another size have none.
using BatchAxes = std::vector<std::pair<std::size_t, std::int64_t>>;

bool is_recurrent(const Node& node);

/// Empty if the batch size is free already.
BatchAxes find_batch_axes(const Graph& graph);

/// Declares the axes free, and returns their size.
Dim free_inputs(Graph& graph, const BatchAxes& axes);

/// A source that reads its batch size and computes with it would mean something else at another size. Folding hides
/// that, so this looks at a copy whose inputs are just declared free.
void report_counting(const Model& model, const BatchAxes& axes, Diagnostics& diagnostics);

}  // namespace nnferry::batching

#pragma once

#include "nnferry/formats/torch/write/passes/caches.h"
#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/formats/torch/write/python/statement.h"

/// What a caller sees of `Model.forward`.
namespace nnferry::pytorch {

/// The docstring that lists the inputs and outputs. `forward` has a parameter for each of the graph's inputs.
py::Statement document(const Graph& graph, const py::Statement& forward, const Cache* cache);

/// What stands for the list `present` among the results.
py::Exprs spread_present(const py::Expr& present, const Series& series);

/// Lets `forward` take the cache's tensors one by one. The inputs after them come in the same tuple.
void spread_past(py::Statement& forward, const Series& series, py::Names& names);

}  // namespace nnferry::pytorch

#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>

#include "nnferry/graph/model.h"

/// What a model holds, and what running it takes.
namespace nnferry {

/// In subgraphs and functions too.
using OperatorCounts = std::map<std::string, std::size_t>;
OperatorCounts count_operators(const Model& model);

/// The elements of all weights, quantized ones included. The graph must be normalized.
std::int64_t count_parameters(Graph& graph);

/// Of convolutions, matrix products, attention and recurrent layers. An If counts as its dearer branch. What the shapes
/// do not tell, such as a loop's turns, becomes a symbol without a name. The nodes must be normalized.
Dim multiply_adds(const Node& node);
Dim multiply_adds(const Graph& graph);

/// A number, or a sum like `1024*batch`. Empty if it has a symbol without a name.
std::string count_text(const Dim& count);

}  // namespace nnferry

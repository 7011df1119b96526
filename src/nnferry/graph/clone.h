#pragma once

#include <memory>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// A deep copy. It uses the same values of enclosing graphs, so `unlink` it if it is dropped.
std::shared_ptr<Graph> clone(const Graph& graph);

/// The same model with a deep copy of its graph.
Model clone(const Model& model);

/// Replaces `call` by the function's body, with attribute references resolved, defaults applied, and
/// omitted inputs omitted inside too. The new nodes take the call's origin. Returns how many there are.
std::size_t inline_call(Node& call, const Function& function);

/// Erases `node`, and lets each of `results` stand for its output in the same place.
void replace_node(Node& node, const Values& results);

}  // namespace nnferry

#pragma once

#include <functional>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// Whether a writer has a converter of its own for the node's operator.
using HasConverter = std::function<bool(const Node&)>;

/// Sets the output types of a node that only the caller knows, and returns true. Returns false for any other.
using InferOwn = std::function<bool(Node&)>;

/// Brings a model to the form that writers start from: no function calls, every operator in its newest form, weights
/// marked, every value typed, constants folded, and no dead nodes. An operator without a converter is replaced by its
/// function body, if it has one. Nodes that are invalid, or that have no newest form, are reported.
void normalize(Model& model, const HasConverter& has_converter, Diagnostics& diagnostics,
               const InferOwn& infer_own = {});

}  // namespace nnferry

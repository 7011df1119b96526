#pragma once

#include <vector>

#include "nnferry/api/nnferry.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// What a report says of a model before any pass has changed it.
Report describe_source(const Model& model, bool lists_nodes);

/// The outputs with their inferred types, or with the declared ones where nothing was inferred.
std::vector<ValueReport> describe_outputs(const Graph& graph);

}  // namespace nnferry

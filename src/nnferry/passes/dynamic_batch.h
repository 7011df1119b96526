#pragma once

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// Frees the first dimension of the inputs, and every size that can be shown to be that batch. Reports the nodes where
/// that cannot be shown. Takes a model as it was read; whatever it leaves, each writer must accept.
void free_batch(Model& model, Diagnostics& diagnostics);

}  // namespace nnferry

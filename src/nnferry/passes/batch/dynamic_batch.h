#pragma once

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// Frees the first dimension of the inputs, and every size that can be shown to be that batch, so that each sample gets
/// what the source gives it. Reports the nodes where that cannot be shown. Takes a model as it was read, and leaves
/// nodes in their newest form and without shapes. Does nothing if the batch is free.
void free_batch(Model& model, Diagnostics& diagnostics);

}  // namespace nnferry

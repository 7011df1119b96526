#pragma once

#include "nnferry/graph/model.h"

namespace nnferry {

/// Leaves as few nodes as it can, all of this opset. Takes a model that `retarget` has folded and moved there without
/// a report, and leaves such a one.
void simplify(Model& model, int opset);

}  // namespace nnferry

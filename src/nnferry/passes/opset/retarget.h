#pragma once

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry {

struct RetargetOptions {
  int opset = 0;
  bool allow_lossy_casts = false;  ///< Compute in a narrower type where the opset lacks the right one.
  bool simplify = false;
};

/// Types the model and moves it to the opset, folding constants and removing dead nodes only if `simplify`. Afterwards
/// each node's `version` is its opset, `model.opsets` is right, and nodes with no exact form are reported.
void retarget(Model& model, const RetargetOptions& options, Diagnostics& diagnostics);

}  // namespace nnferry

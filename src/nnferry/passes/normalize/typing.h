#pragma once

#include <vector>

#include "nnferry/graph/model.h"

namespace nnferry {

struct Typing {
  Model normalized;  ///< A copy. Without a graph if an input has no type.
  std::vector<Problem> problems;
};

/// Types the model's values and changes no node, by normalizing a copy. Without `of_inner_values`, it may miss those in
/// nested graphs, and those of nodes that normalizing replaces.
Typing infer_types(Model& model, bool of_inner_values = false);

}  // namespace nnferry

#pragma once

#include <vector>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// A place where elements pass from some values to others, so that all must have one type.
struct Junction {
  const Node* node;
  std::vector<Use> sources;
  Values results;  ///< Outputs of the node, or inputs of its body. An omitted one is null.
};

/// Where values enter and leave the graphs of an If, a Loop or a Scan. Empty for any other node.
std::vector<Junction> control_junctions(Node& node);

}  // namespace nnferry

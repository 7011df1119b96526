#include "nnferry/convert/stand_in.h"

#include "nnferry/graph/diagnostics.h"

namespace nnferry {

std::vector<Problem> find_stand_ins(Graph& graph) {
  Diagnostics diagnostics;
  for_each_node(graph, [&](const Node& node) {
    if (is(&node, kStandIn) && !node.attributes.has("follows"))
      diagnostics.report(node, node.attributes.text("reason", ""), node.attributes.text("advice", ""));
  });
  return diagnostics.problems();
}

}  // namespace nnferry

#include "nnferry/analysis/junctions.h"

#include <algorithm>

namespace nnferry {
namespace {

std::vector<Junction> loop_junctions(Node& node) {
  Graph& body = node.subgraph("body");
  // A Loop's body takes a counter and a condition first, and gives a condition first.
  const std::size_t skipped = node.is("Loop") ? 2 : 0;
  const auto scanned = static_cast<std::size_t>(node.attributes.integer("num_scan_inputs", 0));
  std::vector<Junction> all;
  for (std::size_t slot = skipped; slot < body.inputs.size(); ++slot) {
    all.push_back({&node, {{&node, slot}}, {body.inputs[slot]}});
  }
  const std::size_t states = all.size() - std::min(scanned, all.size());
  for (std::size_t slot = 0; slot + (skipped / 2) < body.outputs().size(); ++slot) {
    Junction& junction = slot < states ? all[slot] : all.emplace_back(Junction{&node});
    junction.sources.push_back({&body.sink(), slot + (skipped / 2)});
    junction.results.push_back(node.output(slot));
  }
  return all;
}

}  // namespace

std::vector<Junction> control_junctions(Node& node) {
  if (node.is("Loop") || node.is("Scan")) return loop_junctions(node);
  std::vector<Junction> all;
  for (std::size_t slot = 0; node.is("If") && slot < node.outputs().size(); ++slot) {
    all.push_back({&node, {}, {node.output(slot)}});
    for (Graph* branch : node.subgraphs()) all.back().sources.push_back({&branch->sink(), slot});
  }
  return all;
}

}  // namespace nnferry

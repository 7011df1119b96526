// The rules know only the operators' newest forms. So each round lifts the nodes to those, rewrites them, and takes
// them back to the opset.

#include "nnferry/passes/simplify/simplify.h"

#include "nnferry/graph/clone.h"
#include "nnferry/passes/idioms/families.h"
#include "nnferry/passes/idioms/sizes.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/opset/retarget.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/passes/simplify/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

/// No rule looks at a node of this domain.
constexpr std::string_view kHidden = "nnferry.hidden";

/// Whether its steps up only spell it in another way, so that the steps down give the same node back.
bool can_lift(const Node& node) {
  if (is_any(&node, {"Softmax", "LogSoftmax"})) {
    const std::int64_t axis = node.attributes.integer("axis", 1);
    return axis == -1 || node.input(0)->type.rank() == axis + 1;
  }
  if (node.is("BatchNormalization")) return node.outputs().size() == 1 && node.attributes.integer("spatial", 1) != 0;
  if (node.is("Dropout")) return !is_used(node.output(1));
  if (node.is("Erf")) return is_float(node.input(0)->type.dtype);
  return is_any(&node, {"Clip", "Pad", "Slice", "Split", "Squeeze", "Unsqueeze", "ReduceL2", "ReduceMax", "ReduceMean",
                        "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"});
}

void lift(Node& node) {
  if (!node.domain.empty() || node.input(0) == nullptr) return;
  const bool is_old = opset::steps().next(node) != nullptr;
  const bool is_lifted = can_lift(node);
  if (!schema::since_version("", node.op, node.version) || (is_old && !is_lifted)) {
    node.domain = kHidden;
    return;
  }
  while (is_lifted && opset::step_up(node)) {
  }
}

void reveal(Node& node) {
  if (node.domain == kHidden) node.domain.clear();
}

/// Nothing here is trained, and no key has to be kept. What is left of a weight is that it is no plain number.
void forget_roles(Graph& graph) {
  for (Value& value : graph.values()) {
    value.role = Role::Unstated;
    if (value.constant) value.is_weight = is_trainable(value.type.dtype) && value.constant->size() > 1;
  }
}

void rewrite(Graph& graph, int opset) {
  using namespace simplifying;
  for_each_node(graph, lift);
  for_each_node(graph, drop_zero_states);
  for_each_graph(graph, evaluate_constants);
  for_each_graph(graph, forget_roles);
  idioms::Sizes sizes(graph, {}, false);
  const auto apply_rules = [&](bool infers) {
    for_each_graph(graph, [](Graph& each) { idioms::merge_duplicates(each, idioms::Serves::Onnx); });
    idioms::Rules rules = idioms::all_rules(sizes, false, opset);
    add_layer_rules(rules);
    add_trimming_rules(rules);
    rules.apply(graph, sizes, infers);
    remove_dead_nodes(graph);
  };
  apply_rules(true);
  for_each_graph(graph, [&](Graph& each) { share_sizes(each, opset); });
  idioms::unwrap_layouts(graph);
  apply_rules(false);
  for_each_graph(graph, split_at_once);
  for_each_node(graph, reveal);
  for_each_graph(graph, [](Graph& each) { idioms::merge_duplicates(each, idioms::Serves::Onnx); });
}

std::size_t count_nodes(Graph& graph) {
  std::size_t count = 0;
  for_each_graph(graph, [&](const Graph& each) { count += each.nodes().size(); });
  return count;
}

}  // namespace

void simplify(Model& model, int opset) {
  constexpr int kMostRounds = 6;
  for (int round = 0; round < kMostRounds; ++round) {
    Model trial = clone(model);
    rewrite(*trial.graph, opset);
    Diagnostics diagnostics;
    retarget(trial, {.opset = opset, .simplify = true}, diagnostics);
    // An old opset may have no form for what a rule made, or a longer one.
    if (!diagnostics.empty() || count_nodes(*trial.graph) >= count_nodes(*model.graph)) break;
    model = std::move(trial);
  }
  for_each_graph(*model.graph, simplifying::share_constants);
}

}  // namespace nnferry

#include "nnferry/passes/idioms/idioms.h"

#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"
#include "nnferry/passes/idioms/linear.h"
#include "nnferry/passes/idioms/sizes.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry {
namespace {

/// The node that makes input `slot` of `user`, if it is an `op`. Null for a null `user`.
const Node* made_by(const Node* user, std::size_t slot, std::string_view op) {
  const Node* node = user != nullptr && user->input(slot) != nullptr ? user->input(slot)->producer() : nullptr;
  return node != nullptr && node->is(op) ? node : nullptr;
}

}  // namespace

idioms::Rules idioms::all_rules(Sizes& sizes, bool is_from_pytorch, std::optional<int> opset) {
  Rules rules(opset);
  for (const auto add : {add_cancelling_rules, add_activation_rules, add_norm_rules}) add(rules);
  if (!opset) add_attention_rules(rules);
  add_window_rules(rules);
  add_reshape_rules(rules, sizes, is_from_pytorch);
  add_indexing_rules(rules);
  return rules;
}

void fuse_log_softmax(Graph& graph) {
  for_each_node(graph, [](Node& node) {
    const Node* shifted = node.is("Sub") ? made_by(&node, 0, "Sub") : nullptr;
    const Node* largest = made_by(shifted, 1, "ReduceMax");
    const Node* sum = made_by(made_by(&node, 1, "Log"), 0, "ReduceSum");
    const std::optional<std::int64_t> axis = idioms::kept_axis(largest);
    if (!axis || axis != idioms::kept_axis(sum) || largest->input(0) != shifted->input(0)) return;
    if (made_by(made_by(sum, 0, "Exp"), 0, "Sub") != shifted) return;
    node.op = "LogSoftmax";
    node.attributes = {{"axis", *axis}};
    node.set_inputs({shifted->input(0)});
  });
}

std::vector<Premise> recover_idioms(Graph& graph, const Provenance& provenance, bool has_cache) {
  using namespace idioms;
  Sizes sizes(graph, provenance, has_cache);
  all_rules(sizes, provenance.is_pytorch()).apply(graph, sizes, true);
  stack_recurrent_layers(graph);
  remove_dead_nodes(graph);
  unwrap_layouts(graph);
  // Now that the arithmetic on sizes is gone, some patterns are sealed that were not.
  all_rules(sizes, provenance.is_pytorch()).apply(graph, sizes, false);
  fuse_linear_layers(graph);
  share_common_values(graph);
  return sizes.premises();
}

}  // namespace nnferry

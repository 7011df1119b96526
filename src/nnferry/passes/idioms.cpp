#include "nnferry/passes/idioms.h"

#include "nnferry/passes/rearrange.h"

namespace nnferry {
namespace {

/// The node that makes input `slot` of `user`, if it is an `op`. Null for a null `user`.
const Node* made_by(const Node* user, std::size_t slot, std::string_view op) {
  const Node* node = user != nullptr && user->input(slot) != nullptr ? user->input(slot)->producer() : nullptr;
  return node != nullptr && node->is(op) ? node : nullptr;
}

/// The one axis that a reduction shrinks to size 1.
std::optional<std::int64_t> kept_axis(const Node* reduction) {
  if (reduction == nullptr || reduction->attributes.integer("keepdims", 1) == 0) return std::nullopt;
  const std::optional<Ints> axes = constant_ints(reduction->input(1));
  return axes && axes->size() == 1 ? std::optional(axes->front()) : std::nullopt;
}

}  // namespace

void fuse_log_softmax(Graph& graph) {
  for_each_node(graph, [](Node& node) {
    const Node* shifted = node.is("Sub") ? made_by(&node, 0, "Sub") : nullptr;
    const Node* largest = made_by(shifted, 1, "ReduceMax");
    const Node* sum = made_by(made_by(&node, 1, "Log"), 0, "ReduceSum");
    const std::optional<std::int64_t> axis = kept_axis(largest);
    if (!axis || axis != kept_axis(sum) || largest->input(0) != shifted->input(0)) return;
    if (made_by(made_by(sum, 0, "Exp"), 0, "Sub") != shifted) return;
    node.op = "LogSoftmax";
    node.attributes = {{"axis", *axis}};
    node.set_inputs({shifted->input(0)});
  });
}

void recover_idioms(Graph& /*graph*/) {}

}  // namespace nnferry

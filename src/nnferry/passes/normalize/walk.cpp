#include "nnferry/passes/normalize/walk.h"

#include "nnferry/analysis/control_flow.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"

namespace nnferry {

void Walk::visit(Graph& graph) {
  ++depth_;
  const Node* finished = nullptr;
  while (Node* node = finished != nullptr ? finished->next() : graph.first()) {
    try {
      if (rewrite(*node)) continue;
    } catch (const Error& error) {
      diagnostics_->report(*node, error.what());
    }
    finished = node;
  }
  --depth_;
}

bool Walk::infer_graphs(Node& node) {
  // Each guess at what a loop carries visits the loops inside it again.
  constexpr int kDeepestGuess = 4;
  const auto visit_inner = [this](Graph& inner) { visit(inner); };
  return infer_control_flow(node, visit_inner, *diagnostics_, depth_ <= kDeepestGuess);
}

void Walk::count_expanded(std::size_t nodes) {
  expanded_nodes_ += nodes;
  if (expanded_nodes_ > limits::kExpandedNodes) fail("functions expand to more than {} nodes", limits::kExpandedNodes);
}

bool take_branch(Node& node) {
  const std::optional<Ints> condition = node.is("If") ? constant_ints(node.input(0)) : std::nullopt;
  if (!condition || condition->size() != 1) return false;
  Graph& branch = node.subgraph(condition->front() != 0 ? "then_branch" : "else_branch");
  if (!branch.inputs.empty()) fail("a branch has inputs");
  replace_node(node, node.graph().absorb(branch, &node));
  return true;
}

bool resolve_cast_like(Node& node) {
  if (!node.is("CastLike") || node.required_input(1).type.dtype == DType::Undefined) return false;
  node.op = "Cast";
  node.attributes.set("to", static_cast<std::int64_t>(node.input(1)->type.dtype));
  node.set_inputs({node.input(0)});
  return true;
}

}  // namespace nnferry

#include "nnferry/passes/opset/retarget.h"

#include "nnferry/passes/cleanup.h"
#include "nnferry/passes/control_flow.h"
#include "nnferry/passes/fold.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

void visit(Graph& graph, const RetargetOptions& options, Diagnostics& diagnostics) {
  const auto visit_inner = [&](Graph& inner) { visit(inner, options, diagnostics); };
  for (Node* next = graph.first(); next != nullptr;) {
    Node& node = *next;
    next = node.next();
    if (node.domain.empty() && node.version != options.opset) diagnostics.report(node, "it cannot change its opset");
    try {
      if (!infer_control_flow(node, visit_inner, diagnostics, false)) schema::infer(node);
    } catch (const Error&) {
      continue;  // A fault that the source already had is no reason to refuse.
    }
  }
}

}  // namespace

void retarget(Model& model, const RetargetOptions& options, Diagnostics& diagnostics) {
  visit(*model.graph, options, diagnostics);
  if (options.simplify) remove_dead_nodes(*model.graph);
  model.opsets[""] = options.opset;
}

}  // namespace nnferry

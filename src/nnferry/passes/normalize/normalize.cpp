#include "nnferry/passes/normalize/normalize.h"

#include "nnferry/analysis/fold.h"
#include "nnferry/analysis/microsoft.h"
#include "nnferry/analysis/weights.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/functions.h"
#include "nnferry/passes/normalize/walk.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

class Normalizer final : public Walk {
 public:
  Normalizer(const HasConverter& has_converter, const InferOwn& infer_own, Diagnostics& diagnostics)
      : Walk(diagnostics), has_converter_(&has_converter), infer_own_(&infer_own) {}

 private:
  bool rewrite(Node& node) override {
    if (*infer_own_ && (*infer_own_)(node)) return false;
    if (node.domain == "nnferry") fail("the domain nnferry is for the converter's own use");
    if (hoist_constant(node) || opset::step_up(node)) return true;
    schema::check(node);
    if (take_branch(node) || resolve_cast_like(node)) return true;
    if (infer_graphs(node)) return false;
    if (!(*has_converter_)(node) && expand(node)) return true;
    microsoft::infer(node);
    try {
      infer(node);
      return fold(node);
    } catch (const Error&) {
      // A branch may be meant for other shapes than those that it is seen with, and never be taken.
      if (depth() == 1) throw;
      schema::infer(node, false);
      return false;
    }
  }

  bool expand(Node& node) {
    const std::optional<Function> function = schema::function_body(node);
    if (!function) return false;
    count_expanded(function->body->nodes().size());
    inline_call(node, *function);
    return true;
  }

  const HasConverter* has_converter_;
  const InferOwn* infer_own_;
};

}  // namespace

void normalize(Model& model, const HasConverter& has_converter, Diagnostics& diagnostics, const InferOwn& infer_own) {
  Graph& graph = *model.graph;
  for (const Value* input : graph.inputs) {
    if (input->type.kind == Type::Kind::Unknown || (input->type.is_tensor() && input->type.dtype == DType::Undefined)) {
      fail("input '{0}' has no type: give it one with --input {0}:DIMS:DTYPE", printable(input->name));
    }
  }
  inline_functions(model);
  remove_dead_nodes(graph);
  for_each_node(graph, [&](Node& node) {
    try {
      hoist_constant(node);
    } catch (const Error& error) {
      diagnostics.report(node, error.what());
    }
  });
  opset::note_channel_blocks(graph);
  mark_weights(model);
  Normalizer(has_converter, infer_own, diagnostics).visit(graph);
  remove_dead_nodes(graph);
}

}  // namespace nnferry

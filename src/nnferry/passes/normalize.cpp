#include "nnferry/passes/normalize.h"

#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/cleanup.h"
#include "nnferry/passes/control_flow.h"
#include "nnferry/passes/fold.h"
#include "nnferry/passes/functions.h"
#include "nnferry/passes/microsoft.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/passes/rearrange.h"
#include "nnferry/passes/shapes.h"
#include "nnferry/passes/weights.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

/// Steps need their inputs' types, types need folded constants, and folding needs the newest forms. So one walk does
/// all of it node by node, and goes over whatever replaces a node before it moves on.
class Normalizer {
 public:
  Normalizer(const HasConverter& has_converter, const InferOwn& infer_own, Diagnostics& diagnostics)
      : has_converter_(&has_converter), infer_own_(&infer_own), diagnostics_(&diagnostics) {}

  void visit(Graph& graph) {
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

 private:
  /// Returns whether it changed the graph at this place, so that the place needs another look.
  bool rewrite(Node& node) {
    if (*infer_own_ && (*infer_own_)(node)) return false;
    if (hoist_constant(node) || opset::step_up(node)) return true;
    schema::check(node);
    if (take_branch(node) || resolve_cast_like(node)) return true;

    // Each guess at what a loop carries visits the loops inside it again.
    constexpr int kDeepestGuess = 4;
    const auto visit_inner = [this](Graph& inner) { visit(inner); };
    if (infer_control_flow(node, visit_inner, *diagnostics_, depth_ <= kDeepestGuess)) return false;
    if (!(*has_converter_)(node) && expand(node)) return true;
    microsoft::infer(node);
    try {
      schema::infer(node, !has_own_shapes(node));
      refine_shapes(node, symbols_);
      track_elements(node, symbols_);
      return fold(node);
    } catch (const Error&) {
      // A branch may be meant for other shapes than those that it is seen with, and never be taken.
      if (depth_ == 1) throw;
      schema::infer(node, false);
      return false;
    }
  }

  static bool take_branch(Node& node) {
    const std::optional<Ints> condition = node.is("If") ? constant_ints(node.input(0)) : std::nullopt;
    if (!condition || condition->size() != 1) return false;
    Graph& branch = node.subgraph(condition->front() != 0 ? "then_branch" : "else_branch");
    if (!branch.inputs.empty()) fail("a branch has inputs");
    replace_node(node, node.graph().absorb(branch, &node));
    return true;
  }

  static bool resolve_cast_like(Node& node) {
    if (!node.is("CastLike") || node.input(1)->type.dtype == DType::Undefined) return false;
    node.op = "Cast";
    node.attributes.set("to", static_cast<std::int64_t>(node.input(1)->type.dtype));
    node.set_inputs({node.input(0)});
    return true;
  }

  bool expand(Node& node) {
    const std::optional<Function> function = schema::function_body(node);
    if (!function) return false;
    if (expanded_nodes_ > limits::kExpandedNodes)
      fail("functions expand to more than {} nodes", limits::kExpandedNodes);
    expanded_nodes_ += inline_call(node, *function);
    return true;
  }

  const HasConverter* has_converter_;
  const InferOwn* infer_own_;
  Diagnostics* diagnostics_;
  Symbols symbols_;
  int depth_ = 0;
  std::size_t expanded_nodes_ = 0;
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
  mark_weights(graph);
  Normalizer(has_converter, infer_own, diagnostics).visit(graph);
  remove_dead_nodes(graph);
}

}  // namespace nnferry

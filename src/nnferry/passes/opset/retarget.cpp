#include "nnferry/passes/opset/retarget.h"

#include <algorithm>
#include <set>

#include "nnferry/analysis/evaluate.h"
#include "nnferry/analysis/fold.h"
#include "nnferry/analysis/microsoft.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/weights.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/functions.h"
#include "nnferry/passes/normalize/walk.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/passes/opset/types.h"
#include "nnferry/schema/schema.h"
#include "nnferry/schema/signature.h"

namespace nnferry {
namespace {

std::optional<int> definition_of(const Node& node) { return schema::since_version(node.domain, node.op, node.version); }

/// Whether a pass made the node, rather than the source.
bool is_added(const Node& node) { return node.version == Node::kNewest || node.full_name() != node.origin->op; }

/// Whether it still follows the definition that it had in the source, whose faults are no reason to refuse.
bool is_as_read(const Node& node) {
  return !is_added(node) && definition_of(node).value_or(node.origin->version) == node.origin->version;
}

bool is_typed(const Node& node) {
  return std::ranges::all_of(node.outputs(),
                             [](const Value* output) { return output == nullptr || output->type.shape; });
}

/// Whether one of its graphs gives a sequence that it does not make.
bool passes_sequence_on(const Node& node) {
  return std::ranges::any_of(node.subgraphs(), [](const Graph* inner) {
    return std::ranges::any_of(inner->outputs(), [&](const Value* output) {
      const Node* producer = output->producer();
      return output->type.kind == Type::Kind::Sequence && (producer == nullptr || &producer->graph() != inner);
    });
  });
}

/// Gives the outputs that can be worked out their `constant`, and leaves the node where it is.
void note_constants(Node& node) {
  const auto is_small = [](const Value* input) {
    return input == nullptr ||
           (input->constant && !input->is_weight && input->constant->size() <= limits::kFoldedElements);
  };
  const bool is_ready = node.input(0) != nullptr && std::ranges::all_of(node.inputs(), is_small);
  const std::optional<std::vector<Tensor>> results = is_ready ? evaluate(node) : std::nullopt;
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    Value* output = node.output(slot);
    if (output == nullptr) continue;
    const std::optional<Ints> values = output->elements ? static_values(*output->elements) : std::nullopt;
    const std::optional<Ints> dims = output->type.static_dims();
    if (results) {
      output->constant = (*results)[slot];
    } else if (values && dims) {
      output->constant = Tensor::from_ints(output->type.dtype, *dims, *values);
    }
  }
}

/// Runs `change`, and tells whatever then stands for the node's outputs what was known of them. Inference would find
/// less in a decomposition.
bool keeping_types(Node& node, const std::function<bool()>& change) {
  std::vector<std::pair<Use, const Value*>> results;
  for (const Value* output : node.outputs()) {
    if (is_used(output) && output->type.shape && !output->constant)
      results.emplace_back(output->uses().front(), output);
  }
  if (!change()) return false;
  for (const auto& [use, old] : results) {
    Value* now = use.node->input(use.slot);
    if (now->type.shape || now->producer() == nullptr || now->type.kind != Type::Kind::Unknown) continue;
    now->type = old->type;
    now->elements = old->elements;
  }
  return true;
}

/// Until the walk is over, a value that a node computes may hold a `constant` too, for the steps that need one.
class Retargeter final : public Walk {
 public:
  Retargeter(const Model& model, const RetargetOptions& options, Diagnostics& diagnostics)
      : Walk(diagnostics), model_(&model), options_(options) {}

 private:
  bool rewrite(Node& node) override {
    const bool is_standard = node.domain.empty();
    const bool is_moved = is_standard && !is_as_read(node);
    if (is_standard && needs_step_up(node)) return opset::step_up(node);
    if (is_standard && node.version < options_.opset) {
      opset::drop_memory_hint(node);
      // From opset 18 on, ONNX's inference fails on a node that leaves them out.
      if (node.is("MeanVarianceNormalization") && !node.attributes.has("axes"))
        node.attributes.set("axes", Ints{0, 2, 3});
      node.version = schema::is_available(node.op, options_.opset) ? options_.opset : Node::kNewest;
      return true;
    }
    if (is_moved && keeping_types(node, [&] { return fit(node); })) return true;
    const bool folds = is_standard && (options_.simplify || is_added(node)) && !is_left_to_steps(node);
    if (folds && (hoist_constant(node) || take_branch(node) || resolve_cast_like(node))) return true;
    if (!visit_graphs(node) && type_or_fold(node, folds, is_moved)) return true;
    return is_standard && node.version > options_.opset && keeping_types(node, [&] { return step_down(node); });
  }

  /// Folded away before an output, it would come back as an Identity that the opset does not have.
  [[nodiscard]] bool is_left_to_steps(const Node& node) const {
    return node.is("Identity") && options_.opset < 14 && node.required_input(0).type.kind == Type::Kind::Sequence;
  }

  /// An operator that the target lacks goes on to what replaced it, and comes back from there.
  [[nodiscard]] bool needs_step_up(const Node& node) const {
    const opset::Step* step = node.version < options_.opset || (node.version > options_.opset && !definition_of(node))
                                  ? opset::steps().next(node)
                                  : nullptr;
    return step != nullptr && (step->version <= options_.opset || !schema::is_available(node.op, options_.opset));
  }

  /// Holds a node that has moved to its version's schema. Returns whether that took new nodes.
  bool fit(Node& node) const {
    if (node.is("Resize")) opset::spell_resize(node);
    opset::drop_omitted_operands(node);
    try {
      schema::check(node);
    } catch (const Error& error) {
      fail("as {} of opset {}: {}", node.op, definition_of(node).value_or(node.version), error.what());
    }
    return opset::cast_around(node, options_.allow_lossy_casts);
  }

  /// Returns whether the graph changed.
  bool step_down(Node& node) const {
    if (node.version != Node::kNewest && node.version > schema::newest_opset(""))
      fail("opset {} is newer than any that nnferry knows", node.version);
    if (!definition_of(node)) {
      if (!schema::is_available(node.op, Node::kNewest)) fail("ONNX does not define the operator");
      node.version = Node::kNewest;
      return true;
    }
    if (definition_of(node) > options_.opset) schema::check(node);
    if (!schema::is_available(node.op, options_.opset)) {
      if (const opset::Rewrite* define = opset::steps().definition(node.op)) {
        (*define)(node);
        return true;
      }
      if (resolve_cast_like(node) || opset::expand(node, node.version)) return true;
    }
    while (definition_of(node) > options_.opset) {
      if (opset::step_down(node) || fit(node)) return true;
    }
    node.version = options_.opset;
    return false;
  }

  /// Returns whether the node has any.
  bool visit_graphs(Node& node) {
    if (node.subgraphs().empty()) return false;
    schema::check(node);
    const bool scans_batches = node.is("Scan") && node.version < 9;
    if (!scans_batches && infer_graphs(node)) {
      if (options_.opset < 14 && is_added(node) && passes_sequence_on(node))
        fail("it passes a sequence on unchanged, which takes an Identity of opset 14");
      return true;
    }
    for (Graph* inner : node.subgraphs()) visit(*inner);
    return true;
  }

  /// Returns whether the node is gone.
  bool type_or_fold(Node& node, bool folds, bool is_moved) {
    if (is_typed(node)) return false;  // In a newer form, which tells at least as much.
    try {
      if (const Function* function = function_of(node)) return type_call(node, *function);
      schema::check(node);
      if (node.is("Constant")) return type_by_twin(node, hoist_constant);
      if (const opset::Step* step = opset::steps().next(node)) {
        const bool is_retired = step->version == Node::kNewest && !schema::is_available(node.op, Node::kNewest);
        if (node.domain.empty() ? is_retired : !schema::newest_opset(node.domain)) return type_retired(node);
        if (node.domain.empty()) return type_old_form(node, folds);
      }
      // Its opset lacks the operator, so nothing has checked the operands that shapes and folding rely on.
      if (schema::newest_opset(node.domain) && !definition_of(node)) return false;
      microsoft::infer(node);
      infer(node);
      if (!node.domain.empty()) return false;
      if (folds && fold(node)) return true;
      note_constants(node);
    } catch (const Error&) {
      type_elements(node, is_moved);
    }
    return false;
  }

  /// For a node whose shapes do not fit: it may be in a branch that is never taken with them.
  static void type_elements(Node& node, bool must_fit) {
    try {
      schema::check(node);
      schema::infer(node, false);
    } catch (const Error&) {
      if (must_fit) throw;
    }
  }

  /// Symbolic shapes and folding know only the newest forms.
  bool type_old_form(Node& node, bool folds) {
    if (node.version < 7 || !(is_rearrangement(node) || node.is("Pad") || node.is("ReduceProd"))) {
      schema::infer(node);
      return false;
    }
    type_by_twin(node, [this](Node& twin) {
      while (opset::step_up(twin)) {
      }
      infer(twin);
      note_constants(twin);
    });
    const auto is_known = [](const Value* output) { return output != nullptr && output->constant; };
    if (!folds || !std::ranges::all_of(node.outputs(), is_known)) return false;
    node.graph().erase(node);
    return true;
  }

  /// ONNX's inference knows only what stands for it.
  bool type_retired(Node& node) {
    return type_by_twin(node, [this](Node& twin) {
      Graph& graph = twin.graph();
      const Node* finished = nullptr;
      while (Node* each = finished != nullptr ? finished->next() : graph.first()) {
        if (opset::step_up(*each)) continue;
        schema::check(*each);
        microsoft::infer(*each);
        infer(*each);
        finished = each;
      }
    });
  }

  bool type_call(Node& node, const Function& function) {
    if (!node.subgraphs().empty() || depth() > limits::kNesting) return false;
    return type_by_twin(node, [&](Node& twin) {
      Graph& graph = twin.graph();
      count_expanded(function.body->nodes().size());
      inline_call(twin, function);
      visit(graph);
    });
  }

  /// Lets `work` do as it likes to a copy of the node, and takes over what it learns of the outputs. Returns false.
  static bool type_by_twin(Node& node, const std::function<void(Node&)>& work) {
    const auto unlink = [](Graph* graph) { graph->unlink(); };
    Graph graph;
    const std::unique_ptr<Graph, decltype(unlink)> guard(&graph, unlink);
    Node& twin = graph.insert(nullptr, node.domain, node.op);
    twin.version = node.version;
    twin.attributes = node.attributes;
    twin.origin = node.origin;
    twin.set_inputs(node.inputs());
    while (twin.outputs().size() < node.outputs().size()) graph.add_output(twin.add_output());
    work(twin);
    for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
      const Value& result = *graph.outputs()[slot];
      if (node.output(slot) == nullptr || result.type.kind == Type::Kind::Unknown) continue;
      node.output(slot)->type = result.type;
      node.output(slot)->elements = result.elements;
      node.output(slot)->constant = result.constant;
    }
    return false;
  }

  [[nodiscard]] const Function* function_of(const Node& node) const {
    const auto found = std::ranges::find_if(model_->functions, [&](const Function& function) {
      return function.name == node.op && function.domain == node.domain && function.overload == node.overload;
    });
    return found == model_->functions.end() ? nullptr : &*found;
  }

  const Model* model_;
  RetargetOptions options_;
};

/// A function stays one if its nodes mean the same in the opset. Otherwise their form depends on each call's types.
void move_functions(Model& model, int opset) {
  bool must_change = false;
  for (const Function& function : model.functions) {
    for_each_node(*function.body, [&](const Node& node) {
      must_change |= node.domain.empty() && definition_of(node) != schema::since_version("", node.op, opset);
    });
  }
  if (must_change) inline_functions(model);
  for (Function& function : model.functions) {
    function.opsets[""] = opset;
    for_each_node(*function.body, [&](Node& node) {
      if (node.domain.empty()) node.version = opset;
    });
  }
}

/// What the source already had without using it. Whatever else ends up unused only served a form that is gone.
struct Unused {
  std::set<const Origin*> nodes;
  std::set<std::string> constants;
};

Unused find_unused(Graph& top) {
  Unused unused;
  for_each_graph(top, [&](Graph& graph) {
    for (const Node& node : graph.nodes()) {
      if (std::ranges::none_of(node.outputs(), is_used)) unused.nodes.insert(node.origin.get());
    }
    for (const Value& value : graph.values()) {
      if (value.constant && value.uses().empty() && !value.name.empty()) unused.constants.insert(value.name);
    }
  });
  return unused;
}

void remove_leftovers(Graph& graph, const Unused& kept) {
  for (Node* node = graph.last(); node != nullptr;) {
    Node* const previous = node->previous();
    if (std::ranges::none_of(node->outputs(), is_used) && !kept.nodes.contains(node->origin.get())) {
      graph.erase(*node);
    } else {
      for (Graph* inner : node->subgraphs()) remove_leftovers(*inner, kept);
    }
    node = previous;
  }
  for (Value& value : graph.values()) {
    if (value.producer() != nullptr || (value.uses().empty() && !kept.constants.contains(value.name)))
      value.constant.reset();
  }
}

}  // namespace

void retarget(Model& model, const RetargetOptions& options, Diagnostics& diagnostics) {
  Graph& graph = *model.graph;
  move_functions(model, options.opset);
  if (options.simplify) {
    remove_dead_nodes(graph);
    // Whether a weight may be cut into views depends on the bounds of its later slices too.
    for_each_node(graph, [](Node& node) {
      if (node.is("Constant") && node.outputs().size() == 1 && std::ranges::distance(node.attributes) == 1 &&
          std::holds_alternative<Tensor>(node.attributes.begin()->value))
        hoist_constant(node);
    });
  }
  const Unused unused = options.simplify ? Unused{} : find_unused(graph);
  forget_shapes(graph);
  mark_weights(model);
  Retargeter(model, options, diagnostics).visit(graph);
  remove_leftovers(graph, unused);
  model.opsets[""] = options.opset;
}

}  // namespace nnferry

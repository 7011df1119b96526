#include "nnferry/torch/program.h"

#include <algorithm>
#include <map>

#include "nnferry/passes/dequantize.h"
#include "nnferry/passes/idioms.h"
#include "nnferry/passes/linear.h"
#include "nnferry/passes/normalize.h"
#include "nnferry/torch/dtypes.h"
#include "nnferry/torch/emitter.h"
#include "nnferry/torch/python/tidy.h"
#include "nnferry/torch/straight_through.h"

namespace nnferry::pytorch {
namespace {

/// The type of most weights, or else of the first float input.
DType float_type_of(Graph& graph) {
  std::map<DType, std::int64_t> counts;
  for_each_graph(graph, [&](const Graph& each) {
    for (const Value& value : each.values()) {
      if (value.is_weight && value.constant && !value.uses().empty())
        counts[value.type.dtype] += value.constant->size();
    }
  });
  if (!counts.empty())
    return std::ranges::max_element(counts, {}, [](const auto& entry) { return entry.second; })->first;
  const auto input =
      std::ranges::find_if(graph.inputs, [](const Value* each) { return is_trainable(each->type.dtype); });
  return input == graph.inputs.end() ? DType::Float32 : (*input)->type.dtype;
}

}  // namespace

Program translate(Model& model, Diagnostics& diagnostics, const TranslateOptions& options) {
  Graph& graph = *model.graph;
  if (graph.outputs().empty()) fail("the model has no outputs");
  CustomCalls custom(model, options.custom_ops);
  normalize(
      model, [&](const Node& node) { return custom.converter(node) != nullptr; }, diagnostics,
      [&](Node& node) { return custom.infer(node, diagnostics); });
  if (diagnostics.empty()) {  // These take every node to be valid.
    fuse_log_softmax(graph);
    if (!options.flat) recover_idioms(graph);
    fuse_linear_layers(graph);
    delay_dequantization(graph);
    carry_gradients(graph);
  }

  State state;
  Emitter emitter(state, diagnostics, float_type_of(graph), custom);
  py::Names names = py::Names::for_locals();
  py::Statement forward{
      .kind = py::Statement::Kind::Function, .target = py::name("forward"), .parameters = {{py::name("self")}}};
  for (const Value* input : graph.inputs) {
    const py::Expr argument = py::variable();
    argument.variable()->name = names.fresh(input->name, "input");
    emitter.bind(*input, argument);
    forward.parameters.push_back({argument, annotation(input->type)});
  }
  for (std::size_t i = graph.inputs.size(); i > 0 && graph.inputs[i - 1]->type.kind == Type::Kind::Optional; --i) {
    forward.parameters[i].fallback = py::Expr();
  }
  std::vector<CustomFunction> functions = custom.name_functions(names);
  emitter.emit(graph);
  if (!diagnostics.empty()) return {};

  py::Exprs results;
  py::Exprs annotations;
  for (const Value* output : graph.outputs()) {
    if (output == nullptr) fail("an output of the model is never computed");
    results.push_back(emitter.object(*output));
    annotations.push_back(annotation(output->type));
  }
  emitter.add(py::give_back(results.size() == 1 ? results[0] : py::tuple(results)));
  forward.value = results.size() == 1 ? annotations[0] : py::name("tuple")[py::tuple(annotations)];
  forward.body = emitter.finish(graph);
  if (options.merges_statements) py::inline_temporaries(forward.body);
  py::name_variables(forward.body, names);
  return {state.declarations(), std::move(forward), state.tensors(), state.ties(), std::move(functions)};
}

}  // namespace nnferry::pytorch

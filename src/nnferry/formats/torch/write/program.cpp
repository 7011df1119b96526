#include "nnferry/formats/torch/write/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/premises.h"
#include "nnferry/formats/torch/write/modules/hierarchy.h"
#include "nnferry/formats/torch/write/modules/variables.h"
#include "nnferry/formats/torch/write/passes/aliases.h"
#include "nnferry/formats/torch/write/passes/defaults.h"
#include "nnferry/formats/torch/write/passes/frozen.h"
#include "nnferry/formats/torch/write/passes/genai.h"
#include "nnferry/formats/torch/write/passes/parameters.h"
#include "nnferry/formats/torch/write/passes/squeezes.h"
#include "nnferry/formats/torch/write/python/tidy.h"
#include "nnferry/formats/torch/write/signature.h"
#include "nnferry/graph/order.h"
#include "nnferry/passes/idioms/branches.h"
#include "nnferry/passes/idioms/idioms.h"
#include "nnferry/passes/idioms/linear.h"
#include "nnferry/passes/normalize/normalize.h"
#include "nnferry/passes/quantization/quantization.h"
#include "nnferry/passes/quantization/straight_through.h"
#include "nnferry/passes/structure/modules.h"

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

py::Expr copy_of(const py::Expr& value, const Type& type) {
  if (!type.is_tensor()) return helper("copy", {value});
  return value.method(type.dtype == DType::String ? "copy" : "clone");
}

}  // namespace

Program translate(Model& model, Diagnostics& diagnostics, const TranslateOptions& options) {
  Graph& graph = *model.graph;
  if (graph.outputs().empty()) fail("the model has no outputs");
  CustomCalls custom(model, options.custom_ops);
  if (!options.flat) separate_merged_parameters(model);
  if (!options.flat) restore_builder_names(model);
  const bool has_classes = options.merges_statements && !options.flat;
  std::optional<Cache> cache;
  if (has_classes) cache.emplace(graph);
  PrecisionOptions lowering{.is_chosen_later = true};
  const auto see = [&](Node& node) {
    lowering.idle_casts.see(node);
    return custom.infer(node, diagnostics);
  };
  normalize(model, [&](const Node& node) { return custom.converter(node) != nullptr; }, diagnostics, see);
  if (options.flat) settle_order(graph, true);
  std::vector<Premise> premises;
  bool keeps_keys = !options.flat && model.provenance.is_pytorch();
  const bool is_quantized = diagnostics.empty() && has_quantization(graph);
  if (is_quantized && options.dequantize) dequantize(model, diagnostics);
  if (diagnostics.empty()) {  // These take every node to be valid.
    const bool has_layers = is_quantized && !options.dequantize && !options.flat;
    if (has_layers) unify_quantization(model);
    fuse_log_softmax(graph);
    if (cache) cache->gather_inputs();
    if (has_classes) merge_branches(graph);
    if (!options.flat) unshuffle_modules(graph);
    if (!options.flat) premises = recover_idioms(graph, model.provenance, cache && cache->past());
    if (!options.flat) absorb_convolution_biases(graph, model.provenance.is_pytorch());
    fuse_linear_layers(graph);
    restore_squeezes(graph);
    if (!options.flat) {
      restore_keys(graph);
      restore_builder_layers(model);
      drop_made_up_affines(model);
      separate_shared_vectors(model);
      tie_copied_tables(graph);
      name_packed_weights(model);
    }
    if (has_layers) absorb_rounding(graph);
    delay_dequantization(graph);
    lowering.quantized = carry_gradients(graph);
    if (!options.flat && recover_modules(model)) keeps_keys = false;
    if (cache) cache->thread_through_layers();
  }

  const std::size_t defaults = diagnostics.empty() ? add_default_states(model) : 0;
  State state(keeps_keys, find_frozen_weights(graph));
  const DType float_type = lowering.type = float_type_of(graph);
  // It too takes every node to be valid.
  Graph nothing;
  const Precision precision(diagnostics.empty() ? graph : nothing, std::move(lowering));
  Emitter emitter(state, diagnostics, float_type, precision, custom);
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
  for (py::Parameter& parameter : std::span(forward.parameters).last(defaults))
    parameter = {parameter.name, py::binary(py::name("Tensor"), "|", {}), py::Expr()};
  std::vector<CustomFunction> functions = custom.name_functions(names);
  emitter.emit(graph);
  if (!diagnostics.empty() && cache) cache->restore_outputs();
  if (!diagnostics.empty()) return {};

  py::Exprs results;
  py::Exprs annotations;
  const auto aliases = find_state_aliases(graph);
  const std::optional<Series> present = cache ? cache->present() : std::nullopt;
  for (std::size_t slot = 0; slot < graph.outputs().size(); ++slot) {
    const Value* output = graph.outputs()[slot];
    if (output == nullptr) fail("an output of the model is never computed");
    const py::Expr result = emitter.operand(graph.sink(), slot);
    if (present && slot == present->first) {
      std::ranges::move(spread_present(result, *present), std::back_inserter(results));
      annotations.insert(annotations.end(), present->size(), py::name("Tensor"));
      continue;
    }
    // A caller may change a result in place.
    const bool is_shared = aliases.contains(output) && !emitter.is_on_host(*output);
    results.push_back(is_shared ? copy_of(result, output->type) : result);
    annotations.push_back(annotation(output->type));
  }
  emitter.add(py::give_back(results.size() == 1 && !present ? results[0] : py::tuple(results)));
  forward.value = modules::result_annotation(annotations);
  forward.body = emitter.finish(graph);

  Program program{.forward = std::move(forward),
                  .tensors = state.tensors(),
                  .ties = state.ties(),
                  .custom_functions = std::move(functions),
                  .metadata = model.metadata};
  program.has_quantized_weights = is_quantized && std::ranges::any_of(program.tensors, [](const StoredTensor& stored) {
                                    return stored.kind == StoredTensor::Kind::Buffer && stored.tensor.rank() > 1 &&
                                           !is_trainable(stored.tensor.dtype());
                                  });
  py::Block& body = program.forward.body;
  if (has_classes) {
    Strings output_names;
    for (const Port& port : graph.ports()) output_names.push_back(port.name);
    nest_modules(program, state.members(), emitter.facts(), names, output_names,
                 options.describes_modules ? &graph : nullptr);
  } else {
    if (!options.flat) program.paths = member_paths(program, state.members(), emitter.facts());
    program.base = base_class(std::ranges::any_of(state.members(), &Member::is_fixed_table), false);
    program.init.push_back(py::evaluate(py::builtin("super", {}).method("__init__")));
    for (const Member& member : state.members()) program.init.push_back(member.declaration(member.name));
    if (options.merges_statements) py::inline_temporaries(body);
    py::name_variables(body, names);
  }
  py::limit_nesting(program.forward);
  for (py::Statement& type : program.classes) std::ranges::for_each(type.body, py::limit_nesting);
  const py::Block checks = check_premises(premises, program.forward);
  body.insert(body.begin(), checks.begin(), checks.end());
  if (options.merges_statements) body.insert(body.begin(), document(graph, program.forward, cache ? &*cache : nullptr));
  if (cache && cache->past()) spread_past(program.forward, *cache->past(), names);
  if (cache) cache->restore_outputs();
  return program;
}

std::string summarize(const Program& program) {
  std::int64_t parameters = 0;
  std::int64_t frozen = 0;
  std::int64_t tables = 0;
  for (const StoredTensor& stored : program.tensors) {
    if (stored.is_parameter()) parameters += stored.tensor.size();
    if (stored.kind == StoredTensor::Kind::Frozen) frozen += stored.tensor.size();
    if (stored.is_constant() && stored.tensor.size() > 0) ++tables;
  }
  const auto counted = [](std::int64_t count, std::string_view noun) {
    return fmt::format("{} {}{}", fmt::group_digits(count), noun, count == 1 ? "" : "s");
  };
  const std::string advice =
      program.has_quantized_weights ? ". Its quantized weights do not train: --dequantize gives the float model" : "";
  return fmt::format("{}{}, {}{}", counted(parameters, "parameter"),
                     frozen > 0 ? fmt::format(" ({} frozen)", fmt::group_digits(frozen)) : "",
                     counted(tables, "fixed table"), advice);
}

}  // namespace nnferry::pytorch

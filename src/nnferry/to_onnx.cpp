#include "nnferry/to_onnx.h"

#include <algorithm>
#include <array>
#include <utility>

#include "nnferry/graph/clone.h"
#include "nnferry/passes/float16.h"
#include "nnferry/passes/functions.h"
#include "nnferry/passes/normalize.h"
#include "nnferry/passes/opset/retarget.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

using onnx_format::Writer;

constexpr int kOldestOpset = 7;
constexpr int kDefaultOpset = 17;

int newest_opset() { return schema::newest_opset("").value_or(kDefaultOpset); }

bool rewrites_nodes(const Options& options) {
  return options.onnx.opset || options.onnx.simplify || options.onnx.fp16 || options.dynamic_batch;
}

int opset_for(const Model& model, const OnnxOptions& options) {
  const auto own = model.opsets.find("");
  return options.opset.value_or(own == model.opsets.end() ? kDefaultOpset : std::max(own->second, kOldestOpset));
}

/// Types the main graph's values and changes no node, by normalizing a copy. Returns what is wrong with that.
std::vector<Problem> infer_types(Model& model) {
  const auto is_untyped = [](const Value* input) {
    return input->type.dtype == DType::Undefined && !input->type.element;
  };
  if (std::ranges::any_of(model.graph->inputs, is_untyped)) return {};
  Model copy = model;
  copy.graph = clone(*model.graph);
  Diagnostics diagnostics;
  normalize(copy, [](const Node& /*node*/) { return true; }, diagnostics);
  // A graph never drops a value, and adds new ones at the end.
  for (auto twin = copy.graph->values().begin(); Value& value : model.graph->values()) value.type = (twin++)->type;
  for (std::size_t slot = 0; Value* output : model.graph->outputs()) {
    const Value* twin = copy.graph->outputs()[slot++];
    if (twin != nullptr && output->producer() != nullptr) output->type = twin->type;
  }
  return diagnostics.problems();
}

std::vector<Problem> rewrite_nodes(Model& model, const OnnxOptions& options) {
  const int opset = opset_for(model, options);
  if (options.inline_functions || options.fp16) inline_functions(model);
  Diagnostics diagnostics;
  retarget(model, {.opset = opset, .allow_lossy_casts = options.allow_lossy_casts, .simplify = options.simplify},
           diagnostics);
  if (diagnostics.empty() && options.fp16) convert_to_float16(model, opset);
  return diagnostics.problems();
}

void drop_unused_constants(Graph& graph) {
  for (Value& value : graph.values()) {
    if (value.uses().empty()) value.constant.reset();
  }
}

Writer writer_for(const Model& model, const Options& options) {
  const bool changes_constants = options.onnx.simplify || options.onnx.fp16 || options.dynamic_batch;
  if (changes_constants || !options.outputs.empty()) for_each_graph(*model.graph, drop_unused_constants);
  return Writer::of_graph(
      model, {.input_shapes = !options.inputs.empty() || options.dynamic_batch, .constants = changes_constants});
}

bool converts_at(int opset, Options options, const Reload& reload) {
  options.onnx.opset = opset;
  Model model = reload(options);
  try {
    if (!rewrite_nodes(model, options.onnx).empty()) return false;
    writer_for(model, options);
    return true;
  } catch (const Error&) {
    return false;
  }
}

/// Tries each, since what a node needs depends on its attributes and on the types around it.
std::optional<int> next_opset_that_works(int refused, const Options& options, const Reload& reload) {
  for (int opset = refused + 1; opset <= newest_opset(); ++opset) {
    if (converts_at(opset, options, reload)) return opset;
  }
  return std::nullopt;
}

std::string advise_opset(int refused, const Options& options, const Reload& reload) {
  if (const std::optional<int> opset = next_opset_that_works(refused, options, reload))
    return fmt::format("the lowest opset that would work is {0}: pass --opset {0}", *opset);
  for (int opset = refused - 1; opset >= kOldestOpset; --opset) {
    if (converts_at(opset, options, reload))
      return fmt::format("the highest opset that would work is {0}: pass --opset {0}", opset);
  }
  return {};
}

std::vector<Problem> with_advice(std::vector<Problem> problems, int refused, const Options& options,
                                 const Reload& reload) {
  const std::string advice = problems.empty() ? "" : advise_opset(refused, options, reload);
  for (Problem& problem : problems) problem.advice += (problem.advice.empty() || advice.empty() ? "" : "; ") + advice;
  return problems;
}

/// ONNX Runtime fuses layers only where it can tell that their sizes are equal, and it follows a size by its name.
void name_free_sizes(Graph& graph) {
  for (Value* input : graph.inputs) {
    if (!input->type.shape) continue;
    for (std::size_t axis = 0; Dim& dim : *input->type.shape) {
      if (!dim.is_static() && dim.name().empty()) dim = Dim::size(fmt::format("{}_{}", input->name, axis));
      ++axis;
    }
  }
}

/// ONNX's own definition of Gelu adds with Sum, and ONNX Runtime fuses it only if it adds with Add.
void spell_pairs_as_add(Graph& graph) {
  for_each_node(graph, [](Node& node) {
    if (node.is("Sum") && node.inputs().size() == 2) node.op = "Add";
  });
}

/// A Paddle or MXNet model has no opset of its own. It gets the default, or the lowest above that which works.
OnnxResult translate_foreign(Model& model, Options options, const Reload& reload) {
  options.onnx.simplify = true;
  const int opset = options.onnx.opset.value_or(kDefaultOpset);
  const bool is_chosen = options.onnx.opset.has_value() && !options.onnx.raise_opset;
  options.onnx.opset = opset;
  std::vector<Problem> problems = rewrite_nodes(model, options.onnx);
  name_free_sizes(*model.graph);
  spell_pairs_as_add(*model.graph);
  if (problems.empty()) return {.writer = writer_for(model, options)};
  if (is_chosen) return {.problems = with_advice(std::move(problems), opset, options, reload)};
  options.onnx.opset = next_opset_that_works(opset, options, reload);
  if (!options.onnx.opset) return {.problems = std::move(problems)};
  model = reload(options);
  return translate_foreign(model, options, reload);
}

/// For options that leave the operators as they are. Only faults that `--input` brought about count.
std::vector<Problem> change_interface(Model& model, const Options& options, const Reload& reload) {
  if (options.onnx.inline_functions) inline_functions(model);
  std::vector<Problem> problems = infer_types(model);
  if (problems.empty() || options.inputs.empty()) return {};
  Model source = reload({.outputs = options.outputs});
  return infer_types(source).empty() ? problems : std::vector<Problem>();
}

}  // namespace

void check_onnx_options(const OnnxOptions& options, Target target) {
  const auto flags =
      std::to_array<std::pair<std::string_view, bool>>({{"--opset", options.opset.has_value()},
                                                        {"--inline", options.inline_functions},
                                                        {"--simplify", options.simplify},
                                                        {"--fp16", options.fp16},
                                                        {"--allow-lossy-casts", options.allow_lossy_casts},
                                                        {"--external-data", options.external_data}});
  for (const auto& [flag, is_given] : flags) {
    if (is_given && target != Target::Onnx)
      throw WrongUsage(fmt::format("{} applies only when the target is ONNX", flag));
  }
  if (options.opset && (*options.opset < kOldestOpset || *options.opset > newest_opset())) {
    throw WrongUsage(fmt::format("--opset takes {} to {}, not {}", kOldestOpset, newest_opset(), *options.opset));
  }
}

OnnxResult translate_to_onnx(Model& model, const Options& options, const Reload& reload) {
  std::vector<Problem> problems;
  if (!model.source_operators.empty()) return translate_foreign(model, options, reload);
  if (rewrites_nodes(options)) {
    const int opset = opset_for(model, options.onnx);
    problems = with_advice(rewrite_nodes(model, options.onnx), opset, options, reload);
  } else if (options.onnx.inline_functions || !options.inputs.empty() || !options.outputs.empty()) {
    problems = change_interface(model, options, reload);
  } else {
    return {.writer = Writer::of_source(model)};
  }
  if (!problems.empty()) return {.problems = std::move(problems)};
  return {.writer = writer_for(model, options)};
}

std::vector<Problem> inspect_for_onnx(Model& model, const Options& options, const Reload& reload) {
  std::vector<Problem> problems = translate_to_onnx(model, options, reload).problems;
  if (!rewrites_nodes(options) && model.source_operators.empty()) infer_types(model);
  return problems;
}

}  // namespace nnferry

// The route to ONNX: which passes the options ask for, and what to say if they refuse.

#include "nnferry/formats/onnx/write/writer.h"

#include <algorithm>
#include <utility>

#include "nnferry/formats/onnx/write/model_file.h"
#include "nnferry/graph/clone.h"
#include "nnferry/io/staging.h"
#include "nnferry/passes/normalize/functions.h"
#include "nnferry/passes/normalize/normalize.h"
#include "nnferry/passes/opset/retarget.h"
#include "nnferry/passes/precision/float16.h"
#include "nnferry/schema/schema.h"

namespace nnferry::onnx_format {
namespace {

constexpr int kOldestOpset = 7;
constexpr int kDefaultOpset = 17;

int newest_opset() { return schema::newest_opset("").value_or(kDefaultOpset); }

bool changes_constants(const Options& options) {
  return options.onnx.simplify || options.onnx.fp16 || options.dynamic_batch || options.dequantize;
}

bool rewrites_nodes(const Options& options) { return options.onnx.opset || changes_constants(options); }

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

ModelFile file_for(const Model& model, const Options& options) {
  if (changes_constants(options) || !options.outputs.empty()) for_each_graph(*model.graph, drop_unused_constants);
  return ModelFile::of_graph(model, {.input_shapes = !options.inputs.empty() || options.dynamic_batch,
                                     .constants = changes_constants(options)});
}

Translation translation_of(ModelFile file, const Options& options) {
  return {.write = [file = std::move(file), external_data = options.onnx.external_data, force = options.force](
                       const std::filesystem::path& out, const WriteProgress& progress) {
    file.write(out, external_data, force, progress);
  }};
}

bool converts_at(int opset, Options options, const Reload& reload) {
  options.onnx.opset = opset;
  Model model = reload(options);
  try {
    if (!rewrite_nodes(model, options.onnx).empty()) return false;
    file_for(model, options);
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
Translation translate_foreign(Model& model, Options options, const Reload& reload) {
  options.onnx.simplify = true;
  const int opset = options.onnx.opset.value_or(kDefaultOpset);
  const bool is_chosen = options.onnx.opset.has_value() && !options.onnx.raise_opset;
  options.onnx.opset = opset;
  std::vector<Problem> problems = rewrite_nodes(model, options.onnx);
  name_free_sizes(*model.graph);
  spell_pairs_as_add(*model.graph);
  if (problems.empty()) return translation_of(file_for(model, options), options);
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

class OnnxWriter final : public Writer {
 public:
  [[nodiscard]] Target target() const override { return Target::Onnx; }

  [[nodiscard]] Strings own_flags(const Options& options) const override {
    Strings given;
    if (options.onnx.opset) given.emplace_back("--opset");
    if (options.onnx.inline_functions) given.emplace_back("--inline");
    if (options.onnx.simplify) given.emplace_back("--simplify");
    if (options.onnx.fp16) given.emplace_back("--fp16");
    if (options.onnx.allow_lossy_casts) given.emplace_back("--allow-lossy-casts");
    if (options.onnx.external_data) given.emplace_back("--external-data");
    return given;
  }

  void check_options(const Options& options) const override {
    const std::optional<int>& opset = options.onnx.opset;
    if (opset && (*opset < kOldestOpset || *opset > newest_opset()))
      throw WrongUsage(fmt::format("--opset takes {} to {}, not {}", kOldestOpset, newest_opset(), *opset));
  }

  [[nodiscard]] std::string_view extension() const override { return ".onnx"; }
  [[nodiscard]] bool may_end_in(std::string_view ending) const override {
    return ending == ".onnx" || ending == ".pb" || ending == ".bin";
  }
  [[nodiscard]] std::string usage(std::string_view stem) const override {
    return fmt::format("binary ONNX (-o {}.onnx)", stem);
  }
  void check_destination(const std::filesystem::path& out, bool force) const override {
    check_replaceable_file(out, force);
  }

  Translation translate(Model& model, const Options& given, const Reload& reload) const override {
    Options options = given;
    options.onnx.simplify |= !options.constants.empty();
    std::vector<Problem> problems;
    if (!model.source_operators.empty()) return translate_foreign(model, options, reload);
    if (rewrites_nodes(options)) {
      const int opset = opset_for(model, options.onnx);
      problems = with_advice(rewrite_nodes(model, options.onnx), opset, options, reload);
    } else if (options.onnx.inline_functions || !options.inputs.empty() || !options.outputs.empty()) {
      problems = change_interface(model, options, reload);
    } else {
      return translation_of(ModelFile::of_source(model), options);
    }
    if (!problems.empty()) return {.problems = std::move(problems)};
    return translation_of(file_for(model, options), options);
  }

  std::vector<Problem> inspect(Model& model, const Options& options, const Reload& reload) const override {
    std::vector<Problem> problems = translate(model, options, reload).problems;
    if (!rewrites_nodes(options) && options.constants.empty() && model.source_operators.empty()) infer_types(model);
    return problems;
  }
};

}  // namespace

const Writer& writer() {
  static const OnnxWriter kWriter;
  return kWriter;
}

}  // namespace nnferry::onnx_format

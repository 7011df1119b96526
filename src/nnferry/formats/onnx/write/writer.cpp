// The route to ONNX: which passes the options ask for, and what to say if they refuse.

#include "nnferry/formats/onnx/write/writer.h"

#include <algorithm>
#include <utility>

#include "nnferry/analysis/costs.h"
#include "nnferry/formats/onnx/write/model_file.h"
#include "nnferry/graph/order.h"
#include "nnferry/graph/text.h"
#include "nnferry/io/staging.h"
#include "nnferry/passes/normalize/functions.h"
#include "nnferry/passes/normalize/typing.h"
#include "nnferry/passes/opset/retarget.h"
#include "nnferry/passes/precision/float16.h"
#include "nnferry/passes/simplify/simplify.h"
#include "nnferry/schema/schema.h"

namespace nnferry::onnx_format {
namespace {

constexpr int kOldestOpset = 7;
constexpr int kDefaultOpset = 17;

int newest_opset() { return schema::newest_opset("").value_or(kDefaultOpset); }

bool is_foreign(const Model& model) { return !model.source_operators.empty(); }

bool folds(const Model& model, const Options& options) {
  return options.onnx.simplify || !options.constants.empty() || is_foreign(model);
}

bool changes_constants(const Model& model, const Options& options) {
  return folds(model, options) || options.onnx.fp16 || options.dynamic_batch || options.dequantize;
}

bool rewrites_nodes(const Model& model, const Options& options) {
  return options.onnx.opset || changes_constants(model, options);
}

int opset_for(const Model& model, const OnnxOptions& options) {
  const auto own = model.opsets.find("");
  return options.opset.value_or(own == model.opsets.end() ? kDefaultOpset : std::max(own->second, kOldestOpset));
}

/// An import that is newer than its nodes need raises the IR version, which old toolchains then reject.
void trim_imports(Model& model) {
  Opsets needed{{"", 0}};
  const auto note = [&](const Node& node) {
    int& version = needed[node.domain];
    version = std::max(version, schema::since_version(node.domain, node.op, node.version).value_or(node.version));
  };
  for_each_node(*model.graph, note);
  for (const Function& function : model.functions) {
    needed.try_emplace(function.domain);
    for (const auto& [domain, version] : function.opsets) needed[domain] = std::max(needed[domain], version);
  }
  std::erase_if(model.opsets, [&](const auto& entry) { return !needed.contains(entry.first); });
  if (const auto ml = model.opsets.find("ai.onnx.ml"); ml != model.opsets.end())
    ml->second = std::min(ml->second, needed[ml->first]);
}

std::vector<Problem> rewrite_nodes(Model& model, const Options& options) {
  const OnnxOptions& own = options.onnx;
  const int opset = opset_for(model, own);
  if (own.inline_functions || own.fp16) inline_functions(model);
  const KeptNodes kept = find_nodes(*model.graph, own.float32_nodes);
  // No step may rely on what a caller can override.
  std::vector<std::pair<Value*, Tensor>> defaults;
  for (Value* value : changes_constants(model, options) ? Values() : overridable_constants(model))
    defaults.emplace_back(value, *std::exchange(value->constant, std::nullopt));
  Diagnostics diagnostics;
  retarget(model, {.opset = opset, .allow_lossy_casts = own.allow_lossy_casts, .simplify = folds(model, options)},
           diagnostics);
  for (const auto& [value, tensor] : defaults) value->constant = tensor;
  if (!diagnostics.empty()) return diagnostics.problems();
  if (own.simplify) simplify(model, opset);
  if (own.fp16) convert_to_float16(model, opset, kept);
  trim_imports(model);
  return {};
}

void drop_unused_constants(Graph& graph) {
  for (Value& value : graph.values()) {
    if (value.uses().empty()) value.constant.reset();
  }
}

ModelFile file_for(const Model& model, const Options& options) {
  const bool is_cut = !options.outputs.empty() || !options.inputs.empty();
  if (changes_constants(model, options) || is_cut) for_each_graph(*model.graph, drop_unused_constants);
  settle_order(*model.graph, model.format == "ONNX");
  return ModelFile::of_graph(model, {.input_shapes = !options.inputs.empty() || options.dynamic_batch,
                                     .constants = changes_constants(model, options),
                                     .is_compact = options.onnx.simplify});
}

Translation translation_of(ModelFile file, const Options& options, std::string summary = {}) {
  return {.write = [file = std::move(file), external_data = options.onnx.external_data, force = options.force,
                    summary = std::move(summary),
                    tell = options.on_summary](const std::filesystem::path& out, const WriteProgress& progress) {
    file.write(out, external_data, force, progress);
    if (tell && !summary.empty()) tell(fmt::format("{}:\n{}", printable(out.string()), summary));
  }};
}

std::size_t total_of(const OperatorCounts& counts) {
  std::size_t total = 0;
  for (const auto& [op, count] : counts) total += count;
  return total;
}

/// `before` has the source's operators.
Translation finish(const Model& model, const Options& options, OperatorCounts before) {
  ModelFile file = file_for(model, options);
  if (!options.onnx.simplify) return translation_of(std::move(file), options);
  OperatorCounts after = count_operators(model);
  std::int64_t size = 0;
  for (const std::string& path : model.files) size += file_bytes(path)->size();
  Options others = options;
  others.onnx.simplify = false;
  const bool does_more = rewrites_nodes(model, others) || others.onnx.inline_functions || !others.inputs.empty() ||
                         !others.outputs.empty();
  if (!does_more && after == before && file.size() > size) {
    ModelFile same = ModelFile::of_source(model);
    if (same.size() < file.size() && same.opset() == file.opset()) file = std::move(same);
  }
  std::vector<Strings> rows{{"", "before", "after"}};
  for (const auto& [op, count] : after) before.try_emplace(op);
  for (const auto& [op, count] : before)
    rows.push_back({printable(op), std::to_string(count), std::to_string(after[op])});
  rows.push_back({"all nodes", std::to_string(total_of(before)), std::to_string(total_of(after))});
  rows.push_back({"size", readable_size(size), readable_size(file.size())});
  std::string table = tabulate(rows);
  table.pop_back();
  return translation_of(std::move(file), options, std::move(table));
}

bool converts_at(int opset, Options options, const Reload& reload) {
  options.onnx.opset = opset;
  options.onnx.float32_nodes.clear();
  Model model = reload(options);
  try {
    if (!rewrite_nodes(model, options).empty()) return false;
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
  Options folding = options;
  folding.onnx.simplify = true;
  if (const Model source = reload(options); !changes_constants(source, options) &&
                                            !overridable_constants(source).empty() &&
                                            converts_at(refused, folding, reload))
    return "an initializer that is also an input is no constant, since callers may override it: pass --simplify to "
           "make it one";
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
  const int opset = options.onnx.opset.value_or(kDefaultOpset);
  const bool is_chosen = options.onnx.opset.has_value() && !options.onnx.raise_opset;
  options.onnx.opset = opset;
  std::vector<Problem> problems = rewrite_nodes(model, options);
  name_free_sizes(*model.graph);
  spell_pairs_as_add(*model.graph);
  if (problems.empty()) return finish(model, options, model.source_operators);
  if (is_chosen) return {.problems = with_advice(std::move(problems), opset, options, reload)};
  options.onnx.opset = next_opset_that_works(opset, options, reload);
  if (!options.onnx.opset) return {.problems = std::move(problems)};
  model = reload(options);
  return translate_foreign(model, options, reload);
}

/// For options that leave the operators as they are. Only faults that `--input` brought about count.
std::vector<Problem> change_interface(Model& model, const Options& options, const Reload& reload) {
  if (options.onnx.inline_functions) inline_functions(model);
  std::vector<Problem> problems = infer_types(model).problems;
  if (problems.empty() || options.inputs.empty()) return {};
  Model source = reload({.outputs = options.outputs});
  return infer_types(source).problems.empty() ? problems : std::vector<Problem>();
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
    if (!options.onnx.float32_nodes.empty()) given.emplace_back("--keep-float32");
    if (options.onnx.allow_lossy_casts) given.emplace_back("--allow-lossy-casts");
    if (options.onnx.external_data) given.emplace_back("--external-data");
    return given;
  }

  void check_options(const Options& options) const override {
    if (!options.onnx.float32_nodes.empty() && !options.onnx.fp16) throw WrongUsage("--keep-float32 needs --fp16");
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

  Translation translate(Model& model, const Options& options, const Reload& reload) const override {
    std::vector<Problem> problems;
    if (is_foreign(model)) return translate_foreign(model, options, reload);
    const OperatorCounts before = count_operators(model);
    if (rewrites_nodes(model, options)) {
      const int opset = opset_for(model, options.onnx);
      problems = with_advice(rewrite_nodes(model, options), opset, options, reload);
    } else if (options.onnx.inline_functions || !options.inputs.empty() || !options.outputs.empty()) {
      problems = change_interface(model, options, reload);
    } else {
      return translation_of(ModelFile::of_source(model), options);
    }
    if (!problems.empty()) return {.problems = std::move(problems)};
    return finish(model, options, before);
  }

  std::vector<Problem> inspect(Model& model, const Options& options, const Reload& reload) const override {
    std::vector<Problem> problems = translate(model, options, reload).problems;
    if (!rewrites_nodes(model, options)) infer_types(model);
    return problems;
  }
};

}  // namespace

const Writer& writer() {
  static const OnnxWriter kWriter;
  return kWriter;
}

}  // namespace nnferry::onnx_format

#include "nnferry/formats/mxnet/write/writer.h"

#include <algorithm>

#include "nnferry/formats/mxnet/write/files.h"
#include "nnferry/formats/mxnet/write/lowering.h"
#include "nnferry/formats/mxnet/write/op.h"
#include "nnferry/io/staging.h"
#include "nnferry/passes/idioms/idioms.h"
#include "nnferry/passes/idioms/linear.h"
#include "nnferry/passes/normalize/normalize.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry::mxnet {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kSymbol = "-symbol.json";
constexpr std::string_view kParams = "-0000.params";

struct Checkpoint {
  std::string symbol;
  std::vector<Bytes> params;
};

/// Spells each Einsum by products and sums, which needs its operands' ranks. Returns whether it changed any.
bool decompose_einsums(Graph& graph) {
  bool has_changed = false;
  for_each_node(graph, [&](Node& node) {
    if (!node.is("Einsum")) return;
    try {
      schema::check(node);
      (*opset::steps().definition(node.op))(node);
      has_changed = true;
    } catch (const Error&) {
      return;  // Its converter refuses it.
    }
  });
  return has_changed;
}

/// In ONNX a free size may be zero, which Reshape takes to mean "as it was". In MXNet none is, so that the result has
/// just the sizes that are given. Returns whether it changed any node.
bool rule_out_zero_sizes(Graph& graph) {
  bool has_changed = false;
  for_each_node(graph, [&](Node& node) {
    if (!node.is("Reshape") || node.input(1) == nullptr || node.attributes.integer("allowzero", 0) != 0) return;
    const std::optional<Shape>& sizes = node.input(1)->elements;
    const auto is_plain = [](const Dim& size) { return size == -1 || (size != 0 && size.at_least(0)); };
    if (!sizes || static_values(*sizes) || !std::ranges::all_of(*sizes, is_plain)) return;
    node.attributes.set("allowzero", 1);
    has_changed = true;
  });
  return has_changed;
}

/// The result is of no use if anything is reported.
Checkpoint make_checkpoint(Model& model, Diagnostics& diagnostics) {
  if (model.graph->outputs().empty()) fail("the model has no outputs");
  Graph& graph = *model.graph;
  const auto has_converter = [](const Node& node) {
    return registered<writing::Converters>().find(node.full_name()) != nullptr;
  };
  normalize(model, has_converter, diagnostics);
  const bool has_decomposed = decompose_einsums(graph);
  if ((diagnostics.empty() && rule_out_zero_sizes(graph)) || has_decomposed)
    normalize(model, has_converter, diagnostics);
  if (diagnostics.empty()) {  // These take every node to be valid.
    fuse_log_softmax(graph);
    fuse_linear_layers(graph);
  }
  writing::Net net;
  writing::Lowering lowering(net, diagnostics);
  lowering.emit_model(graph);
  if (!diagnostics.empty()) return {};
  const auto [nodes, outputs] = net.finish();
  return {writing::symbol_file(nodes, outputs), writing::params_file(nodes)};
}

class MxnetWriter final : public Writer {
 public:
  [[nodiscard]] Target target() const override { return Target::Mxnet; }
  /// The name is only how those of its files start.
  [[nodiscard]] bool may_end_in(std::string_view /*extension*/) const override { return true; }
  [[nodiscard]] std::string usage(std::string_view stem) const override {
    return fmt::format("MXNet (-o {} --to mxnet)", stem);
  }

  [[nodiscard]] Paths files_of(const fs::path& out) const override {
    return {fs::path(out) += kSymbol, fs::path(out) += kParams};
  }

  /// By the name that was given to `convert`, or by that of either file.
  [[nodiscard]] Paths find_result(const fs::path& path) const override {
    std::string prefix = path.string();
    for (const std::string_view suffix : {kSymbol, kParams}) {
      if (prefix.ends_with(suffix)) prefix.resize(prefix.size() - suffix.size());
    }
    const bool is_other_file = prefix == path && fs::is_regular_file(path);
    return !is_other_file && fs::is_regular_file(files_of(prefix).front()) ? files_of(prefix) : Paths();
  }

  void check_destination(const fs::path& out, bool force) const override {
    for (const fs::path& file : files_of(out)) check_replaceable_file(file, force);
  }

  Translation translate(Model& model, const Options& options, const Reload& /*reload*/) const override {
    Diagnostics diagnostics;
    Checkpoint checkpoint = make_checkpoint(model, diagnostics);
    return {diagnostics.problems(),
            std::bind_front(&MxnetWriter::write, this, std::move(checkpoint), model.files, options.force)};
  }

 private:
  /// Both files, or neither. It never replaces one of `sources`.
  void write(const Checkpoint& checkpoint, const Strings& sources, bool force, const fs::path& out,
             const WriteProgress& progress) const {
    const Paths files = files_of(out);
    for (const fs::path& file : files) protect_sources(file, sources);
    const fs::path symbol = files[0].filename();
    const fs::path params = files[1].filename();
    Staging staging(files[0]);
    write_file(staging.folder() / params, checkpoint.params, progress);
    write_file(staging.folder() / symbol, {owned_bytes(checkpoint.symbol)});
    staging.publish_files(fs::absolute(files[0]).parent_path(), [&] {
      check_destination(out, force);
      return Staging::Plan{{symbol.string(), params.string()}, force};
    });
  }
};

}  // namespace

const Writer& writer() {
  static const MxnetWriter kWriter;
  return kWriter;
}

}  // namespace nnferry::mxnet

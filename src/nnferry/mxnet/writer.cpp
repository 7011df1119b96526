#include "nnferry/mxnet/writer.h"

#include <algorithm>
#include <array>

#include "nnferry/io/staging.h"
#include "nnferry/mxnet/write/emitter.h"
#include "nnferry/mxnet/write/files.h"
#include "nnferry/mxnet/write/op.h"
#include "nnferry/passes/idioms.h"
#include "nnferry/passes/linear.h"
#include "nnferry/passes/normalize.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry::mxnet {
namespace {

namespace fs = std::filesystem;

/// The symbol file, then the params file.
std::array<fs::path, 2> files_of(const fs::path& out) {
  return {out.native() + "-symbol.json", out.native() + "-0000.params"};
}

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

}  // namespace

void check_destination(const fs::path& out, bool force) {
  for (const fs::path& file : files_of(out)) {
    if (!is_occupied(file)) continue;
    const std::string name = printable(file.native());
    if (fs::exists(file) && !fs::is_regular_file(file))
      fail("{} exists and is not a file, so not even --force replaces it", name);
    if (!force) fail("{} exists; pass --force to replace it", name);
  }
}

Checkpoint translate(Model& model, Diagnostics& diagnostics) {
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
  writing::Emitter emitter(net, diagnostics);
  emitter.emit_model(graph);
  if (!diagnostics.empty()) return {};
  const auto [nodes, outputs] = net.finish();
  return {writing::symbol_file(nodes, outputs), writing::params_file(nodes)};
}

void write_checkpoint(const Checkpoint& checkpoint, const fs::path& out, const Strings& sources, bool force,
                      const WriteProgress& progress) {
  const auto [symbol, params] = files_of(out);
  protect_sources(symbol, sources);
  protect_sources(params, sources);
  Staging staging(symbol);
  write_file(staging.folder() / params.filename(), checkpoint.params, progress);
  write_file(staging.folder() / symbol.filename(), {owned_bytes(checkpoint.symbol)});
  Staging::Plan plan{{symbol.filename(), params.filename()}, force};
  staging.publish_files(fs::absolute(symbol).parent_path(), [&] {
    check_destination(out, force);
    return plan;
  });
}

}  // namespace nnferry::mxnet

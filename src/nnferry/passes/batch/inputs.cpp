// Where the inputs have their batch, and whether the source depends on its size.

#include "nnferry/passes/batch/inputs.h"

#include <algorithm>
#include <unordered_set>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/clone.h"
#include "nnferry/passes/normalize/normalize.h"

namespace nnferry::batching {
namespace {

/// The inputs that a recurrent layer takes with the batch on their second axis.
std::unordered_set<const Value*> find_time_major(const Graph& graph) {
  std::unordered_set<const Value*> found;
  for (const Node& node : graph.nodes()) {
    if (!is_recurrent(node) || node.attributes.integer("layout", 0) != 0) continue;
    for (const Value* input : {node.input(0), node.input(5), node.input(6)}) {
      const Node* part = input != nullptr ? input->producer() : nullptr;
      found.insert(part != nullptr && (part->is("Slice") || part->is("Split")) ? part->input(0) : input);
    }
  }
  return found;
}

bool takes_sizes(const Node& node, std::size_t slot) {
  return node.is("ConstantOfShape") || (slot > 0 && (node.is("Reshape") || node.is("Expand") || node.is("Tile") ||
                                                     node.is("Slice") || node.is("Resize")));
}

}  // namespace

bool is_recurrent(const Node& node) { return node.is("LSTM") || node.is("GRU") || node.is("RNN"); }

BatchAxes find_batch_axes(const Graph& graph) {
  const std::unordered_set<const Value*> time_major = find_time_major(graph);
  BatchAxes axes;
  Dim size;
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const Value* input = graph.inputs[i];
    const std::int64_t axis = time_major.contains(input) ? 1 : 0;
    if (!(input->type.rank() > axis)) continue;
    if (axes.empty()) size = (*input->type.shape)[axis];
    if ((*input->type.shape)[axis] == size) axes.emplace_back(i, axis);
  }
  if (axes.empty()) fail("--dynamic-batch needs an input with at least one axis: give its shape with --input");
  if (size == 0) fail("--dynamic-batch cannot free a batch of no samples");
  return size.is_static() ? axes : BatchAxes();
}

Dim free_inputs(Graph& graph, const BatchAxes& axes) {
  Dim batch = Dim::size("batch");
  for (const auto& [index, axis] : axes) {
    (*graph.inputs[index]->type.shape)[axis] = batch;
    graph.inputs[index]->elements.reset();
  }
  return batch;
}

void report_counting(const Model& model, const BatchAxes& axes, Diagnostics& diagnostics) {
  Model copy = clone(model);
  Graph& graph = *copy.graph;
  const Dim batch = free_inputs(graph, axes);
  Diagnostics frozen_sizes;
  normalize(copy, [](const Node& /*node*/) { return true; }, frozen_sizes);
  const auto is_multiple = [&](const Dim& dim) { return dim != 0 && dim.divided_by(batch); };
  std::unordered_set<const Value*> samples;
  std::unordered_set<const Value*> counts;
  for (const auto& [index, axis] : axes) samples.insert(graph.inputs[index]);
  for (const Node& node : graph.nodes()) {
    bool has_samples = !node.subgraphs().empty();
    bool has_count = false;
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      has_samples = has_samples || (samples.contains(node.input(slot)) && !node.is("Shape") && !node.is("Size"));
      has_count = has_count || (counts.contains(node.input(slot)) && !takes_sizes(node, slot));
    }
    const bool indexes_samples = node.op.starts_with("Gather") && samples.contains(node.input(0));
    if (has_samples && has_count && !indexes_samples)
      diagnostics.report(node, "it computes with the batch size", kAdvice);
    for (const Value* output : node.outputs()) {
      if (output == nullptr) continue;
      const bool has_sizes = output->elements && (node.is("Shape") || node.is("Size") || is_rearrangement(node));
      if (has_samples) {
        samples.insert(output);
      } else if (has_sizes ? std::ranges::any_of(*output->elements, is_multiple) : has_count) {
        counts.insert(output);
      }
    }
  }
  for (const Value* output : graph.outputs()) {
    if (output == nullptr || samples.contains(output) || output->producer() == nullptr) continue;
    if (counts.contains(output) || std::ranges::any_of(output->type.shape.value_or(Shape{}), is_multiple))
      diagnostics.report(*output->producer(), "it makes an output of the batch size alone", kAdvice);
  }
}

}  // namespace nnferry::batching

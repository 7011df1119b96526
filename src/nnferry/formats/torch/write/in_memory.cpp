#include "nnferry/formats/torch/write/in_memory.h"

#include <algorithm>
#include <unordered_map>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/package/source.h"
#include "nnferry/formats/torch/write/program.h"

namespace nnferry::pytorch {
namespace {

SourceNames names_of(const py::Statement& statement) {
  if (statement.origins.empty()) return {};
  return {statement.origins.front()->inputs, statement.origins.front()->outputs};
}

/// A layer holds its node's constants, so it takes only the other inputs.
SourceNames layer_names(const Node& node) {
  const Origin& origin = *node.origin;
  SourceNames names{.outputs = origin.outputs};
  for (std::size_t slot = 0; slot < origin.inputs.size(); ++slot) {
    const bool is_held = node.input(slot) != nullptr && node.input(slot)->constant;
    if (!is_held && !origin.inputs[slot].empty()) names.inputs.push_back(origin.inputs[slot]);
  }
  // A linear layer may have taken in the Add that followed it.
  if (node.is("Gemm") && node.output() != nullptr && !node.output()->name.empty())
    names.outputs = {node.output()->name};
  return names;
}

std::map<std::string, SourceNames> describe_layers(Graph& graph, const py::Block& declarations) {
  std::unordered_map<const Origin*, const Node*> nodes;
  for_each_node(graph, [&](const Node& node) {
    if (node.origin && (node.is("Gemm") || node.full_name() == node.origin->op)) nodes[node.origin.get()] = &node;
  });
  std::map<std::string, SourceNames> layers;
  for (const py::Statement& declaration : declarations) {
    if (declaration.origins.empty()) continue;
    const auto node = nodes.find(declaration.origins.front().get());
    layers[declaration.target.text()] = node != nodes.end() ? layer_names(*node->second) : names_of(declaration);
  }
  return layers;
}

}  // namespace

InMemory translate_in_memory(Model& model, const Strings& custom_ops) {
  TranslateOptions options{.merges_statements = false};
  for (const std::string& text : custom_ops) options.custom_ops.push_back(CustomOp::parse(text, true));
  Diagnostics diagnostics;
  Program program = model.problems.empty() ? translate(model, diagnostics, options) : Program();
  if (!diagnostics.empty() || !model.problems.empty()) {
    const std::string name = model.files.empty() ? "the model" : printable(model.files.front());
    throw Refusal(fmt::format("cannot convert {} to PyTorch", name),
                  diagnostics.empty() ? model.problems : diagnostics.problems());
  }

  Sources sources = print_sources(program, false);
  InMemory result{.model = std::move(sources.model),
                  .ops = std::move(sources.ops),
                  .tensors = std::move(program.tensors),
                  .ties = std::move(program.ties),
                  .paths = std::move(program.paths),
                  .layers = describe_layers(*model.graph, program.init)};
  for (const Value* input : model.graph->inputs) result.inputs.push_back(input->name);
  for (const CustomOp& given : options.custom_ops) {
    const auto is_given = [&](const CustomFunction& each) { return each.op.op == given.op; };
    result.aliases.push_back(std::ranges::find_if(program.custom_functions, is_given)->alias);
  }
  for (const py::Statement& statement : program.forward.body) result.statements.push_back(names_of(statement));
  return result;
}

std::string dtype_name(const StoredTensor& stored) { return torch_dtype(stored.tensor.dtype()).text(); }

}  // namespace nnferry::pytorch

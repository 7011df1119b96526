// Makes a model of a program: its inputs, weights, outputs and problems.

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/convert/stand_in.h"
#include "nnferry/formats/paddle/read/tidy.h"
#include "nnferry/formats/paddle/read/translator.h"
#include "nnferry/graph/text.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/interface.h"
#include "nnferry/schema/schema.h"

namespace nnferry::paddle {
namespace {

/// Notes what reads each variable, and counts the operators.
void survey(const Block& block, Program& program, Model& model) {
  for (const VariableId id : block.yields) program.variables[id].readers.push_back(nullptr);
  for (const Operation& operation : block.operations) {
    ++model.source_operators[operation.type];
    for (const Block& inner : operation.blocks) survey(inner, program, model);
    for (const Slot& slot : operation.inputs) {
      for (const VariableId id : slot.variables) program.variables[id].readers.push_back(&operation);
    }
  }
}

Strings variable_names(const Program& program) {
  Strings names;
  for (const Variable& variable : program.variables) names.push_back(variable.name);
  return names;
}

/// Makes inputs of the inner variables that are named. What computed one writes to a new variable, which nothing reads.
/// Returns whether there are any.
bool cut_at_inputs(Program& program, const std::vector<InputSpec>& specs) {
  const std::size_t own = program.inputs.size();
  for (const InputSpec& spec : specs) {
    if (std::ranges::count(program.inputs, spec.name, &Terminal::name) > 0) continue;
    std::vector<VariableId*> writes;
    for (Operation& operation : program.main.operations) {
      for (Slot& slot : operation.outputs) {
        for (VariableId& id : slot.variables) {
          if (program.variables[id].name == spec.name) writes.push_back(&id);
        }
      }
    }
    if (writes.empty()) {
      Strings names;
      for (const Terminal& input : program.inputs) names.push_back(printable(input.name));
      fail("the model has no input '{}'; its inputs are: {}{}", printable(spec.name), fmt::join(names, ", "),
           suggest_names(spec.name, variable_names(program)));
    }
    if (writes.size() > 1)
      fail("'{}' is written {} times, so it cannot be an input", printable(spec.name), writes.size());
    const VariableId inner = std::exchange(*writes[0], program.variables.size());
    program.variables.push_back({.types = program.variables[inner].types});
    program.inputs.push_back({spec.name, inner, kEnd});
  }
  return program.inputs.size() > own;
}

/// The program's own outputs, or those that the user names instead.
std::vector<Terminal> choose_outputs(const Program& program, const Strings& names) {
  std::vector<Terminal> outputs;
  for (const std::string& name : names) {
    const auto own = std::ranges::find(program.outputs, name, &Terminal::name);
    const auto inner = std::ranges::find(program.variables, name, &Variable::name);
    if (own == program.outputs.end() && inner == program.variables.end())
      fail("the model has no value '{}'{}", printable(name), suggest_names(name, variable_names(program)));
    if (own == program.outputs.end() && inner->depth > 0)
      fail("'{}' lies inside a loop or a branch, so it cannot be an output", printable(name));
    outputs.push_back(
        {name,
         own != program.outputs.end() ? own->variable : static_cast<VariableId>(inner - program.variables.begin()), 0});
  }
  if (names.empty()) outputs = program.outputs;
  std::ranges::stable_sort(outputs, {}, &Terminal::column);
  return outputs;
}

/// A program that drops whichever axes are 1 was written for images of several sizes. Where Paddle does not check the
/// recorded ones, they are only those of its training.
bool takes_any_image(const Program& program, const Variable& input, const Type& type) {
  const auto drops_any_axis = [](const Operation& operation) {
    return operation.type == "squeeze2" && operation.attributes.get<Ints>("axes").value_or(Ints()).empty();
  };
  return !input.checks_feed && type.rank() == 4 && !type.shape->front().is_static() &&
         std::ranges::any_of(program.main.operations, drops_any_axis);
}

std::string lengths_name(const std::string& name, std::size_t level, std::size_t levels) {
  return level + 1 == levels ? name + "_lengths" : fmt::format("{}_lengths_{}", name, level);
}

/// An input with a LoD is one sequence, unless its lengths are inputs too.
void add_lods(const Program& program, bool has_lengths, Graph& graph, Translator& translator) {
  Builder& b = translator.builder();
  for (const Terminal& input : program.inputs) {
    const Term rows(b, translator.held(input.variable).front());
    const std::size_t levels = rows.value()->type.rank() > 0 ? program.variables[input.variable].lod_levels : 0;
    b.set_origin(std::make_shared<Origin>(Origin{.name = input.name, .op = "feed"}));
    Lod lod;
    for (std::size_t level = 0; level < levels; ++level) {
      if (!has_lengths) {
        lod.push_back(Sequences::alike(b, 1, level + 1 == levels ? rows.size(0) : 1));
        continue;
      }
      const std::string name = lengths_name(input.name, level, levels);
      if (std::ranges::count(graph.inputs, name, &Value::name) > 0)
        fail("it has an input '{}' already", printable(name));
      graph.inputs.push_back(graph.add_value(name, Type::tensor(DType::Int64, unknown_shape(1))));
      lod.push_back(Sequences::of_lengths({b, graph.inputs.back()}));
    }
    translator.set_lod(input.variable, std::move(lod));
  }
}

/// For the outputs whose sequences have other lengths than an input's.
void add_lengths_outputs(const std::vector<Terminal>& outputs, Graph& graph, Translator& translator) {
  for (const Terminal& output : outputs) {
    translator.builder().set_origin(std::make_shared<Origin>(Origin{.name = output.name, .op = "fetch"}));
    const Lod& lod = translator.lod(output.variable);
    for (std::size_t level = 0; level < lod.size(); ++level) {
      Value* lengths = lod[level].lengths().value();
      if (std::ranges::count(graph.inputs, lengths) == 0)
        graph.add_output(lengths, {lengths_name(output.name, level, lod.size()), lengths->type});
    }
  }
}

void rename_outputs(std::vector<Terminal>& outputs, const std::vector<std::pair<std::string, std::string>>& names) {
  Strings old_names;
  for (const Terminal& output : outputs) old_names.push_back(output.name);
  for (std::size_t i = 0; const auto& [from, to] : names) {
    if (from.empty() && names.size() != outputs.size())
      fail("it has {} outputs, but {} names were given", outputs.size(), names.size());
    const std::size_t place = from.empty() ? i++ : std::ranges::find(old_names, from) - old_names.begin();
    if (place == outputs.size()) fail("it has no output '{}'{}", printable(from), suggest_names(from, old_names));
    outputs[place].name = to;
  }
  for (const auto& [from, to] : names) {
    if (to.empty() || std::ranges::count(outputs, to, &Terminal::name) > 1)
      fail("'{}' cannot be an output's name: each needs one of its own", printable(to));
  }
}

void add_inputs(Program& program, const std::vector<InputSpec>& specs, Graph& graph, Translator& translator) {
  std::ranges::stable_sort(program.inputs, {}, &Terminal::column);
  for (const Terminal& input : program.inputs) {
    const std::vector<Type>& types = program.variables[input.variable].types;
    Type type = types.size() == 1 ? types.front() : Type();
    const Variable& variable = program.variables[input.variable];
    if (takes_any_image(program, variable, type))
      type.shape = Shape{type.shape->at(0), type.shape->at(1), Dim::size(), Dim::size()};
    if (variable.lod_levels > 0 && type.rank() > 0 && !type.shape->front().is_static())
      type.shape->front() = Dim::size(input.name + "_length");
    // Even the recorded rank is only a hint.
    if (std::ranges::count(specs, input.name, &InputSpec::name) > 0) type = type.without_shape();
    translator.held(input.variable) = {graph.inputs.emplace_back(graph.add_value(input.name, type))};
  }
  override_inputs(graph, specs);
  for (const Value* input : graph.inputs) {
    if (input->type.dtype == DType::Undefined && !input->type.element)
      fail("input '{0}' has no type: give it one with --input {0}:DIMS:DTYPE", printable(input->name));
  }
}

/// While converting, a weight's later uses are unknown. As `State`, it is neither evaluated nor replaced by a view.
Values add_weights(const Program& program, const std::map<std::string, Tensor>& tensors, Graph& graph,
                   Translator& translator) {
  std::map<std::string_view, Value*> by_name;
  Values weights;
  for (const auto& [name, tensor] : tensors) {
    Value* weight = by_name[name] = weights.emplace_back(graph.add_constant(tensor, name));
    weight->is_weight = is_trainable(tensor.dtype());
    weight->role = Role::State;
  }
  for (const VariableId id : program.parameters) translator.held(id) = {by_name.at(program.variables[id].name)};
  for (const VariableId id : program.scratch)
    translator.held(id) = {graph.add_constant(Tensor::from_ints(DType::UInt8, {0}, {}))};
  return weights;
}

/// Paddle stores a layer's buffers beside its parameters, under the names that it makes up for plain tensors.
bool is_buffer(std::string_view name) {
  return std::ranges::any_of(std::array{"eager_tmp_", "dygraph_tmp_", "generated_tensor_", "_generated_var_", "tmp_"},
                             [&](std::string_view prefix) { return name.starts_with(prefix); });
}

/// The writers choose each weight's layout. A weight of one element is told from a plain number only by its role.
void release_weights(const Values& weights) {
  for (Value* weight : weights) {
    const bool is_moved =
        std::ranges::any_of(weight->uses(), [](const Use& use) { return is_rearrangement(*use.node); });
    if (is_moved || !is_single(weight)) weight->role = Role::Unstated;
    if (is_buffer(weight->name)) weight->is_weight = false;
  }
}

}  // namespace

Model translate(Program& program, const std::map<std::string, Tensor>& weights, const ReadOptions& options) {
  Model model{.opsets = {{"", schema::newest_opset("").value_or(0)}},
              .graph = std::make_shared<Graph>(),
              .declares_weights = true};
  Graph& graph = *model.graph;
  const bool is_cut = cut_at_inputs(program, options.inputs);
  std::vector<Terminal> outputs = choose_outputs(program, options.outputs);
  rename_outputs(outputs, options.output_names);
  for (const Terminal& output : outputs) program.variables[output.variable].readers.push_back(nullptr);
  survey(program.main, program, model);
  if (model.source_operators.empty()) model.source_operators["fetch"] = outputs.size();

  Translator translator(program, graph, options);
  add_inputs(program, options.inputs, graph, translator);
  add_lods(program, options.lengths, graph, translator);
  const Values parameters = add_weights(program, weights, graph, translator);
  translator.run(program.main);
  for (const Terminal& output : outputs) {
    const Values& held = translator.held(output.variable);
    if (held.size() != 1)
      fail("its output '{}' is {}", printable(output.name), held.empty() ? "never computed" : "a list of tensors");
    Value* value = held.front();
    if (std::ranges::any_of(program.variables[output.variable].types, is_complex) && !is_complex(value->type) &&
        value->producer() != nullptr) {
      translator.builder().set_origin(value->producer()->origin);
      const Attributes problem{{"reason", "its complex result is an output, which ONNX cannot compute"},
                               {"advice", "export the model with paddle.as_real around it"}};
      value = translator.builder().opaque(kStandIn, {value}, problem, {Type()}).front();
    }
    graph.add_output(value, {output.name, value->type});
  }

  if (options.lengths) add_lengths_outputs(outputs, graph, translator);
  tidy(graph);
  release_weights(parameters);
  if (is_cut || !options.outputs.empty())
    std::erase_if(graph.inputs, [](const Value* input) { return input->uses().empty(); });
  model.problems = find_stand_ins(graph);
  for_each_node(graph, [&](const Node& node) { model.opsets.try_emplace(node.domain, 1); });
  return model;
}

}  // namespace nnferry::paddle

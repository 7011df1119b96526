#include "nnferry/formats/mxnet/read/input_types.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/formats/mxnet/format.h"
#include "nnferry/formats/mxnet/read/registry.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

Facts::Known annotated(const SymbolNode& variable, const Symbol& symbol, Annotations trusted) {
  Settings annotations(variable.annotations);
  try {
    Ints dims = annotations.ints("__shape__");
    for (std::size_t axis = 0; axis < dims.size(); ++axis) {
      const bool holds = trusted == Annotations::All || (trusted == Annotations::AllButBatch && axis > 0);
      if (!holds || dims[axis] < (symbol.has_numpy_shapes ? 0 : 1)) dims[axis] = -1;
    }
    return {dims.empty() ? std::nullopt : std::optional(dims),
            dtype_of_flag(annotations.integer("__dtype__", -1)).value_or(DType::Undefined)};
  } catch (const Error& error) {
    fail("input '{}': {}", printable(variable.name), printable(error.what()));
  }
}

void relate(Facts& facts, const Symbol& symbol, const Params& params, std::size_t place) {
  const SymbolNode& node = symbol.nodes[place];
  const Converter* converter = registered<Converters>().find(node.op);
  if (converter == nullptr || !converter->relate) return;
  std::vector<std::size_t> inputs;
  std::vector<std::optional<Ints>> stored;
  for (const Entry& entry : live_inputs(node)) {
    const SymbolNode& input = symbol.nodes[entry.node];
    const auto found = input.is_variable() ? params.find(input.name) : params.end();
    inputs.push_back(facts.place_of(entry));
    stored.push_back(found == params.end() ? std::nullopt : std::optional(found->second.dims()));
  }
  Relations relations(facts, node, place, std::move(inputs), std::move(stored));
  try {
    converter->relate(relations);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the converter meets the same fault, and reports it.
  }
}

/// Equal names tell ONNX Runtime that sizes are equal, so only a lone input gets the plain ones.
Shape named_shape(const std::string& input, const Ints& dims, bool is_alone) {
  const bool is_image = is_alone && dims.size() == 4 && dims[1] >= 0;
  Shape shape;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    std::string name = fmt::format("{}_dim{}", input, axis);
    if (is_image && axis >= 2) name = axis == 2 ? "height" : "width";
    if (is_alone && axis == 0 && dims.size() != 3) name = "batch";  // A sequence may have time first.
    shape.push_back(dims[axis] >= 0 ? Dim(dims[axis]) : Dim::size(name));
  }
  return shape;
}

void check_names(const Plan& plan, const Symbol& symbol, const std::vector<InputSpec>& specs) {
  for (const InputSpec& spec : specs) {
    // A label, or an input of a part that is cut off, may be named to no effect.
    const auto is_it = [&](const SymbolNode& node) { return node.is_variable() && node.name == spec.name; };
    if (std::ranges::any_of(symbol.nodes, is_it)) continue;
    Strings names;
    for (const Plan::Input& input : plan.inputs) names.push_back(printable(symbol.nodes[input.node].name));
    fail("the model has no input '{}'; its inputs are: {}{}", printable(spec.name), fmt::join(names, ", "),
         suggest_node(symbol, spec.name));
  }
}

}  // namespace

void infer_input_types(Plan& plan, const Symbol& symbol, const Params& params, const ReadOptions& options,
                       Annotations trusted) {
  const std::vector<InputSpec>& specs = options.inputs;
  check_names(plan, symbol, specs);
  Facts facts(symbol.nodes.size());
  for (std::size_t place = 0; place < symbol.nodes.size(); ++place) {
    const SymbolNode& node = symbol.nodes[place];
    if (!plan.is_needed[place] || !node.is_variable()) continue;
    if (const auto stored = params.find(node.name); stored != params.end()) {
      facts.note(place, {stored->second.dims(), stored->second.dtype()});
      continue;
    }
    if (const auto spec = std::ranges::find(specs, node.name, &InputSpec::name); spec != specs.end()) {
      facts.note(place, {Ints(spec->shape.size(), -1), spec->dtype.value_or(DType::Undefined)});
    }
    facts.note(place, annotated(node, symbol, trusted));
  }
  for (std::size_t place = 0; place < symbol.nodes.size(); ++place) {
    if (plan.is_needed[place]) relate(facts, symbol, params, place);
  }
  facts.solve();
  if (options.guesses_ranks) facts.add_guesses();

  for (Plan::Input& input : plan.inputs) {
    const std::string& name = symbol.nodes[input.node].name;
    const Facts::Known& known = facts.of(input.node);
    input.type = Type::tensor(known.dtype == DType::Undefined ? DType::Float32 : known.dtype);
    if (const auto spec = std::ranges::find(specs, name, &InputSpec::name); spec != specs.end()) {
      input.type.shape = spec->shape;
    } else if (known.dims) {
      input.type.shape = named_shape(name, *known.dims, plan.inputs.size() == 1);
    }
  }
}

}  // namespace nnferry::mxnet::reading

#include "nnferry/passes/normalize/interface.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/text.h"
#include "nnferry/passes/normalize/cleanup.h"
#include "nnferry/passes/normalize/typing.h"

namespace nnferry {

namespace {

Strings value_names(const Graph& graph) {
  Strings names;
  for (const Value& value : graph.values()) names.push_back(value.name);
  return names;
}

Value* computed_value(Graph& graph, const std::string& name) {
  const auto is_it = [&](const Value& value) { return value.name == name && value.producer() != nullptr; };
  const auto found = std::ranges::find_if(graph.values(), is_it);
  return found == graph.values().end() ? nullptr : &*found;
}

void remove_unused_inputs(Graph& graph) {
  remove_dead_nodes(graph);
  std::erase_if(graph.inputs, [](const Value* input) { return input->uses().empty(); });
}

Value& input_named(const Graph& graph, const std::string& name) {
  const auto found = std::ranges::find(graph.inputs, name, &Value::name);
  if (found != graph.inputs.end()) return **found;
  Strings names;
  for (const Value* input : graph.inputs) names.push_back(printable(input->name));
  fail("the model has no input '{}'; its inputs are: {}{}", printable(name), fmt::join(names, ", "),
       suggest_names(name, value_names(graph)));
}

template <typename Number>
Number parse_element(std::string_view text, const Value& input) {
  const DType dtype = input.type.dtype;
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  if (dtype == DType::Bool && (text == "true" || text == "True" || text == "false" || text == "False"))
    return text.size() == 4 ? 1 : 0;
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  bool fits = error == std::errc() && end == text.data() + text.size() &&
              !((is_unsigned(dtype) || dtype == DType::Bool) && number < 0);
  if (dtype == DType::Bool) fits = fits && number <= 1;
  if constexpr (std::integral<Number>) {
    if (is_integer(dtype) && bit_width(dtype) <= 32)
      fits = fits && level_range(dtype).first <= number && number <= level_range(dtype).second;
  }
  if (!fits)
    fail("input '{}' is {}, so it cannot be '{}'", printable(input.name), printable(input.type.to_string()),
         printable(text));
  return number;
}

template <typename Number>
std::vector<Number> parse_elements(const Strings& texts, const Value& input, std::int64_t count) {
  std::vector<Number> numbers;
  for (const std::string& text : texts) numbers.push_back(parse_element<Number>(text, input));
  numbers.resize(count, numbers[0]);
  return numbers;
}

Tensor constant_for(const Value& input, const Strings& texts) {
  const Type& type = input.type;
  const std::string name = printable(input.name);
  if (!type.is_tensor() || !(is_trainable(type.dtype) || is_integer(type.dtype) || type.dtype == DType::Bool))
    fail("input '{}' is {}, but --set takes only tensors of numbers", name, printable(type.to_string()));
  std::optional<Ints> dims = type.static_dims();
  if (!dims && type.rank() == 1) dims = Ints{std::ssize(texts)};
  if (!type.shape) dims = texts.size() == 1 ? Ints() : Ints{std::ssize(texts)};
  if (!dims)
    fail("input '{0}' is {1}, so --set needs its sizes: give them with --input {0}:DIMS", name,
         printable(type.to_string()));
  const std::int64_t count = element_count(*dims);
  if (count > limits::kLoadedElements) fail("input '{}' has {} elements, which is too many for --set", name, count);
  if (texts.size() != 1 && std::ssize(texts) != count)
    fail("input '{}' is {}, but --set gives it {} values", name, printable(type.to_string()), texts.size());
  return is_float(type.dtype) ? Tensor::from_floats(type.dtype, *dims, parse_elements<double>(texts, input, count))
                              : Tensor::from_ints(type.dtype, *dims, parse_elements<std::int64_t>(texts, input, count));
}

}  // namespace

Values set_inputs(Graph& graph, const Strings& settings) {
  Values constants;
  for (const std::string& setting : settings) {
    const std::size_t equals = setting.rfind('=');
    const Strings texts = equals == std::string::npos ? Strings() : split(setting.substr(equals + 1), ",[]");
    if (equals == 0 || texts.empty()) fail("'{}' is not of the form NAME=VALUE, like sr=16000", printable(setting));
    Value& input = input_named(graph, setting.substr(0, equals));
    input.constant = constant_for(input, texts);
    input.type = Type::of(*input.constant);
    input.role = Role::Buffer;  // So that it is never taken for a weight.
    std::erase(graph.inputs, &input);
    constants.push_back(&input);
  }
  return constants;
}

void cut_at_inputs(Model& model, const std::vector<InputSpec>& specs, const Strings& outputs) {
  Graph& graph = *model.graph;
  const auto is_inner = [&](const InputSpec& spec) { return computed_value(graph, spec.name) != nullptr; };
  if (std::ranges::none_of(specs, is_inner)) return;
  Model typed = clone(model);
  infer_types(typed, true);
  Values made;
  for (const InputSpec& spec : specs) {
    Value* inner = computed_value(graph, spec.name);
    if (inner == nullptr) continue;
    const Type& type = computed_value(*typed.graph, spec.name)->type;
    if (type.dtype == DType::Undefined && !type.element && !spec.dtype)
      fail("the type of '{0}' cannot be inferred: give it with --input {0}:DIMS:DTYPE", printable(spec.name));
    made.push_back(graph.add_value(std::exchange(inner->name, {}), type));
    inner->replace_uses_with(made.back());
  }
  if (outputs.empty()) remove_unused_inputs(graph);
  graph.inputs.insert(graph.inputs.end(), made.begin(), made.end());
}

void override_inputs(Graph& graph, const std::vector<InputSpec>& specs) {
  for (const InputSpec& spec : specs) {
    Type& type = input_named(graph, spec.name).type;
    const Type given = Type::tensor(spec.dtype.value_or(type.dtype), spec.shape);
    if ((!type.is_tensor() && type.kind != Type::Kind::Unknown) || (type.shape && type.rank() != given.rank()) ||
        (type.dtype != DType::Undefined && type.dtype != given.dtype)) {
      fail("input '{}' is {}, so it cannot be {}", printable(spec.name), printable(type.to_string()),
           printable(given.to_string()));
    }
    type = given;
  }
}

void select_outputs(Graph& graph, const Strings& names) {
  if (names.empty()) return;
  std::unordered_map<std::string_view, Value*> values;
  for (Value& value : graph.values()) values[value.name] = &value;
  const std::vector<Port> ports = graph.ports();
  for (std::size_t i = 0; i < ports.size(); ++i) values[ports[i].name] = graph.outputs()[i];

  graph.clear_outputs();
  for (const std::string& name : names) {
    const auto found = values.find(name);
    if (found == values.end() || name.empty()) {
      const auto node = std::ranges::find(graph.nodes(), name, [](const Node& each) { return each.origin->name; });
      if (node == graph.nodes().end() || node->output() == nullptr)
        fail("the model has no value '{}'{}", printable(name), suggest_names(name, value_names(graph)));
      fail("'{}' is a node, not a value; its first output is '{}'", printable(name), printable(node->output()->name));
    }
    const auto port = std::ranges::find(ports, name, &Port::name);
    graph.add_output(found->second, port != ports.end() ? *port : Port{name, {}});
  }
  remove_unused_inputs(graph);
}

}  // namespace nnferry

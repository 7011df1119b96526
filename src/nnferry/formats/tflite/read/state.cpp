#include "nnferry/formats/tflite/read/state.h"

#include <fmt/format.h>

#include <algorithm>

#include "nnferry/formats/tflite/read/layout.h"
#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::tflite {

States::States(const Program& program, Graph& graph) : graph_(&graph) {
  for (const Subgraph& each : program.graphs) {
    for (const Operation& operation : each.operations) {
      const std::int64_t called = operation.type == "CALL_ONCE" ? operation.options.integer("first_graph", 0) : -1;
      if (called >= 0 && called < std::ssize(program.graphs)) initializers_.insert(&program.graphs[called]);
    }
  }
  for (const Subgraph& each : program.graphs) survey(each);
}

std::string States::key_of(const Operation& handle) {
  return fmt::format("{}/{}", handle.options.text("container", ""), handle.options.text("name", ""));
}

void States::survey(const Subgraph& graph) {
  std::map<TensorId, std::string> keys;
  std::vector<bool> is_image;
  for (const Operation& operation : graph.operations) {
    if (operation.type == "VAR_HANDLE" && operation.outputs.size() == 1) keys[operation.outputs[0]] = key_of(operation);
    const auto key = operation.inputs.empty() ? keys.end() : keys.find(operation.inputs[0]);
    if (operation.type == "ASSIGN_VARIABLE" && !initializes(graph)) {
      if (key != keys.end()) assigned_.insert(key->second);
      assigns_to_any_ = assigns_to_any_ || key == keys.end();
    } else if (operation.type == "READ_VARIABLE" && key != keys.end() && operation.outputs.size() == 1) {
      if (is_image.empty()) is_image = find_images(graph);
      readings_.try_emplace(key->second, &graph.tensors[operation.outputs[0]], is_image[operation.outputs[0]]);
    }
  }
}

void States::initialize(const std::string& key, const TensorInfo& value) {
  if (!assigns_to_any_ && !assigned_.contains(key)) {
    constants_.insert_or_assign(key, value);
    return;
  }
  if (find(key) != nullptr) fail("it gives a variable two first values");
  const auto reading = readings_.find(key);
  const auto [read_as, is_first] = reading != readings_.end() ? reading->second : std::pair(nullptr, false);
  const std::int64_t rank = value.constant.value().rank();
  Tensor initial = (is_first ? permuted(value, channels_first(iota(rank))) : value).constant.value();
  const bool is_quantized = read_as != nullptr && read_as->is_quantized();
  if (is_quantized) {
    Floats numbers = initial.floats();
    const Quantization& levels = read_as->quantization;
    for (double& each : numbers) each = (each - static_cast<double>(levels.zero_points[0])) * levels.scales[0];
    initial = Tensor::from_floats(DType::Float32, initial.dims(), numbers);
  }
  State& state = add(key, key.substr(key.find('/') + 1), Type::of(initial), initial);
  state.is_first = is_first;
  state.levels = is_quantized ? read_as : nullptr;
}

const TensorInfo* States::constant(const std::string& key) const {
  const auto found = constants_.find(key);
  return found == constants_.end() ? nullptr : &found->second;
}

States::State& States::with_zeros(const std::string& key, const std::string& name, const Shape& dims) {
  State* state = find(key);
  return state != nullptr
             ? *state
             : add(key, name, Type::tensor(DType::Float32, dims), Tensor::from_floats(DType::Float32, {}, {0}));
}

States::State* States::find(const std::string& key) {
  const auto found = std::ranges::find(states_, key, &State::key);
  return found == states_.end() ? nullptr : &*found;
}

States::State& States::add(const std::string& key, const std::string& name, Type type, Tensor initial) {
  Value* input = graph_->add_value(name, std::move(type));
  return states_.emplace_back(State{key, input, input, std::move(initial)});
}

Values States::current() const {
  Values values;
  for (const State& state : states_) values.push_back(state.current);
  return values;
}

void States::set_current(const Values& values) {
  if (values.size() != states_.size()) fail("a variable is first used inside it");
  for (std::size_t i = 0; State& state : states_) state.current = values[i++];
}

void States::restore(const Values& values) noexcept {
  for (std::size_t i = 0; State& state : states_) state.current = i < values.size() ? values[i++] : state.input;
}

void States::finish(Model& model) {
  // A state is needed if an output, or the next value of a needed state, depends on it.
  std::set<const Value*> seen;
  std::vector<const Value*> pending(graph_->outputs().begin(), graph_->outputs().end());
  std::map<const Value*, const Value*> next;
  for (const State& state : states_) next[state.input] = state.current;
  while (!states_.empty() && !pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (value == nullptr || !seen.insert(value).second) continue;
    if (const auto found = next.find(value); found != next.end()) pending.push_back(found->second);
    if (const Node* node = value->producer()) {
      pending.insert(pending.end(), node->inputs().begin(), node->inputs().end());
      for (const Graph* inner : node->subgraphs())
        pending.insert(pending.end(), inner->outputs().begin(), inner->outputs().end());
    }
  }
  std::set<std::string> taken;
  for (const Value* input : graph_->inputs) taken.insert(input->name);
  for (const Port& port : graph_->ports()) taken.insert(port.name);
  for (const State& state : states_) {
    if (!seen.contains(state.input)) continue;
    std::string& name = state.input->name;
    if (name.empty() || name.starts_with("tensor_")) name = fmt::format("state_{}", model.initial_states.size());
    while (taken.contains(name) || taken.contains(name + "_next")) name += '_';
    taken.insert({name, name + "_next"});
    graph_->inputs.push_back(state.input);
    graph_->add_output(state.current, {name + "_next", state.current->type});
    const bool is_loaded = state.initial.size() <= limits::kLoadedElements && state.initial.dtype() != DType::String;
    const Floats numbers = is_loaded ? state.initial.floats() : Floats();
    const bool is_zero = is_loaded && std::ranges::count(numbers, 0) == std::ssize(numbers);
    model.initial_states.emplace(name, is_zero ? Tensor::from_ints(state.initial.dtype(), {}, {0}) : state.initial);
    if (is_loaded && !is_zero)
      model.metadata.emplace_back(name + ".initial", fmt::format("{}", fmt::join(numbers, ", ")));
  }
  remove_dead_nodes(*graph_);
}

}  // namespace nnferry::tflite

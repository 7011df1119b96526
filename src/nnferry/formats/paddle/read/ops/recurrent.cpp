#include <algorithm>
#include <array>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/graph/views.h"

namespace nnferry::paddle {
namespace {

struct Cell {
  std::string op;
  Ints gates;  ///< Paddle's gate for each of ONNX's.
  std::size_t states = 1;
  Attributes attributes;
};

Cell cell_of(const std::string& mode, std::size_t directions) {
  if (mode == "LSTM") return {"LSTM", {0, 3, 1, 2}, 2, {}};
  if (mode == "GRU") return {"GRU", {1, 0, 2}, 1, {{"linear_before_reset", 1}}};
  if (mode == "RNN_TANH") return {"RNN", {0}, 1, {}};
  if (mode == "RNN_RELU") return {"RNN", {0}, 1, {{"activations", Strings(directions, "Relu")}}};
  fail("its mode '{}' is unknown", printable(mode));
}

/// Joins `parts`, each with its gates in ONNX's order, and gives the result a first axis for the directions.
Value* join_gates(Builder& b, const Values& parts, const Cell& cell, std::int64_t hidden, std::int64_t directions) {
  const bool are_stored = std::ranges::all_of(parts, [](const Value* part) { return part->constant.has_value(); });
  std::vector<Tensor> views;
  Values slices;
  for (Value* part : parts) {
    if (fixed_size(part, 0) != hidden * std::ssize(cell.gates)) fail("a weight does not fit its hidden size");
    for (const std::int64_t gate : cell.gates) {
      if (are_stored && part->constant)
        views.push_back(view::slice(*part->constant, 0, gate * hidden, (gate + 1) * hidden));
      if (!are_stored) slices.push_back(b.slice(part, 0, gate * hidden, (gate + 1) * hidden));
    }
  }
  const std::int64_t rows = hidden * std::ssize(cell.gates) * std::ssize(parts) / directions;
  if (!are_stored)
    return b.reshape_exactly(b.concat(slices), b.int_list({b.ints({directions, rows}), b.shape(parts.front(), 1)}));
  const Tensor joined = view::concat(views, 0);
  Ints dims = joined.dims();
  dims.front() = rows;
  dims.insert(dims.begin(), directions);
  Value* weight = b.constant(joined.reshaped(dims));
  weight->name = parts.front()->name;
  weight->is_weight = true;
  return weight;
}

/// The list holds the input's and the state's weight for each layer and direction, and then their biases.
Results convert_rnn(Op& op, Builder& b) {
  op.ignore({"dropout_state_in", "seed", "input_size"});
  const std::int64_t directions = op.flag("is_bidirec") ? 2 : 1;
  const std::int64_t layers = positive_integer(op, "num_layers", 1);
  const std::int64_t hidden = positive_integer(op, "hidden_size");
  if (op.real("dropout_prob", 0) != 0 && layers > 1 && !op.flag("is_test", true)) fail("{}", kSavedInTraining);
  Cell cell = cell_of(op.text("mode", "LSTM"), directions);
  cell.attributes.set("hidden_size", hidden);
  if (directions == 2) cell.attributes.set("direction", std::string("bidirectional"));
  const Values weights = op.inputs("weight_list");
  const Values initial = op.inputs("pre_state");
  if (std::ssize(weights) != 4 * layers * directions || initial.size() != cell.states)
    fail("its weights and states do not fit its mode and layers");
  Value* lengths = op.has("sequence_length") ? b.cast(op.input("sequence_length"), DType::Int32) : nullptr;
  // ONNX Runtime gives an empty sequence a state of zeros.
  Value* is_empty = lengths != nullptr ? b.unsqueeze(b.op("Less", {lengths, b.scalar_like(lengths, 1)}), {1}) : nullptr;

  Value* x = input_of_rank(op, "x", 3);
  std::vector<Values> finals(cell.states);
  for (std::int64_t first = 0; first < layers * directions; first += directions) {
    const auto joined = [&](std::int64_t offset, std::int64_t step) {
      Values parts;
      for (std::int64_t i = 0; i < 2 * directions; i += step) parts.push_back(weights[offset + (2 * first) + i]);
      return join_gates(b, parts, cell, hidden, directions);
    };
    Values inputs{x, joined(0, 2), joined(1, 2), joined(2 * layers * directions, 1), lengths};
    for (Value* state : initial) inputs.push_back(layers == 1 ? state : b.slice(state, 0, first, first + directions));
    const Values results = b.ops(cell.op, inputs, cell.attributes, 1 + cell.states);
    x = directions == 1 ? b.squeeze(results[0], {1}) : b.flatten(b.transpose(results[0], {0, 2, 1, 3}), 2, 3);
    for (std::size_t i = 0; i < cell.states; ++i) {
      Value* before = inputs[inputs.size() - cell.states + i];
      finals[i].push_back(is_empty != nullptr ? b.where(is_empty, before, results[i + 1]) : results[i + 1]);
    }
  }
  Values states;
  for (const Values& each : finals) states.push_back(b.concat(each));
  op.set("state", states);
  return x;
}

Value* activate(Op& op, Builder& b, std::string_view name, std::int64_t fallback, Value* x) {
  static constexpr std::array kFunctions{"Identity", "Sigmoid", "Tanh", "Relu"};
  const std::int64_t code = op.integer(name, fallback);
  if (code < 0 || code >= std::ssize(kFunctions)) fail("its {} is {}", name, code);
  return b.op(kFunctions.at(code), {x});
}

/// One step. The weight's memory holds the matrix of both gates, and then that of the candidate.
Results convert_gru_unit(Op& op, Builder& b) {
  Value* before = input_of_rank(op, "HiddenPrev", 2);
  constexpr std::int64_t kWidest = 1 << 30;
  const std::int64_t size = fixed_size(op.input("Weight"), 0).value_or(0);
  if (size > kWidest) fail("its weight is too large");
  if (size < 1 || fixed_size(op.input("Weight"), 1) != 3 * size) fail("its weight is not [size, 3 * size]");
  Value* weight = b.flatten(op.input("Weight"));
  Value* x = op.has("Bias") ? b.add(op.input("Input"), op.input("Bias")) : op.input("Input");
  const auto project = [&](Value* state, std::int64_t begin, std::int64_t end) {
    Value* matrix = b.reshape(b.slice(weight, 0, begin * size, end * size), Ints{size, end - begin});
    return b.add(b.slice(x, 1, begin, end), b.op("MatMul", {state, matrix}));
  };
  Value* gates = activate(op, b, "gate_activation", 1, project(before, 0, 2 * size));
  Value* update = b.slice(gates, 1, 0, size);
  Value* reset = b.mul(b.slice(gates, 1, size, 2 * size), before);
  Value* candidate = activate(op, b, "activation", 2, project(reset, 2 * size, 3 * size));
  const auto blend = [&](Value* from, Value* to) { return b.add(from, b.mul(update, b.sub(to, from))); };
  Value* hidden = op.flag("origin_mode") ? blend(candidate, before) : blend(before, candidate);
  return {b.concat({gates, candidate}, 1), reset, hidden};
}

}  // namespace

void add_recurrent_ops(Converters& r) {
  r.add(
      "rnn: x pre_state* weight_list* sequence_length? dropout_state_in -> out dropout_state_out state* reserve"
      " | =: Input PreState WeightList SequenceLength - -> Out DropoutState State Reserve",
      convert_rnn);
  r.add_legacy("gru_unit: Input HiddenPrev Weight Bias -> Gate ResetHiddenPrev Hidden", convert_gru_unit);
}

}  // namespace nnferry::paddle

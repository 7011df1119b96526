// The LSTM and GRU of Paddle 1, which run over sequences with a LoD. A layer before them has computed the input's share
// of the gates.

#include <algorithm>

#include "nnferry/build/scan.h"
#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"
#include "nnferry/formats/paddle/read/translator.h"
#include "nnferry/graph/views.h"

namespace nnferry::paddle {
namespace {

/// The input's share of the gates is `x`, times any `weight`, plus any `bias`.
struct Projection {
  Term x;
  Term weight;
  Term bias;

  [[nodiscard]] Term computed() const {
    const Term product = weight ? call("MatMul", {x, weight}) : x;
    return bias ? product + bias : product;
  }
};

bool is_stored(const Term& term) { return !term || term.value()->constant; }

/// Takes in the layer before, unless something else needs its result or its weights.
Projection projection_of(Op& op, Builder& b) {
  Value* gates = input_of_rank(op, "x", 2);
  if (op.type().starts_with("fusion_")) return {{b, gates}, {b, input_of_rank(op, "weight_x", 2)}};
  const auto is_own_step = [&](const Value* result, std::string_view name) {
    const Node* node = result->producer();
    return is(node, name) && node->input(1)->constant && op.translator().is_read_once(result) &&
           op.translator().is_read_once(node->input(1));
  };
  Value* bias = is_own_step(gates, "Add") ? gates->producer()->input(1) : nullptr;
  const Value* product = bias != nullptr ? gates->producer()->input(0) : gates;
  if (!is_own_step(product, "MatMul") || rank_of(product) != 2 || rank_of(product->producer()->input(1)) != 2 ||
      (bias != nullptr && bias->type.static_dims() != Ints{fixed_size(product, 1).value_or(0)}))
    return {{b, gates}};
  return {{b, product->producer()->input(0)}, {b, product->producer()->input(1)}, {b, bias}};
}

/// One layer as Paddle holds it.
struct Cell {
  bool is_lstm;
  std::int64_t size;
  Projection input;
  Term weight;
  Term bias;
  Terms initial;        ///< The hidden state, and an LSTM's cell. Each may be omitted.
  Strings activations;  ///< In ONNX's order and spelling.
  bool is_reversed;
  bool has_peepholes = false;
  /// A GRU's update gate says how much of the old state stays, as in ONNX. Otherwise it says how much goes.
  bool gate_keeps = false;

  [[nodiscard]] std::int64_t gates() const { return is_lstm ? 4 : 3; }
};

std::string activation(Op& op, std::string_view name, std::string_view fallback) {
  const std::string given = op.text(name, fallback);
  if (given == "identity" || given.empty()) return "Identity";
  if (given == "sigmoid") return "Sigmoid";
  if (given == "tanh") return "Tanh";
  if (given != "relu") fail("its {} '{}' is unknown", name, printable(given));
  return "Relu";
}

Cell cell_of(Op& op, Builder& b) {
  op.ignore({"use_seq", "Shift_data"});
  Cell cell{.is_lstm = op.type().ends_with("lstm"),
            .input = projection_of(op, b),
            .weight = {b, input_of_rank(op, "weight", 2)},
            .bias = {b, op.optional_input("bias")},
            .initial = {{b, op.optional_input("h")}},
            .activations = {activation(op, "gate_activation", "sigmoid")},
            .is_reversed = op.flag("is_reverse")};
  cell.size = cell.weight.known_size(0);
  if (cell.is_lstm) {
    cell.initial.emplace_back(b, op.optional_input("c"));
    cell.activations.push_back(activation(op, "candidate_activation", "tanh"));
    cell.activations.push_back(activation(op, "cell_activation", "tanh"));
    cell.has_peepholes = op.flag("use_peepholes", true);
  } else {
    cell.activations.push_back(activation(op, "activation", "tanh"));
    cell.gate_keeps = op.flag("origin_mode");
  }
  const std::int64_t width = cell.gates() * cell.size;
  const std::int64_t biases = width + (cell.has_peepholes ? 3 * cell.size : 0);
  if (cell.size < 1 || cell.weight.known_size(1) != width ||
      (cell.input.weight && cell.input.weight.known_size(1) != width) ||
      (cell.bias ? cell.bias.value()->type.static_dims() != Ints{1, biases} : cell.has_peepholes))
    fail("its weights do not fit each other");
  return cell;
}

/// Whether one of ONNX's layers computes it. Only a sigmoid can be turned round, by negating its argument.
bool has_layer(const Cell& cell) {
  return cell.input.weight && is_stored(cell.input.weight) && is_stored(cell.weight) && is_stored(cell.bias) &&
         cell.weight.dtype() == DType::Float32 && std::ranges::count(cell.activations, "Identity") == 0 &&
         (cell.is_lstm || cell.gate_keeps || cell.activations.front() == "Sigmoid");
}

/// The blocks of rows in this order, with an axis for the one direction before them.
Tensor arranged(const Cell& cell, const Tensor& rows, const Ints& order) {
  std::vector<Tensor> parts;
  for (const std::int64_t block : order)
    parts.push_back(view::slice(rows, 0, block * cell.size, (block + 1) * cell.size));
  if (!cell.is_lstm && !cell.gate_keeps) parts.front() = view::scale(parts.front(), {-1}, 1);
  const Tensor all = view::concat(parts, 0);
  Ints dims = all.dims();
  dims.insert(dims.begin(), 1);
  return all.reshaped(dims);
}

/// A GRU's memory holds the matrix of both gates, and then that of the candidate.
Tensor recurrent_rows(const Cell& cell) {
  const Tensor& stored = *cell.weight.value()->constant;
  if (cell.is_lstm) return view::transpose(stored, {1, 0});
  const Tensor blocks = stored.reshaped({3 * cell.size, cell.size});
  return view::concat(
      {view::transpose(view::slice(blocks, 0, 0, 2 * cell.size).reshaped({cell.size, 2 * cell.size}), {1, 0}),
       view::transpose(view::slice(blocks, 0, 2 * cell.size, 3 * cell.size), {1, 0})},
      0);
}

/// The hidden states, as (steps, count, size).
Term run_layer(const Cell& cell, const Term& steps, const Sequences& sequences) {
  Builder& b = steps.builder();
  const Ints order = cell.is_lstm ? Ints{1, 3, 2, 0} : Ints{0, 1, 2};  // Paddle's LSTM has its candidate first.
  const auto weight = [&](const Tensor& tensor, const std::string& name) {
    Value* value = b.constant(tensor, name);
    value->is_weight = true;
    return Term(b, value);
  };
  const auto biases = [&](const Term& bias, const Ints& blocks) {
    const std::int64_t width = cell.gates() * cell.size;
    const Tensor all = bias ? *bias.value()->constant : Tensor::from_floats(DType::Float32, {width}, Floats(width));
    return arranged(cell, all.reshaped({all.size()}), blocks);
  };
  const Value& matrix = *cell.input.weight.value();
  Terms inputs{steps, weight(arranged(cell, view::transpose(*matrix.constant, {1, 0}), order), matrix.name),
               weight(arranged(cell, recurrent_rows(cell), order), cell.weight.value()->name), Term(),
               sequences.are_alike() ? Term() : sequences.lengths().cast(DType::Int32)};
  if (const Term& named = cell.bias ? cell.bias : cell.input.bias)
    inputs[3] =
        weight(view::concat({biases(cell.input.bias, order), biases(cell.bias, order)}, 1), named.value()->name);
  for (const Term& state : cell.initial) inputs.push_back(state ? state.unsqueeze({0}) : state);
  if (cell.has_peepholes)
    inputs.push_back(weight(biases(cell.bias, {4, 6, 5}), cell.bias.value()->name + "_peepholes"));
  Attributes attributes{{"hidden_size", cell.size}};
  if (cell.is_reversed) attributes.set("direction", std::string("reverse"));
  if (cell.activations != (cell.is_lstm ? Strings{"Sigmoid", "Tanh", "Tanh"} : Strings{"Sigmoid", "Tanh"}))
    attributes.set("activations", cell.activations);
  return call(cell.is_lstm ? "LSTM" : "GRU", inputs, attributes).squeeze({1});
}

Terms lstm_step(const Cell& cell, const Term& x, const Terms& before) {
  const Term sums = x + call("MatMul", {before[0], cell.weight});
  const auto block = [&](const Term& all, std::int64_t index) {
    return all.slice(1, index * cell.size, (index + 1) * cell.size);
  };
  const auto gate = [&](std::int64_t index, const Term& seen) {
    const Term sum = block(sums, index);
    return (cell.has_peepholes ? sum + seen * block(cell.bias, index + 3) : sum).apply(cell.activations[0]);
  };
  const Term candidate = block(sums, 0).apply(cell.activations[1]);
  const Term added = gate(1, before[1]) * candidate;
  const Term state = added + gate(2, before[1]) * before[1];
  const Term shown = state.apply(cell.activations[2]);
  return {gate(3, state) * shown, state};
}

Terms gru_step(const Cell& cell, const Term& x, const Terms& before) {
  const Term blocks = cell.weight.reshape({3 * cell.size, cell.size});
  const auto sum = [&](const Term& state, std::int64_t begin, std::int64_t end) {
    const Term product = call("MatMul", {state, blocks.slice(0, begin, end).reshape({cell.size, end - begin})});
    return x.slice(1, begin, end) + product;
  };
  const Term gates = sum(before[0], 0, 2 * cell.size).apply(cell.activations[0]);
  const Term reset = gates.slice(1, cell.size, 2 * cell.size) * before[0];
  const Term candidate = sum(reset, 2 * cell.size, 3 * cell.size).apply(cell.activations[1]);
  const Term update = gates.slice(1, 0, cell.size);
  return {cell.gate_keeps ? candidate + update * (before[0] - candidate)
                          : before[0] + update * (candidate - before[0])};
}

/// Each state, as (steps, count, size). `steps` has the input's share of the gates.
Terms run_steps(const Cell& cell, const Term& steps, const Sequences& sequences) {
  Terms states;
  for (const Term& state : cell.initial) states.push_back(state ? state : steps.filled({steps.size(1), cell.size}, 0));
  Terms scanned{cell.bias ? steps + cell.bias.slice(1, 0, cell.gates() * cell.size) : steps};
  if (!sequences.are_alike()) scanned.push_back(sequences.mask().transpose({1, 0}).unsqueeze({2}));
  return scan(states, scanned, cell.is_reversed,
              [&](const Terms& before, const Terms& now) {
                Terms after = cell.is_lstm ? lstm_step(cell, now[0], before) : gru_step(cell, now[0], before);
                for (std::size_t i = 0; i < after.size() && now.size() > 1; ++i)
                  after[i] = where(now[1], after[i], before[i]);
                return ScanTurn{after, after};
              })
      .results;
}

Results convert_cell(Op& op, Builder& b) {
  const Cell cell = cell_of(op, b);
  const Sequences sequences = op.sequences("x");
  const auto by_step = [&](const Term& rows) {
    return sequences.is_lone() ? rows.unsqueeze({1}) : sequences.padded(rows).transpose({1, 0, 2});
  };
  const Terms states = has_layer(cell) && !op.wants("cell")
                           ? Terms{run_layer(cell, by_step(cell.input.x), sequences)}
                           : run_steps(cell, by_step(cell.input.computed()), sequences);
  Values results;
  for (const Term& state : states)
    results.push_back(
        (sequences.is_lone() ? state.squeeze({1}) : sequences.joined(state.transpose({1, 0, 2}))).value());
  for (const char* name : {"hidden", "cell"}) op.set_lod(name, {sequences});
  return results;
}

}  // namespace

void add_sequence_cells_ops(Converters& r) {
  r.add_legacy(
      "lstm: x weight_x weight bias h c -> hidden cell | =: Input - Weight Bias H0 C0 -> Hidden Cell"
      " | fusion_lstm: X WeightX WeightH Bias H0 C0 -> Hidden Cell",
      convert_cell);
  r.add_legacy(
      "gru: x weight_x weight bias h -> hidden | =: Input - Weight Bias H0 -> Hidden"
      " | fusion_gru: X WeightX WeightH Bias H0 -> Hidden",
      convert_cell);
}

}  // namespace nnferry::paddle

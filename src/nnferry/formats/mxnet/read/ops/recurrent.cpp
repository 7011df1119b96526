#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"
#include "nnferry/graph/views.h"

namespace nnferry::mxnet::reading {
namespace {

struct Cell {
  std::string_view op;
  Ints gate_order;  ///< MXNet's gates, in ONNX's order.
  Attributes attributes;
};

Cell read_cell(Settings& settings, std::int64_t directions) {
  if (!settings.text("mode")) fail("it lacks the setting mode");
  const std::string_view mode = settings.choice("mode", {"lstm", "gru", "rnn_tanh", "rnn_relu"});
  if (mode == "lstm") return {"LSTM", {0, 3, 1, 2}};
  if (mode == "gru") return {"GRU", {1, 0, 2}, {{"linear_before_reset", 1}}};
  return {"RNN", {0}, {{"activations", Strings(directions, mode == "rnn_relu" ? "Relu" : "Tanh")}}};
}

/// The elements of a weight that is only reshaped, and joined once, on its way here, as Gluon does with its pieces.
std::optional<Tensor> stored_vector(const Value& value, int levels = 4, bool may_join = true) {
  if (value.constant) return value.constant->reshaped({value.constant->size()});
  const Node* node = value.producer();
  if (node == nullptr || levels == 0) return std::nullopt;
  if (keeps_element_order(*node)) return stored_vector(*node->input(0), levels - 1, may_join);
  if (!may_join || !node->is("Concat") || value.type.rank() != 1) return std::nullopt;
  std::vector<Tensor> parts;
  for (const Value* input : node->inputs()) {
    const std::optional<Tensor> part = stored_vector(*input, levels - 1, false);
    if (!part) return std::nullopt;
    parts.push_back(*part);
  }
  return view::concat(parts, 0);
}

/// The sizes of a stack of layers, whose parameters are one vector: all matrices, then all biases.
struct Stack {
  std::int64_t directions;
  Cell cell;
  std::int64_t hidden;
  std::int64_t layers;
  std::int64_t projection;  ///< 0 for none.

  explicit Stack(Settings& settings)
      : directions(settings.flag("bidirectional") ? 2 : 1),
        cell(read_cell(settings, directions)),
        hidden(settings.count("state_size")),
        layers(settings.count("num_layers")),
        projection(settings.text("projection_size") ? settings.count("projection_size") : 0) {
    constexpr std::int64_t kMostLayers = 1024;
    constexpr std::int64_t kWidest = 1 << 20;
    if (layers > kMostLayers || hidden > kWidest || projection > kWidest) fail("it is too large");
    if (projection > 0 && cell.op != "LSTM") fail("only an LSTM has a projection");
  }

  [[nodiscard]] std::int64_t rows() const { return hidden * std::ssize(cell.gate_order); }
  [[nodiscard]] std::int64_t output_width() const { return projection > 0 ? projection : hidden; }
  [[nodiscard]] std::int64_t bias_count() const { return layers * directions * 2 * rows(); }

  /// The width of the input, for which there are this many parameters.
  [[nodiscard]] std::int64_t input_width(std::int64_t parameters) const {
    const std::int64_t recurrent = layers * ((rows() * output_width()) + (projection * hidden));
    const std::int64_t between_layers = (layers - 1) * rows() * directions * output_width();
    const std::int64_t first = parameters - bias_count() - (directions * (recurrent + between_layers));
    if (first <= 0 || first % (directions * rows()) != 0) fail("{} parameters do not fit its sizes", parameters);
    return first / (directions * rows());
  }
};

/// Cuts each layer's weights out of the parameters, in ONNX's layout.
class Weights {
 public:
  Weights(Op& op, const Stack& stack, DType dtype)
      : op_(&op),
        stack_(&stack),
        dtype_(dtype),
        all_(op.weight(1, {-1}, op.input(1).dtype())),
        stored_(stored_vector(*all_.value())) {}

  [[nodiscard]] std::int64_t count() const { return all_.known_size(0); }

  /// The input matrices, the recurrent ones, the biases and the projections of the next layer.
  Terms next_layer(std::int64_t layer, std::int64_t width) {
    const Stack& s = *stack_;
    std::vector<Runs> runs(4);
    std::int64_t bias = count() - s.bias_count() + (layer * s.directions * 2 * s.rows());
    for (std::int64_t direction = 0; direction < s.directions; ++direction) {
      take_gates(runs[0], matrix_, width);
      take_gates(runs[1], matrix_, s.output_width());
      take_gates(runs[2], bias, 1);
      take_gates(runs[2], bias, 1);
      runs[3].emplace_back(matrix_, matrix_ + (s.projection * s.hidden));
      matrix_ = runs[3].back().second;
    }
    const std::string stem = fmt::format("{}_l{}_", op_->name(), layer);
    return {gather(runs[0], {s.directions, s.rows(), width}, stem + "i2h_weight"),
            gather(runs[1], {s.directions, s.rows(), s.output_width()}, stem + "h2h_weight"),
            gather(runs[2], {s.directions, 2 * s.rows()}, stem + "bias"),
            s.projection > 0 ? gather(runs[3], {s.directions, s.projection, s.hidden}, stem + "h2r_weight") : Term()};
  }

 private:
  using Runs = std::vector<std::pair<std::int64_t, std::int64_t>>;

  void take_gates(Runs& runs, std::int64_t& start, std::int64_t width) const {
    const std::int64_t size = stack_->hidden * width;
    for (const std::int64_t gate : stack_->cell.gate_order)
      runs.emplace_back(start + (gate * size), start + ((gate + 1) * size));
    start += stack_->rows() * width;
  }

  [[nodiscard]] Term gather(const Runs& runs, const Ints& dims, std::string name) const {
    if (!stored_) {
      Terms parts;
      for (const auto& [begin, end] : runs) parts.push_back(all_.slice(0, begin, end));
      return concat(parts, 0).reshape(sizes_of(dims)).cast(dtype_);
    }
    std::vector<Tensor> parts;
    for (const auto& [begin, end] : runs) parts.push_back(view::slice(*stored_, 0, begin, end));
    return stored_term(op_->builder(), view::concat(parts, 0).reshaped(dims), std::move(name)).cast(dtype_);
  }

  Op* op_;
  const Stack* stack_;
  DType dtype_;
  Term all_;
  std::optional<Tensor> stored_;
  std::int64_t matrix_ = 0;
};

bool is_zeros(const Value& value) {
  const Node* node = value.producer();
  const std::optional<Tensor> numbers =
      node != nullptr && node->is("ConstantOfShape") ? node->attributes.get<Tensor>("value") : value.constant;
  if (!numbers || value.is_weight) return false;
  return std::ranges::all_of(numbers->floats(), [](double number) { return number == 0; });
}

/// One layer's part of an initial state. Nothing, if that is zeros.
Term initial_state(Op& op, std::size_t slot, const Stack& stack, std::int64_t layer, std::int64_t width) {
  const Term all = op.input(slot);
  if (is_zeros(*all.value())) return {};
  const Term x = op.input();
  const Term part = all.slice(0, layer * stack.directions, (layer + 1) * stack.directions).cast(x.dtype());
  return all.size(1).known() == 1 ? part.expand({stack.directions, x.size(1), width}) : part;
}

/// One direction of an LSTM with a projection, which ONNX's operator lacks. Returns what that would.
Terms projected_lstm(const Term& x, const Terms& weights, Terms states, const Stack& stack, std::int64_t direction) {
  const auto own = [&](const Term& both) { return both.select(0, direction); };
  const Term biases = own(weights[2]);
  const Term driven = call("MatMul", {x, own(weights[0]).transpose({1, 0})}) +
                      (biases.slice(0, 0, stack.rows()) + biases.slice(0, stack.rows(), kEnd));
  const Term recurrent = own(weights[1]);
  const Term projection = own(weights[3]);
  std::vector<Type> types;
  for (const std::size_t i : {0, 1}) {
    states[i] = states[i] ? own(states[i]) : x.filled({x.size(1), i == 0 ? stack.projection : stack.hidden}, 0);
    types.push_back(states[i].value()->type);
  }
  const Shape& shape = *driven.value()->type.shape;
  types.push_back(Type::tensor(x.dtype(), Shape{shape[1], shape[2]}));
  Builder& b = x.builder();
  const auto body = b.subgraph(types, [&](const Values& inputs) {
    const Terms in = terms_of(b, inputs);
    const Term sum = call("Gemm", {in[0], recurrent, in[2]}, {{"transB", 1}});
    const Terms gates = call_many("Split", {sum, ints_of(x.builder(), Ints(4, stack.hidden))}, {{"axis", 1}}, 4);
    const Term c = gates[2].apply("Sigmoid") * in[1] + gates[0].apply("Sigmoid") * gates[3].apply("Tanh");
    const Term h = call("Gemm", {gates[1].apply("Sigmoid") * c.apply("Tanh"), projection}, {{"transB", 1}});
    return values_of({h, c, h});
  });
  types[2] = Type::tensor(x.dtype(), Shape{shape[0], shape[1], stack.projection});
  const Attributes attributes{{"body", body},
                              {"num_scan_inputs", 1},
                              {"scan_input_directions", Ints{direction}},
                              {"scan_output_directions", Ints{direction}}};
  const Terms out = terms_of(b, b.opaque("Scan", values_of({states[0], states[1], driven}), attributes, types));
  return {out[2].unsqueeze({1}), out[0].unsqueeze({0}), out[1].unsqueeze({0})};
}

/// The output as (time, directions, batch, width), then the final states.
Terms run_layer(const Term& x, const Terms& weights, const Terms& states, const Stack& stack) {
  if (stack.projection > 0) {
    Terms results = projected_lstm(x, weights, states, stack, 0);
    if (stack.directions == 1) return results;
    const Terms backward = projected_lstm(x, weights, states, stack, 1);
    for (const std::size_t i : {0, 1, 2}) results[i] = concat({results[i], backward[i]}, i == 0 ? 1 : 0);
    return results;
  }
  Attributes attributes = stack.cell.attributes;
  attributes.set("hidden_size", stack.hidden);
  if (stack.directions == 2) attributes.set("direction", "bidirectional");
  Terms inputs{x, weights[0], weights[1], weights[2], {}};
  inputs.insert(inputs.end(), states.begin(), states.end());
  return call_many(stack.cell.op, inputs, attributes, 1 + states.size());
}

void convert_rnn(Op& op) {
  op.ignore({"p", "lstm_state_clip_nan"});
  if (op.flag("use_sequence_length") || op.text("lstm_state_clip_min") || op.text("lstm_state_clip_max")) {
    fail("sequence lengths and a clipped cell state are not supported; MXNet itself has them only with cuDNN");
  }
  const Stack stack(op);
  Term x = op.input();
  if (x.rank() != 3) fail("its input has {} axes, but needs 3", x.rank());
  Weights weights(op, stack, x.dtype());
  std::int64_t width = stack.input_width(weights.count());
  if (x.size(2).known().value_or(width) != width)
    fail("its parameters are for {} features, not {}", width, x.known_size(2));

  std::vector<Terms> final_states(stack.cell.op == "LSTM" ? 2 : 1);
  for (const std::int64_t layer : iota(stack.layers)) {
    Terms states{initial_state(op, 2, stack, layer, stack.output_width())};
    if (final_states.size() == 2) states.push_back(initial_state(op, 3, stack, layer, stack.hidden));
    const Terms results = run_layer(x, weights.next_layer(layer, width), states, stack);
    width = stack.directions * stack.output_width();
    x = stack.directions == 1 ? results[0].squeeze({1}) : results[0].transpose({0, 2, 1, 3}).reshape({0, 0, width});
    for (std::size_t i = 0; i < final_states.size(); ++i) final_states[i].push_back(results[i + 1]);
  }
  op.result(x, "output");
  if (!op.flag("state_outputs")) return;
  op.result(concat(final_states[0], 0), "state_output");
  if (final_states.size() == 2) op.result(concat(final_states[1], 0), "statecell_output");
}

void relate_rnn(Relations& node) {
  for (const Slot input : node.inputs()) node.same_type(input, kResult);
  node.has_dims(kResult, Ints(3, -1));
  node.has_dims(0, Ints(3, -1));
  node.has_dims(1, {-1});
  const Stack stack(node);
  node.has_dims(2, {stack.layers * stack.directions, -1, stack.output_width()});
  node.has_dims(3, {stack.layers * stack.directions, -1, stack.hidden});
  if (node.stored_size(1, 0) >= 0) node.has_dims(0, {-1, -1, stack.input_width(node.stored_size(1, 0))});
}

}  // namespace

void add_recurrent_ops(Converters& registry) { registry.add("RNN", convert_rnn, relate_rnn, "dws"); }

}  // namespace nnferry::mxnet::reading

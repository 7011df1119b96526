// LSTM, GRU and RNN: MXNet's own layer for their plain forms, and step by step for the others.

#include <algorithm>
#include <cctype>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

enum Slot : std::uint8_t { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

struct Cell {
  std::string_view mode;  ///< MXNet's name.
  Ints gate_order;        ///< ONNX's gates, in MXNet's order.
  Strings activations;
  std::size_t states;
};

using Activation = std::function<Sym(const Sym&)>;

/// The lists of parameters hold entries only for the activations that take one.
Activation read_activation(const std::string& name, Floats& alphas, Floats& betas) {
  const auto next = [](Floats& given, float fallback) {
    if (given.empty()) return double{fallback};
    const double value = given.front();
    given.erase(given.begin());
    return value;
  };
  using X = const Sym&;
  if (name == "relu" || name == "tanh" || name == "sigmoid" || name == "softsign")
    return [name](X x) { return unary(name, x); };
  if (name == "softplus") return softplus;
  const double a = next(alphas, name == "leakyrelu" ? 0.01F : (name == "hardsigmoid" ? 0.2F : 1));
  if (name == "elu") return [a](X x) { return elu(x, a); };
  if (name == "leakyrelu") return [a](X x) { return where(less(x, 0), x * a, x); };
  if (name == "thresholdedrelu") return [a](X x) { return where(greater(x, a), x, 0); };
  const double b = next(betas, name == "affine" ? 0 : (name == "hardsigmoid" ? 0.5F : 1));
  if (name == "affine") return [a, b](X x) { return (x * a) + b; };
  if (name == "scaledtanh") return [a, b](X x) { return unary("tanh", x * b) * a; };
  if (name == "hardsigmoid") return [a, b](X x) { return clamp((x * a) + b, 0, 1); };
  fail("the activation '{}' is unknown", name);
}

class Recurrence {
 public:
  Recurrence(Op& op, Cell cell)
      : op_(&op),
        cell_(std::move(cell)),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        is_batch_first_(op.flag("layout")),
        variant_(op.flag(cell_.mode == "gru" ? "linear_before_reset" : "input_forget")),
        clip_(op.attribute<double>("clip")),
        x_(time_first(op.input(kX))),
        w_(op.input(kW)),
        r_(op.input(kR)),
        hidden_(fixed(r_.size(-1))) {
    op.ignore({"hidden_size"});
    const std::int64_t rows = hidden_ * std::ssize(cell_.gate_order);
    bias_ = op.has(kBias) ? op.input(kBias) : zeros({directions_, 2 * rows});
    if (r_.shape != Shape{directions_, rows, hidden_} || w_.shape != Shape{directions_, rows, w_.size(-1)} ||
        bias_.shape != Shape{directions_, 2 * rows}) {
      fail("its weights do not fit each other");
    }
    read_activations();
    const std::optional<Tensor> lengths = op.known(kLengths);
    const auto is_whole = [&](std::int64_t length) { return x_.size(0) == length; };
    if (op.has(kLengths) && !(lengths && std::ranges::all_of(lengths->ints(), is_whole)))
      lengths_ = unsqueeze(cast(op.input(kLengths), DType::Int64), 1);
  }

  void convert() {
    Syms initial;
    for (std::size_t slot = kInitialH; slot < kInitialH + cell_.states; ++slot) {
      initial.push_back(op_->has(slot) ? time_first(op_->input(slot))
                                       : expand(as_tensor(0, x_), {directions_, x_.size(1), hidden_}));
    }
    const Syms results = is_plain() ? by_layer(initial) : by_steps(initial);
    op_->result(0, is_batch_first_ ? move_axis(results[0], 2, 0) : results[0]);
    for (std::size_t slot = 1; slot < results.size(); ++slot) op_->result(slot, time_first(results[slot]));
  }

 private:
  [[nodiscard]] Sym time_first(const Sym& x) const {
    if (x.rank() != 3) fail("an input has rank {}, not 3", x.rank());
    return is_batch_first_ ? transpose(x, {1, 0, 2}) : x;
  }

  [[nodiscard]] Sym zeros(const Ints& dims) const {
    const auto size = static_cast<std::size_t>(byte_count(w_.dtype, element_count(dims)));
    if (size > (std::size_t{1} << 26)) fail("its weights do not fit each other");
    return op_->net().constant(Tensor(w_.dtype, dims, owned_bytes(std::string(size, '\0'))));
  }

  void read_activations() {
    Strings names = op_->attribute<Strings>("activations").value_or(Strings{});
    Floats alphas = op_->attribute<Floats>("activation_alpha").value_or(Floats{});
    Floats betas = op_->attribute<Floats>("activation_beta").value_or(Floats{});
    const std::size_t count = cell_.activations.size() * directions_;
    if (!names.empty() && names.size() < count) fail("it has {} activations, but needs {}", names.size(), count);
    for (std::size_t i = 0; i < count; ++i) {
      const std::string& usual = cell_.activations[i % cell_.activations.size()];
      std::string name = names.empty() ? usual : names[i];
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
      has_usual_activations_ = has_usual_activations_ && name == usual;
      activations_.push_back(read_activation(name, alphas, betas));
    }
  }

  /// MXNet's layer ignores lengths, and oneDNN keeps its own copy of the weights, so they must never change.
  [[nodiscard]] bool is_plain() const {
    const Net& net = op_->net();
    return has_usual_activations_ && !clip_ && !lengths_ && !op_->has(kPeepholes) &&
           variant_ == (cell_.mode == "gru") && x_.dtype == DType::Float32 && !net.varies(w_) && !net.varies(r_) &&
           !net.varies(bias_);
  }

  /// The sequence as [time, direction, batch, hidden], then the last states.
  [[nodiscard]] Syms by_layer(const Syms& initial) const {
    Syms weights;
    Syms biases;
    const auto append = [&](Syms& list, const Sym& gates, std::int64_t first) {
      for (const std::int64_t gate : cell_.gate_order)
        list.push_back(flatten(narrow(gates, 0, (first + gate) * hidden_, hidden_)));
    };
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      append(weights, pick(w_, 0, direction), 0);
      append(weights, pick(r_, 0, direction), 0);
      append(biases, pick(bias_, 0, direction), 0);
      append(biases, pick(bias_, 0, direction), std::ssize(cell_.gate_order));
    }
    weights.insert(weights.end(), biases.begin(), biases.end());
    const auto ordered = [&](const Sym& x) { return direction_ == "reverse" ? flip(x, 0) : x; };
    Syms inputs{ordered(x_), concat(weights, 0)};
    inputs.insert(inputs.end(), initial.begin(), initial.end());
    const Settings settings{{"mode", std::string(cell_.mode)},
                            {"state_size", hidden_},
                            {"num_layers", 1},
                            {"bidirectional", directions_ == 2},
                            {"state_outputs", true}};
    const Sym y = op_->net().apply("RNN", inputs, settings, x_.dtype, {x_.size(0), x_.size(1), directions_ * hidden_});
    Syms results{move_axis(reshape(ordered(y), {x_.size(0), x_.size(1), directions_, hidden_}), 2, 1)};
    for (std::size_t i = 1; i <= cell_.states; ++i)
      results.push_back(Net::sibling(y, i, x_.dtype, {directions_, x_.size(1), hidden_}));
    return results;
  }

  [[nodiscard]] Syms by_steps(const Syms& initial) const {
    constexpr std::int64_t kMostSteps = 4096;
    const std::int64_t steps = fixed(x_.size(0));
    if (steps > kMostSteps) fail("MXNet has this form only for up to {} steps", kMostSteps);
    std::vector<Syms> parts(1 + cell_.states);
    for (std::int64_t direction = 0; direction < directions_; ++direction) {
      const Sym projected =
          dense(x_, pick(w_, 0, direction), narrow(pick(bias_, 0, direction), 0, 0, fixed(w_.size(1))));
      Syms states;
      for (const Sym& state : initial) states.push_back(pick(state, 0, direction));
      Syms outputs(steps);
      for (std::int64_t i = 0; i < steps; ++i) {
        const std::int64_t time = direction == 1 || direction_ == "reverse" ? steps - 1 - i : i;
        const Syms next = step(direction, pick(projected, 0, time), states);
        // Past a sequence's length, the output is zero and the states stay.
        const auto if_running = [&](const Sym& a, const Sym& b) {
          return lengths_ ? where(greater(*lengths_, static_cast<double>(time)), a, b) : a;
        };
        outputs[time] = if_running(next[0], 0);
        std::ranges::transform(next, states, states.begin(), if_running);
      }
      parts[0].push_back(stack(outputs, 0));
      for (std::size_t i = 0; i < cell_.states; ++i)
        parts[i + 1].push_back(lengths_ ? where(greater(*lengths_, 0), states[i], 0) : states[i]);
    }
    Syms results;
    for (const Syms& each : parts) results.push_back(stack(each, results.empty() ? 1 : 0));
    return results;
  }

  [[nodiscard]] Syms step(std::int64_t direction, const Sym& projected, const Syms& states) const {
    const auto activate = [&](std::size_t index, const Sym& x, bool clips = true) {
      return activations_[(direction * cell_.activations.size()) + index](clip_ && clips ? clamp(x, -*clip_, *clip_)
                                                                                         : x);
    };
    const auto part = [&](const Sym& gates, std::int64_t first, std::int64_t count = 1) {
      return narrow(gates, -1, first * hidden_, count * hidden_);
    };
    const auto recur = [&](const Sym& h, std::int64_t first, std::int64_t count) {
      const Sym weight = narrow(pick(r_, 0, direction), 0, first * hidden_, count * hidden_);
      return dense(h, weight, part(pick(bias_, 0, direction), std::ssize(cell_.gate_order) + first, count));
    };
    const Sym& h = states[0];
    if (cell_.mode == "rnn_tanh") return {activate(0, projected + recur(h, 0, 1))};
    if (cell_.mode == "gru") {
      const Sym gates = activate(0, part(projected, 0, 2) + recur(h, 0, 2));
      const Sym memory = variant_ ? part(gates, 1) * recur(h, 2, 1) : recur(part(gates, 1) * h, 2, 1);
      return {((1 - part(gates, 0)) * activate(1, part(projected, 2) + memory)) + (part(gates, 0) * h)};
    }
    const Sym gates = projected + recur(h, 0, 4);
    const auto gate = [&](std::int64_t index, const Sym& cell) {
      if (!op_->has(kPeepholes)) return activate(0, part(gates, index));
      return activate(0, part(gates, index) + (part(pick(op_->input(kPeepholes), 0, direction), index) * cell));
    };
    const Sym admit = gate(0, states[1]);
    const Sym cell = ((variant_ ? 1 - admit : gate(2, states[1])) * states[1]) + (admit * activate(1, part(gates, 3)));
    return {gate(1, cell) * activate(2, cell, false), cell};
  }

  Op* op_;
  Cell cell_;
  std::string direction_;
  std::int64_t directions_;
  bool is_batch_first_;
  bool variant_;  ///< `linear_before_reset` or `input_forget`.
  std::optional<double> clip_;
  Sym x_;
  Sym w_;
  Sym r_;
  std::int64_t hidden_;
  Sym bias_;
  std::optional<Sym> lengths_;
  std::vector<Activation> activations_;
  bool has_usual_activations_ = true;
};

}  // namespace

void add_recurrent_ops(Converters& registry) {
  registry.add("LSTM",
               [](Op& op) { Recurrence(op, {"lstm", {0, 2, 3, 1}, {"sigmoid", "tanh", "tanh"}, 2}).convert(); });
  registry.add("GRU", [](Op& op) { Recurrence(op, {"gru", {1, 0, 2}, {"sigmoid", "tanh"}, 1}).convert(); });
  registry.add("RNN", [](Op& op) { Recurrence(op, {"rnn_tanh", {0}, {"tanh"}, 1}).convert(); });
}

}  // namespace nnferry::mxnet::writing

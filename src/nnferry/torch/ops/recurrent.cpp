#include "nnferry/torch/ops/recurrent.h"

#include <algorithm>
#include <cctype>

#include "nnferry/graph/views.h"
#include "nnferry/torch/state.h"

namespace nnferry::pytorch {
namespace {

enum Slot : std::uint8_t { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

struct Cell {
  std::string_view type;  ///< Its name in ONNX and in `torch.nn`.
  std::string_view helper;
  Ints gate_order;  ///< ONNX's gates, in PyTorch's order.
  Strings activations;
  std::size_t states;
};

const Cell& lstm_cell() {
  static const Cell kCell{"LSTM", "lstm", {0, 2, 3, 1}, {"sigmoid", "tanh", "tanh"}, 2};
  return kCell;
}

class Recurrence {
 public:
  Recurrence(Op& op, const Cell& cell)
      : op_(&op),
        cell_(&cell),
        direction_(op.choice("direction", {"forward", "reverse", "bidirectional"})),
        directions_(direction_ == "bidirectional" ? 2 : 1),
        is_batch_first_(op.flag("layout")),
        clip_(op.attribute<double>("clip")),
        variant_(op.flag(cell.type == "GRU" ? "linear_before_reset" : "input_forget")),
        activations_(op.attribute<Strings>("activations").value_or(Strings{})) {
    op.ignore({"hidden_size", "activation_alpha", "activation_beta"});
    const std::size_t count = cell.activations.size() * static_cast<std::size_t>(directions_);
    if (!activations_.empty() && activations_.size() < count)
      fail("it has {} activations, but needs {}", activations_.size(), count);
    while (activations_.size() < count)
      activations_.push_back(cell.activations[activations_.size() % cell.activations.size()]);
    activations_.resize(count);
    for (std::string& name : activations_) {
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
    }
  }

  void convert() {
    const std::optional<Expr> layer = is_native() ? make_layer() : std::nullopt;
    if (layer) {
      call_layer(*layer);
    } else {
      call_helper(op_->input(kW), op_->input(kR));
    }
  }

  void call_helper(const Expr& w, const Expr& r) {
    Op& op = *op_;
    Exprs arguments{op.input(kX), w, r, op.input(kBias), op.input(kLengths), op.input(kInitialH)};
    if (cell_->states == 2) arguments.insert(arguments.end(), {op.input(kInitialC), op.input(kPeepholes)});
    arguments.insert(
        arguments.end(),
        {kw_unless(direction_ != "reverse", "reverse", true), kw_unless(!is_batch_first_, "batch_first", true),
         kw_unless(has_default_activations(), "activations", activation_list()),
         kw_unless(!clip_, "clip", py::float32(clip_.value_or(0))),
         kw_unless(!variant_, cell_->type == "GRU" ? "linear_before_reset" : "input_forget", true)});
    op.results(helper(cell_->helper, arguments), cell_->states + 1);
  }

 private:
  [[nodiscard]] bool has_default_activations() const {
    return std::ranges::all_of(iota(std::ssize(activations_)), [&](std::size_t i) {
      return activations_[i] == cell_->activations[i % cell_->activations.size()];
    });
  }

  [[nodiscard]] bool is_relu_rnn() const {
    return cell_->type == "RNN" && std::ranges::count(activations_, "relu") == directions_;
  }

  /// Each activation with its alpha and beta. Those lists hold entries only for the activations that take one.
  [[nodiscard]] Expr activation_list() const {
    struct Defaults {
      std::optional<float> alpha;
      std::optional<float> beta;
    };
    static const std::map<std::string_view, Defaults> kDefaults{{"relu", {}},
                                                                {"tanh", {}},
                                                                {"sigmoid", {}},
                                                                {"softsign", {}},
                                                                {"softplus", {}},
                                                                {"affine", {1, 0}},
                                                                {"elu", {1}},
                                                                {"leakyrelu", {0.01F}},
                                                                {"thresholdedrelu", {1}},
                                                                {"scaledtanh", {1, 1}},
                                                                {"hardsigmoid", {0.2F, 0.5F}}};
    Floats alphas = op_->attribute<Floats>("activation_alpha").value_or(Floats{});
    Floats betas = op_->attribute<Floats>("activation_beta").value_or(Floats{});
    const auto take = [](Floats& given, std::optional<float> fallback) {
      if (!fallback || given.empty()) return py::float32(fallback.value_or(0));
      Expr value = py::float32(given.front());
      given.erase(given.begin());
      return value;
    };
    Exprs entries;
    for (const std::string& name : activations_) {
      const auto found = kDefaults.find(name);
      if (found == kDefaults.end()) fail("the activation '{}' is not defined", name);
      entries.push_back(py::tuple({py::str(name), take(alphas, found->second.alpha), take(betas, found->second.beta)}));
    }
    return py::list(entries);
  }

  /// PyTorch's GRU is the one that ONNX calls `linear_before_reset`.
  [[nodiscard]] bool is_native() const {
    const Op& op = *op_;
    return (has_default_activations() || is_relu_rnn()) && !clip_ && variant_ == (cell_->type == "GRU") &&
           !op.has(kLengths) && !op.has(kPeepholes) && op.is_weight(kW) && op.is_weight(kR) &&
           (!op.has(kBias) || op.is_weight(kBias));
  }

  [[nodiscard]] std::int64_t hidden_size() const { return op_->constant(kR)->dims().back(); }

  /// One direction's gates in PyTorch's order. `half` picks the input's or the recurrence's part of the bias.
  [[nodiscard]] LayerTensor gates(std::string name, std::size_t slot, std::int64_t direction,
                                  std::int64_t half = 0) const {
    const Tensor& all = *op_->constant(slot);
    const Tensor one =
        view::slice(all, 0, direction, direction + 1).reshaped({all.dims().begin() + 1, all.dims().end()});
    std::vector<Tensor> parts;
    for (const std::int64_t gate : cell_->gate_order) {
      const std::int64_t begin = ((half * std::ssize(cell_->gate_order)) + gate) * hidden_size();
      parts.push_back(view::slice(one, 0, begin, begin + hidden_size()));
    }
    return {std::move(name) + (direction == 0 ? "_l0" : "_l0_reverse"), op_->node().input(slot),
            LayerTensor::Layout::Other, view::concat(parts, 0)};
  }

  std::optional<Expr> make_layer() {
    Op& op = *op_;
    if (op.rank(kW) != 3 || op.rank(kR) != 3) fail("its weights do not have three axes");
    const std::int64_t rows = hidden_size() * std::ssize(cell_->gate_order);
    const std::int64_t input_size = op.constant(kW)->dims().back();
    if (op.constant(kW)->dims() != Ints{directions_, rows, input_size} ||
        op.constant(kR)->dims() != Ints{directions_, rows, hidden_size()} ||
        (op.has(kBias) && op.constant(kBias)->dims() != Ints{directions_, 2 * rows})) {
      fail("its weights do not fit each other and its direction");
    }
    std::vector<LayerTensor> tensors;
    for (const std::int64_t direction : iota(directions_)) {
      tensors.insert(tensors.end(), {gates("weight_ih", kW, direction), gates("weight_hh", kR, direction)});
      if (op.has(kBias))
        tensors.insert(tensors.end(), {gates("bias_ih", kBias, direction), gates("bias_hh", kBias, direction, 1)});
    }
    const Exprs arguments{input_size,
                          hidden_size(),
                          kw_unless(!is_relu_rnn(), "nonlinearity", py::str("relu")),
                          kw_unless(op.has(kBias), "bias", false),
                          kw_unless(!is_batch_first_, "batch_first", true),
                          kw_unless(directions_ == 1, "bidirectional", true),
                          op.layer_dtype(kW)};
    return op.layer(cell_->helper, py::nn(cell_->type, arguments), tensors);
  }

  void call_layer(const Expr& layer) {
    Op& op = *op_;
    // PyTorch's states have the directions first, whatever the input's layout.
    const auto swapped = [&](const Expr& state) { return is_batch_first_ ? state.method("transpose", {0, 1}) : state; };
    const auto in_order = [&](const Expr& x) {
      return direction_ == "reverse" ? x.method("flip", {is_batch_first_ ? 1 : 0}) : x;
    };
    const auto initial = [&](std::size_t slot, std::size_t other) {
      const Expr state = op.has(slot) ? op.input(slot) : torch("zeros_like", {op.input(other)});
      return is_batch_first_ ? swapped(state).method("contiguous") : state;
    };
    Exprs arguments{in_order(op.input(kX))};
    if (op.has(kInitialH) || op.has(kInitialC)) {
      const Expr h = initial(kInitialH, kInitialC);
      arguments.push_back(cell_->states == 2 ? py::tuple({h, initial(kInitialC, kInitialH)}) : h);
    }
    const Exprs results = op.unpack(layer.call(arguments), 2);
    const Expr y = in_order(results[0]).method("unflatten", {2, py::ints({directions_, hidden_size()})});
    op.result(0, is_batch_first_ ? y : y.method("transpose", {1, 2}));
    const Exprs states = cell_->states == 2 ? op.unpack(results[1], 2) : Exprs{results[1]};
    for (std::size_t i = 0; i < states.size(); ++i) op.result(i + 1, swapped(states[i]));
  }

  Op* op_;
  const Cell* cell_;
  std::string direction_;
  std::int64_t directions_;
  bool is_batch_first_;
  std::optional<double> clip_;
  bool variant_;
  Strings activations_;
};

}  // namespace

void convert_lstm_with(Op& op, std::string_view function, const Expr& input_weights, const Expr& recurrence_weights) {
  Cell cell = lstm_cell();
  cell.helper = function;
  Recurrence(op, cell).call_helper(input_weights, recurrence_weights);
}

void add_recurrent_ops(Registry& registry) {
  for (const Cell& cell :
       {lstm_cell(), Cell{"GRU", "gru", {1, 0, 2}, {"sigmoid", "tanh"}, 1}, Cell{"RNN", "rnn", {0}, {"tanh"}, 1}}) {
    registry.add(cell.type, [cell](Op& op) { Recurrence(op, cell).convert(); });
  }
}

}  // namespace nnferry::pytorch

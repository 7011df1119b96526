#include "nnferry/formats/torch/write/ops/recurrent.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/views.h"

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

const std::vector<Cell>& cells() {
  static const std::vector<Cell> kCells{
      lstm_cell(), {"GRU", "gru", {1, 0, 2}, {"sigmoid", "tanh"}, 1}, {"RNN", "rnn", {0}, {"tanh"}, 1}};
  return kCells;
}

/// The tensors of one layer, with their gates in PyTorch's order. Its W, R and B are the inputs from `first` on.
std::vector<LayerTensor> layer_tensors(const Op& op, const Cell& cell, std::size_t first, std::size_t layer) {
  const Ints& dims = op.constant(first + 1)->dims();
  std::vector<LayerTensor> tensors;
  for (const std::int64_t direction : iota(dims.front())) {
    // `half` picks the input's or the recurrence's part of the bias.
    const auto add = [&](std::string_view name, std::size_t slot, std::int64_t half) {
      const Tensor& all = *op.constant(slot);
      const Tensor one =
          view::slice(all, 0, direction, direction + 1).reshaped({all.dims().begin() + 1, all.dims().end()});
      std::vector<Tensor> parts;
      for (const std::int64_t gate : cell.gate_order) {
        const std::int64_t begin = ((half * std::ssize(cell.gate_order)) + gate) * dims.back();
        parts.push_back(view::slice(one, 0, begin, begin + dims.back()));
      }
      tensors.push_back({fmt::format("{}_l{}{}", name, layer, direction == 0 ? "" : "_reverse"), op.node().input(slot),
                         LayerTensor::Layout::Other, view::concat(parts, 0)});
    };
    add("weight_ih", first, 0);
    add("weight_hh", first + 1, 0);
    if (!op.has(first + 2)) continue;
    add("bias_ih", first + 2, 0);
    add("bias_hh", first + 2, 1);
  }
  return tensors;
}

/// A stack of layers that `recover_idioms` found, which is just what PyTorch's module computes.
/// Where `nnferry::Recurrent` has its first weight.
constexpr std::size_t kFirst = 3;

std::optional<Expr> quantized_stack(Op& op) {
  op.ignore({"nonlinearity"});
  const Ints& dims = op.constant(kFirst)->dims();
  const auto spread = [&](std::size_t slot, double shift) {
    const Floats given = op.constant(slot)->floats();
    Floats all(dims[0] * dims[2]);
    for (std::size_t i = 0; i < all.size(); ++i) all[i] = given[i * given.size() / all.size()] - shift;
    return Tensor::from_floats(DType::Float32, {dims[0], dims[2]}, all);
  };
  std::vector<LayerTensor> tensors;
  for (std::size_t i = 0; const std::string name : {"weight_ih", "weight_hh"}) {
    const Tensor& levels = *op.constant(kFirst + i);
    const auto add = [&](const std::string& entry, Tensor tensor) {
      tensors.push_back({entry, op.node().input(kFirst + i), LayerTensor::Layout::Other, std::move(tensor), entry});
    };
    add(name, view::recenter(levels, DType::Int8));
    add(name + "_scale", spread(kFirst + 3 + (2 * i), 0));
    add(name + "_zero_point", spread(kFirst + 4 + (2 * i), is_unsigned(levels.dtype()) ? 128 : 0));
    ++i;
  }
  if (op.has(kFirst + 2)) tensors.push_back({"bias", op.node().input(kFirst + 2)});
  const Exprs options{dims[1], dims[2] / 4, kw_unless(op.has(kFirst + 2), "bias", false),
                      kw_unless(!op.flag("batch_first"), "batch_first", true),
                      kw_unless(dims[0] == 1, "bidirectional", true)};
  return op.emitter().state().layer(op.node(), "lstm", helper("DynamicQuantizedLSTM", options), tensors);
}

std::optional<Expr> float_stack(Op& op, const Cell& cell) {
  std::vector<LayerTensor> tensors;
  std::size_t count = 0;
  for (std::size_t slot = kFirst; slot == kFirst || op.has(slot); slot += 3) {
    const auto fits = [&](std::size_t each, std::int64_t rank) {
      return op.constant(each) != nullptr && op.rank(each) == rank;
    };
    if (!fits(slot, 3) || !fits(slot + 1, 3) || (op.has(slot + 2) && !fits(slot + 2, 2)))
      fail("its weights are not constant");
    std::ranges::move(layer_tensors(op, cell, slot, count++), std::back_inserter(tensors));
  }
  const Exprs options{op.constant(kFirst)->dims().back(),
                      op.constant(kFirst + 1)->dims().back(),
                      kw_unless(count == 1, "num_layers", count),
                      kw_unless(op.choice("nonlinearity", {"tanh", "relu"}) == "tanh", "nonlinearity", py::str("relu")),
                      kw_unless(op.has(kFirst + 2), "bias", false),
                      kw_unless(!op.flag("batch_first"), "batch_first", true),
                      kw_unless(op.constant(kFirst)->dims().front() == 1, "bidirectional", true),
                      op.layer_dtype(kFirst)};
  return op.layer(cell.helper, py::nn(cell.type, options), tensors);
}

void convert_stack(Op& op) {
  const std::string type = op.choice("cell", {"LSTM", "GRU", "RNN", "DynamicQuantizeLSTM"});
  const bool is_quantized = type == "DynamicQuantizeLSTM";
  const Cell& cell = *std::ranges::find(cells(), is_quantized ? "LSTM" : type, &Cell::type);
  const std::optional<Expr> layer = is_quantized ? quantized_stack(op) : float_stack(op, cell);
  if (!layer) fail("its weights are needed in two layouts; pass --flat");

  const auto state = [&](std::size_t slot) {
    return op.has(slot) ? op.input(slot) : torch("zeros_like", {op.input(3 - slot)});
  };
  Exprs arguments{op.input()};
  if (op.has(1) || op.has(2)) arguments.push_back(cell.states == 2 ? py::tuple({state(1), state(2)}) : state(1));
  const Exprs results = op.unpack(layer->call(arguments), 2);
  op.result(results[0]);
  const Exprs states = cell.states == 2 ? op.unpack(results[1], 2) : Exprs{results[1]};
  for (std::size_t i = 0; i < states.size(); ++i) op.result(i + 1, states[i]);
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
    if (const std::optional<Expr> layer = is_native() ? make_layer() : std::nullopt) {
      call_layer(*layer);
    } else if (const std::optional<Expr> own = has_own_weights() ? make_own_layer() : std::nullopt) {
      Exprs arguments{op_->input(kX)};
      for (std::size_t slot = kLengths; const char* name : {"lengths", "h", "c"}) {
        arguments.push_back(kw_unless(!op_->has(slot), name, op_->input(slot)));
        ++slot;
      }
      op_->results(own->call(arguments), cell_->states + 1);
    } else {
      call_helper(op_->input(kW), op_->input(kR));
    }
  }

  void call_helper(const Expr& w, const Expr& r) {
    Op& op = *op_;
    Exprs arguments{op.input(kX), w, r, op.input(kBias), op.input(kLengths), op.input(kInitialH)};
    if (cell_->states == 2) arguments.insert(arguments.end(), {op.input(kInitialC), op.input(kPeepholes)});
    std::ranges::move(options(), std::back_inserter(arguments));
    op.results(helper(cell_->helper, arguments), cell_->states + 1);
  }

 private:
  /// For a helper, or for a layer from `ops.py`.
  [[nodiscard]] Exprs options() const {
    return {kw_unless(direction_ != "reverse", "reverse", true), kw_unless(!is_batch_first_, "batch_first", true),
            kw_unless(has_default_activations(), "activations", activation_list()),
            kw_unless(!clip_, "clip", py::float32(clip_.value_or(0))),
            kw_unless(!variant_, cell_->type == "GRU" ? "linear_before_reset" : "input_forget", true)};
  }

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
    // A layer of another type than the module's is called through a function, which takes no packed sequence.
    const bool can_pack = direction_ != "reverse" && op.dtype() == op.emitter().facts().float_type;
    return (has_default_activations() || is_relu_rnn()) && !clip_ && variant_ == (cell_->type == "GRU") &&
           !op.has(kPeepholes) && !(op.has(kLengths) && !can_pack) && has_own_weights();
  }

  [[nodiscard]] bool has_own_weights() const {
    return std::ranges::all_of(std::array{kW, kR, kBias, kPeepholes},
                               [this](std::size_t slot) { return !op_->has(slot) || op_->is_weight(slot); });
  }

  [[nodiscard]] std::int64_t hidden_size() const { return op_->constant(kR)->dims().back(); }

  /// The input's and the state's size.
  [[nodiscard]] Exprs checked_sizes() const {
    const Op& op = *op_;
    if (op.rank(kW) != 3 || op.rank(kR) != 3) fail("its weights do not have three axes");
    const std::int64_t rows = hidden_size() * std::ssize(cell_->gate_order);
    const std::int64_t input_size = op.constant(kW)->dims().back();
    if (op.constant(kW)->dims() != Ints{directions_, rows, input_size} ||
        op.constant(kR)->dims() != Ints{directions_, rows, hidden_size()} ||
        (op.has(kBias) && op.constant(kBias)->dims() != Ints{directions_, 2 * rows}) ||
        (op.has(kPeepholes) && op.constant(kPeepholes)->dims() != Ints{directions_, 3 * hidden_size()})) {
      fail("its weights do not fit each other and its direction");
    }
    return {input_size, hidden_size()};
  }

  std::optional<Expr> make_own_layer() {
    Op& op = *op_;
    Exprs arguments = checked_sizes();
    arguments.insert(arguments.end(),
                     {kw_unless(op.has(kBias), "bias", false), kw_unless(!op.has(kPeepholes), "peepholes", true),
                      kw_unless(directions_ == 1, "bidirectional", true), op.layer_dtype(kW)});
    std::ranges::move(options(), std::back_inserter(arguments));
    std::vector<LayerTensor> tensors{{"weight_ih", op.node().input(kW)}, {"weight_hh", op.node().input(kR)}};
    if (op.has(kBias)) tensors.push_back({"bias", op.node().input(kBias)});
    if (op.has(kPeepholes)) tensors.push_back({"peepholes", op.node().input(kPeepholes)});
    return op.layer(cell_->helper, helper(cell_->type, arguments), tensors);
  }

  std::optional<Expr> make_layer() {
    Op& op = *op_;
    const Exprs sizes = checked_sizes();
    const std::vector<LayerTensor> tensors = layer_tensors(op, *cell_, kW, 0);
    const Exprs arguments{sizes[0],
                          sizes[1],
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
    if (op.has(kLengths)) arguments = {layer, arguments[0], op.input(kLengths)};
    if (op.has(kInitialH) || op.has(kInitialC)) {
      const Expr h = initial(kInitialH, kInitialC);
      arguments.push_back(cell_->states == 2 ? py::tuple({h, initial(kInitialC, kInitialH)}) : h);
    }
    const Exprs results = op.unpack(op.has(kLengths) ? helper("run_packed", arguments) : layer.call(arguments), 2);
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

void add_recurrent_ops(Converters& registry) {
  for (const Cell& cell : cells()) registry.add(cell.type, [&cell](Op& op) { Recurrence(op, cell).convert(); });
  registry.add("nnferry::Recurrent", convert_stack);
}

}  // namespace nnferry::pytorch

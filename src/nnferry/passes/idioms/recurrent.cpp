// ONNX has one recurrent layer to a node, with an axis for the directions. PyTorch has the whole stack in one module.
//
// `nnferry::Recurrent` takes the input, the first states, and then W, R and B of each layer. It gives what the module
// does.

#include <algorithm>
#include <unordered_map>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"
#include "nnferry/passes/normalize/cleanup.h"

namespace nnferry::idioms {
namespace {

enum Slot : std::uint8_t { kX, kW, kR, kBias, kLengths, kInitialH, kInitialC, kPeepholes };

struct Layer {
  Node* node;
  Value* result;  ///< As [time, batch, features], or as [batch, time, features].
  bool gives_batch_first;
};

std::int64_t directions_of(const Node& node) {
  return node.attributes.text("direction", "") == "bidirectional" ? 2 : 1;
}
/// Its weights are transposed, and their scales and zero points follow its other inputs.
bool is_quantized(const Node& node) { return is(&node, "com.microsoft::DynamicQuantizeLSTM"); }
bool is_lstm(const Node& node) { return node.is("LSTM") || is_quantized(node); }

Ints dims_of_weight(const Node& node, std::size_t slot) {
  Ints dims = node.input(slot)->constant->dims();
  if (is_quantized(node)) std::swap(dims[1], dims[2]);
  return dims;
}

std::int64_t hidden_size(const Node& node) { return dims_of_weight(node, kR).back(); }
std::size_t state_count(const Node& node) { return is_lstm(node) ? 2 : 1; }

/// `tanh` or `relu`, if PyTorch's module has these activations.
std::optional<std::string> nonlinearity(const Node& node) {
  const Strings given = node.attributes.get<Strings>("activations").value_or(Strings{});
  const auto repeats = [&](const Strings& usual) {
    if (given.size() != usual.size() * directions_of(node)) return false;
    return std::ranges::all_of(iota(std::ssize(given)),
                               [&](std::size_t i) { return given[i] == usual[i % usual.size()]; });
  };
  if (node.is("RNN") && repeats({"Relu"})) return "relu";
  const bool is_usual = given.empty() || (node.is("RNN") && repeats({"Tanh"})) ||
                        (node.is("GRU") && repeats({"Sigmoid", "Tanh"})) ||
                        (is_lstm(node) && repeats({"Sigmoid", "Tanh", "Tanh"}));
  return is_usual ? std::optional<std::string>("tanh") : std::nullopt;
}

bool is_native(const Node& node) {
  if ((!is_lstm(node) && !is_any(&node, {"GRU", "RNN"})) || node.input(kX)->type.rank() != 3) return false;
  const Attributes& attributes = node.attributes;
  const std::string direction = attributes.text("direction", "forward");
  if (attributes.has("clip") || attributes.integer("layout", 0) != 0 || attributes.integer("input_forget", 0) != 0 ||
      (direction != "forward" && direction != "bidirectional") || !nonlinearity(node) ||
      (node.is("GRU") && attributes.integer("linear_before_reset", 0) == 0) || node.input(kLengths) != nullptr ||
      node.input(kPeepholes) != nullptr) {
    return false;
  }
  const auto is_own = [&](const Value* value, std::int64_t rank) {
    return (value->is_weight || is_quantized(node)) && value->constant && value->uses().size() == 1 &&
           value->constant->rank() == rank;
  };
  if (!is_own(node.input(kW), 3) || !is_own(node.input(kR), 3)) return false;
  const std::int64_t rows = hidden_size(node) * (is_lstm(node) ? 4 : (node.is("GRU") ? 3 : 1));
  const std::int64_t directions = directions_of(node);
  const Value* bias = node.input(kBias);
  for (std::size_t slot = kPeepholes + 1; slot < node.inputs().size(); ++slot) {
    const std::optional<Tensor>& list = node.input(slot)->constant;
    if (!list || (list->size() != directions && list->size() != directions * rows)) return false;
  }
  return dims_of_weight(node, kR) == Ints{directions, rows, hidden_size(node)} &&
         dims_of_weight(node, kW) == Ints{directions, rows, dims_of_weight(node, kW).back()} &&
         (bias == nullptr || (is_own(bias, 2) && bias->constant->dims() == Ints{directions, 2 * rows}));
}

/// Follows the node's first output to where its directions are merged into the features.
std::optional<Layer> layer_of(Node& node) {
  if (!is_native(node)) return std::nullopt;
  if (!is_used(node.output())) return Layer{&node, nullptr, false};
  Ints axes{0, 1, 2, 3};  // Time, direction, batch, features.
  const Node* user = node.output()->sole_user();
  if (is(user, "Transpose")) {
    axes = permutation_of(*user, 4);
    user = user->output()->sole_user();
  }
  if (user == nullptr || !keeps_element_order(*user) || &user->graph() != &node.graph()) return std::nullopt;
  if (user->input(0)->type.rank() != 4 || (directions_of(node) == 2 && axes[2] != 1)) return std::nullopt;
  const Shape& shape = *user->input(0)->type.shape;
  Shape merged;
  for (std::size_t i = 0; i < 3; ++i) {
    if (axes[i] != 1) merged.push_back(shape[i]);
  }
  merged.emplace_back(directions_of(node) * hidden_size(node));
  if (axes[3] != 3 || user->output()->type.shape != merged) return std::nullopt;
  std::erase(axes, 1);
  return Layer{&node, user->output(), axes[0] == 2};
}

bool is_zero(const Value* state) { return state == nullptr || uniform_value(*state) == 0; }

bool swaps_time_and_batch(const Node* node) {
  return is(node, "Transpose") && node->attributes.get<Ints>("perm") == Ints{1, 0, 2};
}

class Stacker {
 public:
  explicit Stacker(Graph& graph) : graph_(&graph) {
    for (const Node& node : graph.nodes()) places_.try_emplace(&node, std::ssize(places_));
  }

  void run() {
    std::vector<std::vector<Layer>> stacks;
    std::unordered_map<const Value*, std::size_t> open;
    for (Node& node : graph_->nodes()) {
      const std::optional<Layer> layer = layer_of(node);
      if (!layer) continue;
      const auto below = open.find(node.input(kX));
      const bool continues = below != open.end() && can_follow(stacks[below->second], node);
      const std::size_t index = continues ? below->second : stacks.size();
      if (!continues) stacks.emplace_back();
      stacks[index].push_back(*layer);
      if (layer->result != nullptr && !layer->gives_batch_first) open[layer->result] = index;
    }
    for (const std::vector<Layer>& stack : stacks) replace(stack);
  }

 private:
  [[nodiscard]] bool can_follow(const std::vector<Layer>& stack, const Node& next) const {
    constexpr std::size_t kTallest = 64;
    const Node& first = *stack.front().node;
    if (stack.size() == kTallest || next.input(kX)->sole_user() != &next || next.op != first.op || is_quantized(next) ||
        next.origin->scope != first.origin->scope || nonlinearity(next) != nonlinearity(first) ||
        next.input(kR)->constant->dims() != first.input(kR)->constant->dims() ||
        next.input(kW)->constant->dims().back() != directions_of(first) * hidden_size(first) ||
        (next.input(kBias) == nullptr) != (first.input(kBias) == nullptr)) {
      return false;
    }
    for (const std::size_t slot : {kInitialH, kInitialC}) {
      if ((next.input(slot) == nullptr) != (first.input(slot) == nullptr)) return false;
    }
    // The stack runs where its last layer did, so no last state may be needed before that.
    const auto comes_later = [&](const Use& use) {
      return use.node == &graph_->sink() || (places_.contains(use.node) && places_.at(use.node) > places_.at(&next));
    };
    return std::ranges::all_of(stack, [&](const Layer& layer) {
      return std::ranges::all_of(Values{layer.node->output(1), layer.node->output(2)}, [&](const Value* state) {
        return state == nullptr || std::ranges::all_of(state->uses(), comes_later);
      });
    });
  }

  static Value* first_state(const std::vector<Layer>& stack, std::size_t slot, Builder& b) {
    Values parts;
    for (const Layer& layer : stack) parts.push_back(layer.node->input(slot));
    if (std::ranges::all_of(parts, is_zero)) return nullptr;
    if (parts.size() == 1) return parts[0];
    Value* all = b.concat(parts);
    all->type = stacked_type(parts[0]->type, stack);
    return all;
  }

  static Type stacked_type(Type type, const std::vector<Layer>& stack) {
    if (type.rank() == 3) type.shape->front() = directions_of(*stack[0].node) * std::ssize(stack);
    return type;
  }

  static void replace(const std::vector<Layer>& stack) {
    const Node& first = *stack.front().node;
    Node& last = *stack.back().node;
    Builder b(last.graph(), &last, first.origin);
    Value* x = first.input(kX);
    Value* result = stack.back().result;
    const Node* after = result != nullptr ? result->sole_user() : nullptr;
    bool wants_batch_first = stack.back().gives_batch_first;
    const bool is_batch_first = swaps_time_and_batch(x->producer());
    if (is_batch_first) x = x->producer()->input(0);
    if (swaps_time_and_batch(after)) {
      result = after->output();
      wants_batch_first = !wants_batch_first;
    }

    Values inputs{x, first_state(stack, kInitialH, b), first_state(stack, kInitialC, b)};
    for (const Layer& layer : stack)
      inputs.insert(inputs.end(), {layer.node->input(kW), layer.node->input(kR), layer.node->input(kBias)});
    if (is_quantized(first)) inputs.insert(inputs.end(), first.inputs().begin() + kPeepholes + 1, first.inputs().end());
    const Attributes attributes{
        {"cell", first.op}, {"nonlinearity", *nonlinearity(first)}, {"batch_first", std::int64_t{is_batch_first}}};
    const Node& node = b.node("nnferry::Recurrent", inputs, attributes, 1 + state_count(first));

    if (result != nullptr) {
      Value* y = node.output();
      y->type = result->type;
      if (wants_batch_first != is_batch_first) {
        std::swap((*y->type.shape)[0], (*y->type.shape)[1]);
        y = b.op("Transpose", {y}, {{"perm", Ints{1, 0, 2}}});
        y->type = result->type;
      }
      y->name = result->name;
      result->replace_uses_with(y);
    }
    const std::int64_t directions = directions_of(first);
    for (std::size_t slot = 1; slot <= state_count(first); ++slot) {
      for (std::int64_t start = 0; const Layer& layer : stack) {
        Value* old = layer.node->output(slot);
        start += directions;
        if (!is_used(old)) continue;
        Value* state = node.output(slot);
        state->type = stacked_type(old->type, stack);
        if (stack.size() > 1)
          state = b.op("Slice", {state, b.ints({start - directions}), b.ints({start}), b.ints({0})});
        state->type = old->type;
        state->name = old->name;
        old->replace_uses_with(state);
      }
    }
  }

  Graph* graph_;
  std::unordered_map<const Node*, std::int64_t> places_;
};

}  // namespace

void stack_recurrent_layers(Graph& graph) {
  for_each_graph(graph, [](Graph& each) {
    if (std::ranges::any_of(each.nodes(), is_native)) Stacker(each).run();
  });
}

}  // namespace nnferry::idioms

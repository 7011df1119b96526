// Undoes the transpositions that wrap each convolution of a model that was made for channels-last.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

template <typename Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Ints& order) {
  std::vector<Item> result;
  for (const std::int64_t axis : order) result.push_back(items[axis]);
  return result;
}

Ints inverse_of(const Ints& order) {
  Ints inverse(order.size());
  for (const std::int64_t axis : iota(std::ssize(order))) inverse[order[axis]] = axis;
  return inverse;
}

bool is_reduction(const Node& node) { return node.domain.empty() && node.op.starts_with("Reduce"); }

/// How many of its first inputs a node that works in any layout has in that layout. 0 for any other node.
std::size_t laid_out_inputs(const Node& node) {
  if (is_any(&node, {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Sum", "Mean", "Where", "Concat", "PRelu",
                     "Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual", "And", "Or"})) {
    return node.inputs().size();
  }
  if (is_any(&node,
             {"Relu",      "LeakyRelu",   "Elu",     "Selu",    "Celu",       "Gelu",     "Swish",         "Mish",
              "HardSwish", "HardSigmoid", "Sigmoid", "Tanh",    "Softplus",   "Softsign", "Exp",           "Log",
              "Sqrt",      "Reciprocal",  "Neg",     "Abs",     "Erf",        "Not",      "Floor",         "Ceil",
              "Round",     "Clip",        "Cast",    "Softmax", "LogSoftmax", "Split",    "nnferry::Round"})) {
    return 1;
  }
  const auto is_fixed = [&](std::size_t slot) { return node.input(slot) != nullptr && node.input(slot)->constant; };
  if (node.is("Slice")) return slice_axes(node) ? 1 : 0;
  if (node.is("Pad")) return is_fixed(1) && (node.input(3) == nullptr || is_fixed(3)) ? 1 : 0;
  if (is_reduction(node))
    return !constant_ints(node.input(1)).value_or(Ints()).empty() && node.attributes.integer("keepdims", 1) != 0 ? 1
                                                                                                                 : 0;
  if (node.is("QuantizeLinear") || node.is("DequantizeLinear"))
    return node.input(1)->type.rank() == 0 && !is_fixed(0) ? 1 : 0;
  return 0;
}

/// Lets a node work on inputs whose axis `order[i]` is what was axis `i`.
void move_axes(Node& node, const Ints& order) {
  const auto moved = [&](std::int64_t axis) { return order[normalize_axis(axis, std::ssize(order))]; };
  const auto move_list = [&](std::size_t slot, Ints axes) {
    std::ranges::transform(axes, axes.begin(), moved);
    node.set_input(slot, Builder(node).ints(axes));
  };
  if (is_any(&node, {"Concat", "Split", "Softmax", "LogSoftmax"})) {
    node.attributes.set("axis", moved(node.attributes.integer("axis", node.op.ends_with("Softmax") ? -1 : 0)));
  } else if (node.is("Slice")) {
    move_list(3, *slice_axes(node));
  } else if (node.is("Pad")) {
    move_list(3, constant_ints(node.input(3)).value_or(iota(std::ssize(order))));
  } else if (is_reduction(node)) {
    move_list(1, *constant_ints(node.input(1)));
  }
}

bool is_number(const Value& value) { return value.constant && value.constant->size() == 1; }

/// Neighbouring nodes that work in any layout, on tensors of one rank.
class Region {
 public:
  /// Takes its nodes out of `free`.
  Region(Node& seed, Ints order, std::unordered_set<const Node*>& free)
      : order_(std::move(order)), inverse_(inverse_of(order_)) {
    const auto take = [&](Node* node) {
      if (!free.contains(node) || node->output()->type.rank() != std::ssize(order_)) return;
      free.erase(node);
      members_.insert(node);
      nodes_.push_back(node);
    };
    take(&seed);
    for (std::size_t next = 0; next < nodes_.size(); ++next) {  // NOLINT(modernize-loop-convert): it grows.
      const Node& node = *nodes_[next];
      for (std::size_t slot = 0; slot < laid_out_inputs(node); ++slot) take(node.input(slot)->producer());
      for (const Value* output : node.outputs()) {
        for (const Use& use : output->uses()) {
          if (free.contains(use.node) && use.slot < laid_out_inputs(*use.node)) take(use.node);
        }
      }
    }
  }

  /// Whether the other layout needs fewer transpositions, and leaves every named weight as it is.
  [[nodiscard]] bool gains() const {
    std::int64_t gain = 0;
    std::unordered_set<const Value*> seen;
    for (const Node* node : nodes_) {
      for (std::size_t slot = 0; slot < laid_out_inputs(*node); ++slot) {
        const Value& input = *node->input(slot);
        if (members_.contains(input.producer()) || is_number(input) || !seen.insert(&input).second) continue;
        if (input.constant && (input.role != Role::Unstated || input.uses().size() > 1)) return false;
        if (!input.constant) gain += is_transpose(input.producer(), order_) ? 1 : -1;
        if (!input.constant && input.type.rank() != std::ssize(order_)) return false;
      }
      for (const Value* output : node->outputs()) {
        bool needs_old_layout = false;
        for (const Use& use : output->uses()) {
          if (is_transpose(use.node, inverse_)) ++gain;
          needs_old_layout = needs_old_layout || (!is_inside(use) && !is_transpose(use.node, inverse_));
        }
        gain -= needs_old_layout ? 1 : 0;
      }
    }
    return gain > 0;
  }

  void flip() {
    for (Node* node : nodes_) {
      Builder b(*node);
      for (std::size_t slot = 0; slot < laid_out_inputs(*node); ++slot) {
        Value* input = node->input(slot);
        if (members_.contains(input->producer()) || is_number(*input)) continue;
        if (input->type.rank() < std::ssize(order_)) {
          Shape shape = *input->type.shape;
          shape.insert(shape.begin(), order_.size() - shape.size(), 1);
          input = b.op("Reshape", {input, b.ints(*static_values(shape))});
          input->type = Type::tensor(node->input(slot)->type.dtype, shape);
        }
        node->set_input(slot, transposed(b, input, inverse_));
      }
    }
    for (Node* node : nodes_) {
      move_axes(*node, order_);
      for (Value* output : node->outputs()) {
        const std::vector<Use> uses = output->uses();
        output->type.shape = permuted(*output->type.shape, inverse_);
        Builder b = Builder::after(*node);
        Value* restored = nullptr;
        for (const Use& use : uses) {
          if (is_inside(use)) continue;
          if (restored == nullptr) restored = transposed(b, output, order_);
          use.node->set_input(use.slot, restored);
        }
      }
    }
  }

 private:
  static bool is_transpose(const Node* node, const Ints& order) {
    return is(node, "Transpose") && node->attributes.get<Ints>("perm") == order;
  }

  static Value* transposed(Builder& b, Value* x, const Ints& order) {
    Value* result = b.op("Transpose", {x}, {{"perm", order}});
    result->type = Type::tensor(x->type.dtype, permuted(*x->type.shape, order));
    return result;
  }

  [[nodiscard]] bool is_inside(const Use& use) const {
    return members_.contains(use.node) && use.slot < laid_out_inputs(*use.node);
  }

  Ints order_;  ///< That of the transpositions on the way in.
  Ints inverse_;
  std::vector<Node*> nodes_;
  std::unordered_set<const Node*> members_;
};

/// Whether a node can be part of a region: all that it takes and gives in a layout has its rank, or is a constant.
bool can_flip(const Node& node) {
  const std::size_t count = laid_out_inputs(node);
  const std::optional<std::int64_t> rank =
      count > 0 && node.output() != nullptr ? node.output()->type.rank() : std::nullopt;
  const auto has_rank = [&](const Value* value) {
    return value != nullptr && value->type.rank() == rank && !value->elements;
  };
  return rank >= 3 && std::ranges::all_of(node.outputs(), has_rank) &&
         std::all_of(node.inputs().begin(), node.inputs().begin() + count,
                     [&](const Value* input) { return input->constant || has_rank(input); });
}

}  // namespace

void unwrap_layouts(Graph& graph) {
  // A nested graph may hold nodes that are meant for other shapes, so only the main one is looked at.
  std::unordered_set<const Node*> free;
  std::vector<std::pair<Node*, Ints>> seeds;
  for (Node& node : graph.nodes()) {
    if (!can_flip(node)) continue;
    free.insert(&node);
    for (std::size_t slot = 0; slot < laid_out_inputs(node); ++slot) {
      const Node* source = node.input(slot)->producer();
      if (is(source, "Transpose")) seeds.emplace_back(&node, permutation_of(*source, *node.output()->type.rank()));
    }
  }
  for (const auto& [node, order] : seeds) {
    Region region(*node, order, free);
    if (region.gains()) region.flip();
  }
}

}  // namespace nnferry::idioms

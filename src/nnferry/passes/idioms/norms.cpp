// Normalisations that are spelled out. Each first becomes a bare norm, which then takes in its weight and its bias.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

constexpr std::string_view kLayerNorm = "nnferry::LayerNorm";
constexpr std::string_view kRmsNorm = "nnferry::RMSNorm";
constexpr std::string_view kGroupNorm = "nnferry::GroupNorm";

Pattern mean(const Pattern& x) { return op("ReduceMean", {x}); }
Pattern centred() { return op("Sub", {"x", mean("x")}); }
Pattern mean_square(const Pattern& x) { return op("Add", {mean(product(1, {x, x})), scalar("epsilon")}); }
Pattern deviation(const Pattern& x) { return op("Sqrt", {mean_square(x)}); }

Pattern inverse_deviation(const Pattern& x) {
  return either({op("Reciprocal", {deviation(x)}), op("Div", {1.0, deviation(x)}), op("Pow", {mean_square(x), -0.5})});
}

Pattern normalized(const Pattern& x) {
  return either({op("Div", {x, deviation(x)}), op("Mul", {x, inverse_deviation(x)})});
}

/// How many of the last axes a mean is taken over. Empty if it takes any others, or drops them.
std::optional<std::int64_t> trailing_axes(const Node& mean) {
  std::optional<Ints> axes = constant_ints(mean.input(1));
  const std::optional<std::int64_t> rank = mean.input(0)->type.rank();
  if (!axes || axes->empty() || mean.attributes.integer("keepdims", 1) == 0) return std::nullopt;
  for (std::int64_t& axis : *axes) axis = axis < 0 || !rank ? -1 - axis : *rank - 1 - axis;
  return std::ranges::is_permutation(*axes, iota(std::ssize(*axes))) ? std::optional(std::ssize(*axes)) : std::nullopt;
}

Value* bare_norm(std::string_view name, const Match& m, Builder& b) {
  const std::vector<const Node*> means = m.all("ReduceMean");
  const std::optional<std::int64_t> count = trailing_axes(*means[0]);
  const auto agrees = [&](const Node* each) { return trailing_axes(*each) == count; };
  if (!count || !std::ranges::all_of(means, agrees) || !m.keeps_rank_of("x")) return nullptr;
  if (!is_trainable(m["x"]->type.dtype) || !(m.number("epsilon") >= 0)) return nullptr;
  const double epsilon = static_cast<float>(m.number("epsilon"));
  if (!is_close(epsilon, m.number("epsilon"), DType::Float32)) return nullptr;
  return b.op(name, {m["x"]}, {{"axis", -*count}, {"epsilon", epsilon}}, m["x"]->type);
}

Value* layer_norm(const Match& m, Builder& b) { return bare_norm(kLayerNorm, m, b); }

/// The weight as a layer holds it, if it has one element for each position of the axes that are normalised.
Value* fitted(Value* weight, const Node& norm, Builder& b) {
  const std::optional<Shape>& shape = norm.input(0)->type.shape;
  const std::int64_t axis = norm.attributes.integer("axis", -1);
  if (!weight->is_weight || !weight->constant || weight->type.dtype != norm.input(0)->type.dtype) return nullptr;
  const Ints& dims = weight->constant->dims();
  if (axis >= 0 || std::ssize(dims) < -axis || std::ssize(dims) > (shape ? std::ssize(*shape) : -axis)) return nullptr;
  const Ints wanted(dims.end() + axis, dims.end());
  // A free size could turn out to be 1, which the weight would broadcast.
  if (!shape || !std::equal(wanted.begin(), wanted.end(), shape->end() + axis)) return nullptr;
  if (dims == wanted) return weight;
  const bool can_reshape = weight->role == Role::Unstated && weight->uses().size() == 1;
  return can_reshape && element_count(wanted) == weight->constant->size() ? b.reshaped(*weight, wanted) : nullptr;
}

Value* with_weight(const Node& norm, Value* weight, Builder& b) {
  Value* scale = fitted(weight, norm, b);
  if (scale == nullptr) return nullptr;
  return b.op(is(&norm, kLayerNorm) ? "LayerNormalization" : "RMSNormalization", {norm.input(0), scale},
              norm.attributes);
}

Value* absorb_weight(const Match& m, Builder& b) { return with_weight(m.node("norm"), m["weight"], b); }

Value* absorb_bias(const Match& m, Builder& b) {
  const Node& norm = m.node("norm");
  if (norm.input(2) != nullptr || !norm.input(1)->is_weight) return nullptr;
  Value* bias = fitted(m["bias"], norm, b);
  if (bias == nullptr || bias->type.shape != norm.input(1)->type.shape) return nullptr;
  return b.as(norm).op("LayerNormalization", {norm.input(0), norm.input(1), bias}, norm.attributes);
}

/// For the forms that multiply by the weight before they are done normalising.
Replacement weighted(std::string_view name) {
  return [name](const Match& m, Builder& b) -> Value* {
    if (!m["weight"]->is_weight) return nullptr;
    Value* y = bare_norm(name, m, b);
    // ONNX has no bare norm.
    if (y != nullptr) y = m.opset() ? with_weight(*y->producer(), m["weight"], b) : b.mul(y, m["weight"]);
    return y != nullptr && m["bias"] != nullptr ? b.add(y, m["bias"]) : y;
  };
}

/// PyTorch's kernels compute in float32 by themselves.
Value* drop_widening(const Match& m, Builder& b) {
  const DType dtype = m["x"]->type.dtype;
  const Node& norm = m.node("norm");
  if (!is_trainable(dtype) || m.result()->type.dtype != dtype || norm.input(0)->type.dtype != DType::Float32)
    return nullptr;
  return bit_width(dtype) == 16 ? b.op(norm.full_name(), {m["x"]}, norm.attributes, m["x"]->type) : nullptr;
}

/// PyTorch's exporters write GroupNorm as an InstanceNormalization of the groups, with made-up ones and zeros.
Value* group_norm(const Match& m, Builder& b) {
  const std::optional<Shape>& shape = m["x"]->type.shape;
  const std::optional<Shape>& grouped = m["grouped"]->type.shape;
  if (!shape || !grouped || shape->size() < 2 || grouped->size() < 3 || m.result()->type.shape != shape) return nullptr;
  const std::int64_t channels = (*shape)[1].value().value_or(0);
  const std::int64_t groups = (*grouped)[1].value().value_or(0);
  if ((*shape)[0] != (*grouped)[0] || groups < 1 || channels < 1 || channels % groups != 0) return nullptr;
  const auto is_made_up = [&](const char* name, double number) {
    return m[name]->role == Role::Unstated && uniform_value(*m[name], true) == number;
  };
  if (!is_made_up("ones", 1) || !is_made_up("zeros", 0)) return nullptr;
  const double epsilon = m.node("norm").attributes.real("epsilon", 1e-5F);
  return b.op(kGroupNorm, {m["x"]}, {{"num_groups", groups}, {"epsilon", epsilon}}, m["x"]->type);
}

/// The weight as GroupNorm holds it, if the value has one element for each channel of `x`.
Value* per_channel(Value* value, const Value& x, Builder& b) {
  const Shape& shape = *x.type.shape;
  Shape wanted(value->type.rank() == std::ssize(shape) ? shape.size() : shape.size() - 1, 1);
  wanted[wanted.size() + 1 - shape.size()] = shape[1];
  if (value->type.shape != wanted) return nullptr;
  if (value->producer() != nullptr && keeps_element_order(*value->producer())) value = value->producer()->input(0);
  if (!value->is_weight || !value->constant) return nullptr;
  if (value->constant->rank() == 1) return value;
  return value->role == Role::Unstated && value->uses().size() == 1 ? b.reshaped(*value, {value->constant->size()})
                                                                    : nullptr;
}

Value* absorb_channel_weights(const Match& m, Builder& b) {
  Value* weight = per_channel(m["weight"], *m["x"], b);
  Value* bias = per_channel(m["bias"], *m["x"], b);
  if (weight == nullptr || bias == nullptr) return nullptr;
  return b.op("GroupNormalization", {m["x"], weight, bias}, m.node("norm").attributes, m["x"]->type);
}

}  // namespace

void add_norm_rules(Rules& rules) {
  rules.add(normalized(centred()), layer_norm);
  rules.add(normalized("x"), [](const Match& m, Builder& b) { return bare_norm(kRmsNorm, m, b); });
  for (const auto& [name, x] : {std::pair(kLayerNorm, centred()), std::pair(kRmsNorm, Pattern("x"))}) {
    rules.add(op("Div", {op("Mul", {x, "weight"}), deviation(x)}), weighted(name));
    rules.add(product(1, {x, inverse_deviation(x), "weight"}), weighted(name));
    rules.add(op("Mul", {normalized(x), "weight"}), weighted(name), Serves::Onnx);
    rules.add(op("Cast", {op(name, {shared("Cast", {"x"})}).as("norm")}), drop_widening);
    rules.add(op("Mul", {op(name, {"x"}).as("norm"), "weight"}), absorb_weight);
  }
  // TensorFlow's: x * gain + (bias - mean * gain).
  const Pattern gain = op("Mul", {inverse_deviation(centred()), "weight"}).as("gain");
  rules.add(op("Add", {op("Mul", {"x", gain}), op("Sub", {"bias", op("Mul", {mean("x"), "gain"})})}),
            weighted(kLayerNorm));
  rules.add(op("Add", {op("LayerNormalization", {"x"}).as("norm"), "bias"}), absorb_bias);

  const Pattern groups = op("InstanceNormalization", {op("Reshape", {"x"}).as("grouped"), "ones", "zeros"});
  rules.add(op("Reshape", {groups.as("norm")}), group_norm);
  rules.add(op("Add", {op("Mul", {op(kGroupNorm, {"x"}).as("norm"), "weight"}), "bias"}), absorb_channel_weights);
}

}  // namespace nnferry::idioms

// Activations that are spelled out in arithmetic.

#include <cmath>
#include <numbers>

#include "nnferry/passes/idioms/facts.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

bool is_function_of_x(const Match& m) { return is_trainable(m["x"]->type.dtype) && m.keeps_rank_of("x"); }

Replacement call(std::string_view name, const Attributes& attributes = {}) {
  return [=](const Match& m, Builder& b) { return is_function_of_x(m) ? b.op(name, {m["x"]}, attributes) : nullptr; };
}

Pattern gelu(const Pattern& sigmoidal) { return product(0.5, {"x", op("Add", {sigmoidal, 1.0})}); }

Pattern tanh_of_cubic() {
  const double root = std::sqrt(2 / std::numbers::pi);
  constexpr double kCubic = 0.044715;
  return op("Tanh", {either({product(root, {op("Add", {"x", product(kCubic, {"x", "x", "x"})})}),
                             product(root, {"x", op("Add", {1.0, product(kCubic, {"x", "x"})})})})});
}

Value* hard_swish(const Match& m, Builder& b) {
  const Attributes& gate = m.node("gate").attributes;
  const bool is_standard = is_close(gate.real("alpha", 0.2), 1.0 / 6, DType::Float32) && gate.real("beta", 0.5) == 0.5;
  return is_standard ? b.op("HardSwish", {m["x"]}) : nullptr;
}

Value* leaky_relu(const Match& m, Builder& b) {
  const double slope = m.number("slope");
  const bool fits = is_function_of_x(m) && slope > 0 && slope < 1 && static_cast<float>(slope) == slope;
  return fits ? b.op("LeakyRelu", {m["x"]}, {{"alpha", slope}}) : nullptr;
}

Value* softmax(const Match& m, Builder& b) {
  const std::optional<std::int64_t> axis = kept_axis(&m.node("sum"));
  return axis && axis == kept_axis(&m.node("max")) ? b.op("Softmax", {m["x"]}, {{"axis", *axis}}) : nullptr;
}

}  // namespace

void add_activation_rules(Rules& rules) {
  rules.add(gelu(op("Erf", {product(1 / std::numbers::sqrt2, {"x"})})), call("Gelu"));
  rules.add(gelu(tanh_of_cubic()), call("Gelu", {{"approximate", std::string("tanh")}}));
  rules.add(op("Mul", {"x", op("Sigmoid", {"x"})}), call("Swish"));
  rules.add(op("Mul", {"x", op("Tanh", {op("Softplus", {"x"})})}), call("Mish"));

  const Pattern ramp = op("Clip", {op("Add", {"x", 3.0}), 0.0, 6.0});
  rules.add(product(1.0 / 6, {"x", ramp}), call("HardSwish"));
  const Replacement gate = call("HardSigmoid", {{"alpha", double{1.0F / 6}}, {"beta", 0.5}});
  const auto gated = [gate](const Match& m, Builder& b) {
    Value* share = gate(m, b);
    return share != nullptr ? b.mul(m["x"], share) : nullptr;
  };
  rules.add(product(1.0 / 6, {"x", ramp}), gated, Serves::Onnx);
  rules.add(product(1.0 / 6, {ramp}), gate);
  rules.add(op("Mul", {"x", op("HardSigmoid", {"x"}).as("gate")}), hard_swish);
  rules.add(op("Max", {"x", op("Mul", {"x", scalar("slope")})}), leaky_relu);

  const Pattern powers = op("Exp", {op("Sub", {"x", op("ReduceMax", {"x"}).as("max")})}).as("powers");
  rules.add(op("Div", {powers, op("ReduceSum", {"powers"}).as("sum")}), softmax);
}

}  // namespace nnferry::idioms

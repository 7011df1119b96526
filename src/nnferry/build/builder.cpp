#include "nnferry/build/builder.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <utility>

#include "nnferry/analysis/fold.h"
#include "nnferry/analysis/inference.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/limits.h"
#include "nnferry/schema/schema.h"

namespace nnferry {
namespace {

/// Uses some values for a while, so that it follows them when folding replaces them.
class Pins {
 public:
  explicit Pins(const Values& values) {
    for (Value* value : values) graph_.add_output(value);
  }
  Pins(const Pins&) = delete;
  Pins& operator=(const Pins&) = delete;
  ~Pins() { graph_.clear_outputs(); }
  [[nodiscard]] Values values() const { return graph_.outputs(); }

 private:
  Graph graph_;
};

/// Whether it holds only sizes and fixed numbers, which no integer type wraps.
bool holds_sizes(const Value* value) {
  return value->elements &&
         std::ranges::all_of(*value->elements, [](const Dim& dim) { return dim.is_static() || dim.at_least(0); });
}

/// Whether it gives the same numbers in any integer type that holds them.
bool is_size_arithmetic(const Node& node) {
  constexpr std::array kNames{"Cast", "Add", "Sub", "Mul", "Div",   "Mod",
                              "Neg",  "Abs", "Max", "Min", "Where", "ReduceProd"};
  return is_rearrangement(node) || std::ranges::count(kNames, node.op) > 0;
}

/// A framework's kernel converts through int32 to the narrower types, so those wrap. Beyond that, machines differ.
std::int64_t truncated(double number, DType dtype) {
  const double bound = bit_width(dtype) < 32 || dtype == DType::Int32 ? 0x1p31 : 0x1p63;
  if (!(std::trunc(number) >= -bound && number < bound)) fail("{} is no {}", number, name_of(dtype));
  return static_cast<std::int64_t>(number);
}

}  // namespace

std::shared_ptr<const Origin> Builder::set_origin(std::shared_ptr<const Origin> origin) {
  return std::exchange(origin_, std::move(origin));
}

Node& Builder::node(std::string_view name, Values inputs, Attributes attributes, std::size_t count) {
  outputs_made_ += count;
  if (outputs_made_ > limits::kExpandedNodes) fail("the model expands to more than {} nodes", limits::kExpandedNodes);
  const std::size_t split = name.rfind("::");
  Node& node = split == std::string_view::npos
                   ? graph_->insert(before_, "", std::string(name))
                   : graph_->insert(before_, std::string(name.substr(0, split)), std::string(name.substr(split + 2)));
  node.origin = origin_;
  node.attributes = std::move(attributes);
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  node.set_inputs(inputs);
  while (node.outputs().size() < count) node.add_output();
  return node;
}

Values Builder::ops(std::string_view name, Values inputs, Attributes attributes, std::size_t count) {
  if (inference_ == nullptr) return node(name, std::move(inputs), std::move(attributes), count).outputs();
  for (const Value* input : inputs) {
    if (input != nullptr && input->type.kind == Type::Kind::Unknown) fail("the type of an operand is not known");
  }
  Node& made = node(name, std::move(inputs), std::move(attributes), count);
  try {
    schema::check(made);
    inference_->infer(made);
  } catch (const Error& error) {
    throw Misfit(fmt::format("as ONNX's {}: {}", name, error.what()));
  }
  for (const Value* output : made.outputs()) {
    if (output->type.kind == Type::Kind::Unknown) throw Misfit(fmt::format("{} does not fit its inputs", name));
    if (output->type.shape && output->type.shape->size() > limits::kRank) fail("its result has too many axes");
  }
  const Pins results(made.outputs());
  // Whether a weight may become a view depends on all its users, and some are still to come.
  const auto is_weight = [](const Value* input) { return input != nullptr && input->is_weight; };
  std::ranges::any_of(made.inputs(), is_weight) ? fold_by_types(made) : fold(made);
  return results.values();
}

Value* Builder::op(std::string_view name, Values inputs, Attributes attributes) {
  Value* result = ops(name, std::move(inputs), std::move(attributes), 1).front();
  if (inference_ == nullptr || result->constant || !holds_sizes(result)) return result;
  // Sizes that are provably equal are computed once.
  std::string key = result->type.to_string();
  for (const Dim& element : result->elements.value()) key += ' ' + element.key();
  return known_.sizes.try_emplace(key, result).first->second;
}

Value* Builder::op(std::string_view name, Values inputs, Attributes attributes, Type type) {
  return opaque(name, std::move(inputs), std::move(attributes), {std::move(type)}).front();
}

Values Builder::opaque(std::string_view name, Values inputs, Attributes attributes, const std::vector<Type>& types) {
  const Node& made = node(name, std::move(inputs), std::move(attributes), types.size());
  for (std::size_t slot = 0; slot < types.size(); ++slot) made.output(slot)->type = types[slot];
  return made.outputs();
}

Value* Builder::reshaped(const Value& constant, Ints dims) {
  Value* value = graph_->add_constant(constant.constant->reshaped(std::move(dims)), constant.name);
  value->role = constant.role;
  value->is_weight = constant.is_weight;
  return value;
}

Value* Builder::numbers(DType dtype, Ints dims, const Floats& values) {
  if (is_float(dtype)) return constant(Tensor::from_floats(dtype, std::move(dims), values));
  if (dtype != DType::Bool && !is_integer(dtype)) fail("it computes with {}, which has no converter", name_of(dtype));
  Ints whole;
  for (const double value : values)
    whole.push_back(dtype == DType::Bool ? std::int64_t{value != 0} : truncated(value, dtype));
  return constant(Tensor::from_ints(dtype, std::move(dims), whole));
}

Value* Builder::scalar_like(Value* like, double value) {
  const DType dtype = like->type.dtype;
  if (is_trainable(dtype) || is_integer(dtype) || dtype == DType::Bool) return scalar(dtype, value);
  return op("CastLike", {scalar(DType::Float64, value), like});
}

Value* Builder::cast(Value* x, DType to) {
  if (x->type.is_tensor() && x->type.dtype == to) return x;
  if (inference_ != nullptr && to == DType::Int64 && x->type.dtype == DType::Int32 && !x->constant) {
    if (Value* wide = widen(x, 0)) return wide;
  }
  return op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}});
}

/// Null unless `x` is made of sizes and constants alone.
Value* Builder::widen(Value* x, int depth) {
  constexpr int kDeepest = 32;
  if (x->constant) return cast(x, DType::Int64);
  const Node* node = x->producer();
  if (node == nullptr || !x->elements || depth > kDeepest || node->outputs().size() != 1 || !is_size_arithmetic(*node))
    return nullptr;
  if (node->is("Cast"))
    return node->input(0)->type.dtype == DType::Int64 && holds_sizes(node->input(0)) ? node->input(0) : nullptr;
  if (const auto found = known_.widened.find(x); found != known_.widened.end()) return found->second;
  Values inputs = node->inputs();
  for (Value*& input : inputs) {
    if (input == nullptr || input->type.dtype != DType::Int32) continue;
    input = widen(input, depth + 1);
    if (input == nullptr) return known_.widened[x] = nullptr;
  }
  return known_.widened[x] = op(node->op, inputs, node->attributes);
}

void postprocess(Node& node, std::size_t slot, const std::function<Value*(Builder&, Value*)>& finish) {
  Value* old = node.output(slot);
  if (old == nullptr) return;
  Value* raw = node.graph().add_value();
  node.set_output(slot, raw);
  Builder builder = Builder::after(node);
  Value* finished = finish(builder, raw);
  finished->name = old->name;
  old->replace_uses_with(finished);
}

}  // namespace nnferry

// A layer takes in what is done to each of its channels after it. Its weight becomes a view, and is never loaded.

#include <algorithm>
#include <cmath>

#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/simplify/steps.h"

namespace nnferry::simplifying {
namespace {

using namespace idioms;

/// `x * scale + shift`, with an element for each channel.
struct Affine {
  Floats scale;
  Floats shift;
};

/// The channels of a layer's result.
struct Channels {
  std::int64_t count;
  std::int64_t trailing;  ///< How many axes follow theirs.
  std::int64_t rank;
};

bool is_own(const Value* value) { return value != nullptr && value->constant && value->uses().size() == 1; }

bool are_all(const Floats& numbers, double number) {
  return std::ranges::count(numbers, number) == std::ssize(numbers);
}

/// Whether float32 holds each with its full precision.
bool are_plain(const Floats& numbers) {
  return std::ranges::all_of(numbers, [](double each) { return std::abs(each) < 1e30; });
}

/// A constant's element for each channel, if it does not vary along another axis.
std::optional<Floats> per_channel(const Value* value, const Channels& channels) {
  std::optional<Floats> numbers = constant_floats(value);
  if (!numbers || value->constant->rank() > channels.rank) return std::nullopt;
  if (numbers->size() == 1) return Floats(channels.count, numbers->front());
  const Ints& dims = value->constant->dims();
  const bool fits = std::ssize(*numbers) == channels.count && std::ssize(dims) > channels.trailing &&
                    dims.end()[-1 - channels.trailing] == channels.count;
  return fits ? numbers : std::nullopt;
}

bool is_inference_norm(const Node& node) {
  return node.is("BatchNormalization") && node.outputs().size() == 1 &&
         node.attributes.integer("training_mode", 0) == 0;
}

std::optional<Affine> affine_of_norm(const Node& norm, const Channels& channels) {
  if (!is_inference_norm(norm) || channels.trailing != channels.rank - 2) return std::nullopt;
  std::vector<Floats> lists;
  for (std::size_t slot = 1; slot <= 4; ++slot) {
    std::optional<Floats> list = constant_floats(norm.input(slot));
    if (!list || std::ssize(*list) != channels.count) return std::nullopt;
    lists.push_back(*std::move(list));
  }
  Affine affine{lists[0], lists[1]};
  for (const std::int64_t i : iota(channels.count)) {
    affine.scale[i] /= std::sqrt(lists[3][i] + norm.attributes.real("epsilon", 1e-5F));
    affine.shift[i] -= lists[2][i] * affine.scale[i];
  }
  return affine;
}

std::optional<Affine> affine_of(const Match& m, const Channels& channels) {
  const Node& node = m.root();
  if (node.is("BatchNormalization")) return affine_of_norm(node, channels);
  std::optional<Floats> numbers = per_channel(m["operand"], channels);
  if (!numbers) return std::nullopt;
  for (double& each : *numbers) each = node.is("Div") ? 1 / each : node.is("Sub") ? -each : each;
  if (node.is("Mul") || node.is("Div")) return Affine{*numbers, Floats(channels.count, 0)};
  return Affine{Floats(channels.count, 1), *numbers};
}

std::optional<Channels> channels_of(const Node& layer) {
  const std::optional<Shape>& shape = layer.output()->type.shape;
  const Value* weight = layer.input(1);
  if (!weight->constant || weight->constant->size() == 0) return std::nullopt;
  const Ints& dims = weight->constant->dims();
  const std::int64_t rank = std::ssize(dims);
  if (layer.is("Conv") && rank > 2) return Channels{dims[0], rank - 2, rank};
  const std::int64_t groups = layer.attributes.integer("group", 1);
  if (layer.is("ConvTranspose") && rank > 2 && groups > 0 && dims[0] % groups == 0)
    return Channels{dims[1] * groups, rank - 2, rank};
  if (!shape || shape->size() < 2) return std::nullopt;
  if (is_inference_norm(layer) && rank == 1) return Channels{dims[0], std::ssize(*shape) - 2, std::ssize(*shape)};
  if (rank != 2 || !is_any(&layer, {"Gemm", "MatMul"})) return std::nullopt;
  return Channels{dims[layer.attributes.integer("transB", 0) != 0 ? 0 : 1], 0, std::ssize(*shape)};
}

Tensor scaled_weight(const Node& layer, const Floats& scale) {
  const Tensor& weight = *layer.input(1)->constant;
  const Ints& dims = weight.dims();
  if (layer.is("ConvTranspose")) {
    const std::int64_t per_group = dims[0] / layer.attributes.integer("group", 1);
    Floats factors;
    for (std::int64_t row = 0; row < (per_group == dims[0] ? 1 : dims[0]); ++row) {
      const auto first = scale.begin() + (row / per_group * dims[1]);
      factors.insert(factors.end(), first, first + dims[1]);
    }
    return view::scale(weight, factors, weight.size() / dims[0] / dims[1]);
  }
  const bool has_columns = is_any(&layer, {"Gemm", "MatMul"}) && layer.attributes.integer("transB", 0) == 0;
  return view::scale(weight, scale, has_columns ? 1 : weight.size() / dims[0]);
}

Value* fold_into_layer(const Match& m, Builder& b) {
  const Node& layer = m.node("layer");
  const DType dtype = m.result()->type.dtype;
  const std::optional<Channels> channels = channels_of(layer);
  // In 16 bits, a scaled weight could leave the type's range.
  if ((dtype != DType::Float32 && dtype != DType::Float64) || !channels || channels->count > limits::kLoadedElements ||
      layer.input(1)->type.dtype != dtype)
    return nullptr;
  const std::optional<Affine> affine = affine_of(m, *channels);
  if (!affine || !are_plain(affine->scale) || !are_plain(affine->shift)) return nullptr;
  Values inputs = layer.inputs();
  inputs.resize(std::max<std::size_t>(inputs.size(), 3));
  Attributes attributes = layer.attributes;
  std::optional<Floats> bias = Floats(channels->count, 0);
  if (inputs[2] != nullptr) bias = per_channel(inputs[2], {channels->count, 0, 2});
  if (!bias) return nullptr;
  const double beta = attributes.take<double>("beta").value_or(1);
  for (const std::int64_t i : iota(channels->count))
    (*bias)[i] = ((*bias)[i] * beta * affine->scale[i]) + affine->shift[i];
  const bool has_bias = inputs[2] != nullptr || !are_all(*bias, 0);
  if (!are_plain(*bias) || (has_bias && layer.is("MatMul") && channels->rank != 2)) return nullptr;

  if (!are_all(affine->scale, 1)) {
    // One with other users would be stored twice.
    if (!is_own(inputs[1]) || inputs[1]->constant->bytes()->depth() >= limits::kViewDepth) return nullptr;
    inputs[1] = b.constant(scaled_weight(layer, affine->scale), inputs[1]->name);
  }
  if (has_bias) {
    const Value* named = inputs[2] != nullptr ? inputs[2] : m.root().input(m["operand"] != nullptr ? 1 : 2);
    inputs[2] = b.constant(Tensor::from_floats(dtype, {channels->count}, *bias), is_own(named) ? named->name : "");
  }
  return b.as(layer).op(has_bias && layer.is("MatMul") ? "Gemm" : layer.op, inputs, attributes, m.result()->type);
}

/// For a summand that is no list of biases.
Value* add_within_gemm(const Match& m, Builder& b) {
  const Node& layer = m.node("layer");
  const auto is_matrix = [&](std::size_t slot) { return layer.input(slot)->type.rank() == 2; };
  const DType dtype = m.result()->type.dtype;
  if (!is_matrix(0) || !is_matrix(1) || layer.input(2) != nullptr || !is_trainable(dtype) || dtype == DType::BFloat16 ||
      !m["operand"]->type.shape || m.result()->type.shape != m["layer"]->type.shape)
    return nullptr;
  Attributes attributes = layer.attributes;
  attributes.erase("beta");
  return b.as(layer).op("Gemm", {layer.input(0), layer.input(1), m["operand"]}, attributes, m.result()->type);
}

Replacement transpose_within_gemm(std::size_t slot) {
  return [slot](const Match& m, Builder& b) -> Value* {
    const Node& layer = m.root();
    const auto is_matrix = [&](std::size_t each) { return layer.input(each)->type.rank() == 2; };
    if (!is_matrix(0) || !is_matrix(1) || m.result()->type.dtype != DType::Float32 ||
        m.node("turned").attributes.get<Ints>("perm").value_or(Ints{1, 0}) != Ints{1, 0})
      return nullptr;
    Values inputs = layer.inputs();
    inputs[slot] = m["x"];
    Attributes attributes = layer.attributes;
    const std::string_view flag = slot == 0 ? "transA" : "transB";
    attributes.set(flag, std::int64_t{attributes.integer(flag, 0) == 0 ? 1 : 0});
    return b.op("Gemm", inputs, attributes, m.result()->type);
  };
}

}  // namespace

void add_layer_rules(Rules& rules) {
  const Pattern product = either({op("Gemm", {}), op("MatMul", {})});
  const Pattern layer =
      either({op("Conv", {}), op("ConvTranspose", {}), product, op("BatchNormalization", {})}).as("layer");
  rules.add(op("BatchNormalization", {layer}), fold_into_layer);
  for (const std::string_view name : {"Add", "Sub", "Mul", "Div"})
    rules.add(op(name, {layer, "operand"}), fold_into_layer);
  rules.add(op("Add", {product.as("layer"), "operand"}), add_within_gemm);
  const Pattern turned = op("Transpose", {"x"}).as("turned");
  for (const std::string_view name : {"Gemm", "MatMul"}) {
    rules.add(op(name, {turned}), transpose_within_gemm(0));
    rules.add(op(name, {"other", turned}), transpose_within_gemm(1));
  }
}

}  // namespace nnferry::simplifying

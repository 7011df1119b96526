// ONNX Runtime's quantized operators, as standard ones.

#include <algorithm>
#include <cmath>

#include "nnferry/analysis/provenance.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/passes/opset/unfusing.h"

namespace nnferry::opset {
namespace {

/// An integer product as real numbers, given the scales of its two operands.
Value* rescaled(Builder& b, Value* product, Value* left_scale, Value* right_scale) {
  const auto as_float = [&](Value* x) { return b.cast(x, DType::Float32); };
  Value* real = as_float(product);
  return b.mul(real, b.mul(as_float(left_scale), as_float(right_scale)));
}

Values dynamic_quantize_mat_mul(Builder& b, Node& node) {
  const Values quantized = b.node("DynamicQuantizeLinear", {node.input(0)}, {}, 3).outputs();
  Value* product = b.op("MatMulInteger", {quantized[0], node.input(1), quantized[2], node.input(3)});
  return {plus(b, rescaled(b, product, quantized[1], node.input(2)), node.input(4))};
}

Values mat_mul_integer_to_float(Builder& b, Node& node) {
  Value* product = b.op("MatMulInteger", {node.input(0), node.input(1), node.input(4), node.input(5)});
  return {
      plus(b, b.op("CastLike", {rescaled(b, product, node.input(2), node.input(3)), node.input(2)}), node.input(6))};
}

Values standard_quantizer(Builder& b, Node& node) { return {b.op(node.op, node.inputs(), take(node, {"axis"}))}; }

/// The input in `slot` as real numbers. Its scale and its zero point follow it.
Value* dequantized(Builder& b, const Node& node, std::size_t slot) {
  return b.op("DequantizeLinear", {node.input(slot), node.input(slot + 1), node.input(slot + 2)});
}

/// `y` in the type of the first input, by the scale in `slot` and the zero point after it.
Value* requantized(Builder& b, const Node& node, Value* y, std::size_t slot) {
  if (node.input(slot + 1) != nullptr) return b.op("QuantizeLinear", {y, node.input(slot), node.input(slot + 1)});
  const auto dtype = static_cast<std::int64_t>(node.input(0)->type.dtype);
  return b.op("QuantizeLinear", {y, node.input(slot)}, {{"output_dtype", dtype}});
}

/// In the form that becomes a quantized layer, with its weight as the file has it.
Values q_gemm_layer(Builder& b, Node& node) {
  take(node, {"alpha", "transA"});
  const Attributes layout = take(node, {"transB"});
  Value* weight = b.op("DequantizeLinear", {node.input(3), node.input(4), node.input(5)},
                       along(layout.integer("transB", 0) != 0 ? 0 : 1));
  Value* bias = node.input(6);
  if (bias != nullptr) {
    Floats steps = node.input(4)->constant->floats();
    for (double& each : steps) each *= node.input(1)->constant->floats()[0];
    bias =
        b.op("DequantizeLinear", {bias, b.numbers(DType::Float32, node.input(4)->constant->dims(), steps)}, along(0));
  }
  Value* y = b.op("Gemm", {dequantized(b, node, 0), weight, bias}, layout);
  return {node.input(7) != nullptr ? requantized(b, node, y, 7) : y};
}

Values q_gemm(Builder& b, Node& node) {
  if ((node.input(7) == nullptr) != (node.input(8) == nullptr)) fail("y_scale and y_zero_point must be given together");
  const auto is_stored = [](const Value* input) { return input == nullptr || input->constant; };
  const bool is_layer = std::all_of(node.inputs().begin() + 1, node.inputs().end(), is_stored) &&
                        node.attributes.real("alpha", 1) == 1 && is_single(node.input(1)) &&
                        (node.input(6) == nullptr || node.input(6)->type.rank() == 1) &&
                        node.attributes.integer("transA", 0) == 0;
  if (is_layer) return q_gemm_layer(b, node);
  Value* left = arranged(b, node.input(0), take_flag(node, "transA"), false);
  Value* right = arranged(b, node.input(3), take_flag(node, "transB"), false);
  Value* product = plus(b, b.op("MatMulInteger", {left, right, node.input(2), node.input(5)}), node.input(6));
  Value* left_scale = b.mul(node.input(1), node.attributes.take<double>("alpha").value_or(1));
  Value* y = rescaled(b, product, left_scale, node.input(4));
  return {node.input(7) != nullptr ? b.op("QuantizeLinear", {y, node.input(7), node.input(8)}) : y};
}

Values q_linear_binary(Builder& b, Node& node) {
  Value* y = b.op(node.op == "QLinearAdd" ? "Add" : "Mul", {dequantized(b, node, 0), dequantized(b, node, 3)});
  return {requantized(b, node, y, 6)};
}

Values q_linear_global_average_pool(Builder& b, Node& node) {
  Value* x = dequantized(b, node, 0);
  if (!take_flag(node, "channels_last")) return {requantized(b, node, b.op("GlobalAveragePool", {x}), 3)};
  const std::int64_t rank = node.input(0)->type.rank().value_or(0);
  if (rank < 3) fail("channels_last needs an input that is known to have at least three axes");
  Ints axes = iota(rank - 1);
  axes.erase(axes.begin());
  return {requantized(b, node, b.op("ReduceMean", {x, b.ints(axes)}), 3)};
}

/// Sigmoid, LeakyRelu and AveragePool.
Values q_linear_unary(Builder& b, Node& node) {
  const auto compute = [&](Value* x) {
    const std::string op = node.op.substr(std::string_view("QLinear").size());
    return b.op(op, {x}, op == "LeakyRelu" ? take(node, {"alpha"}) : take_window(node));
  };
  Value* x = dequantized(b, node, 0);
  x->type = Type::tensor(DType::Float32, node.input(0)->type.shape);
  return {requantized(b, node, with_channels_first(b, x, take_flag(node, "channels_last"), compute), 3)};
}

Values q_linear_reduce_mean(Builder& b, Node& node) {
  Value* axes = b.ints(node.attributes.take<Ints>("axes").value_or(Ints()));
  return {requantized(b, node, b.op("ReduceMean", {dequantized(b, node, 0), axes}, take(node, {"keepdims"})), 3)};
}

/// ONNX Runtime multiplies by the whole part of the scale's reciprocal.
Values q_linear_softmax(Builder& b, Node& node) {
  const bool is_old = node.attributes.take<std::int64_t>("opset").value_or(13) < 13;
  const std::int64_t axis = node.attributes.take<std::int64_t>("axis").value_or(is_old ? 1 : -1);
  Value* x = dequantized(b, node, 0);
  Value* y = is_old ? b.op("Reshape", {b.op("Softmax", {b.op("Flatten", {x}, along(axis))}), b.op("Shape", {x})})
                    : b.op("Softmax", {x}, along(axis));
  if (const std::optional<double> scale = constant_number(node.input(3))) {
    y = b.mul(y, std::floor(1 / static_cast<float>(*scale)) * *scale);
  } else {
    y = b.mul(y, b.mul(b.op("Floor", {b.op("Reciprocal", {node.input(3)})}), node.input(3)));
  }
  return {requantized(b, node, y, 3)};
}

Values q_linear_concat(Builder& b, Node& node) {
  if (node.inputs().size() < 5 || node.inputs().size() % 3 != 2 || std::ranges::count(node.inputs(), nullptr) > 0)
    fail("it needs a scale and a zero point for its result and for each input");
  Values parts;
  for (std::size_t slot = 2; slot < node.inputs().size(); slot += 3) parts.push_back(dequantized(b, node, slot));
  return {requantized(b, node, b.op("Concat", parts, take(node, {"axis"})), 0)};
}

Values q_linear_where(Builder& b, Node& node) {
  return {requantized(b, node, b.where(node.input(0), dequantized(b, node, 1), dequantized(b, node, 4)), 7)};
}

Values q_linear_conv(Builder& b, Node& node) {
  return {with_channels_first(b, node.input(0), take_flag(node, "channels_last"), [&](Value* x) {
    Values inputs = node.inputs();
    inputs[0] = x;
    return b.op("QLinearConv", inputs, take_window(node));
  })};
}

Values q_attention(Builder& b, Node& node) {
  Value* product = b.op("MatMulInteger", {node.input(0), node.input(1), node.input(6), node.input(7)});
  Value* qkv = b.op("CastLike", {rescaled(b, product, node.input(3), node.input(4)), node.input(2)});
  return attend(b, node, b.add(qkv, node.input(2)), node.input(5), node.input(8), nullptr);
}

Values q_embed_layer_norm(Builder& b, Node& node) {
  Values inputs(node.inputs().begin(), node.inputs().begin() + 8);
  for (std::size_t slot = 2; slot < 7; ++slot) {
    if (inputs[slot] != nullptr)
      inputs[slot] = b.op("DequantizeLinear", {inputs[slot], &node.required_input(slot + 6), node.input(slot + 11)});
  }
  inputs.push_back(nullptr);
  return embed_and_normalize(b, node, inputs);
}

/// The constant in `slot`. One that an embedding shares with a layer comes through a Reshape.
std::pair<Tensor, const Value*> stored_input(const Node& node, std::size_t slot) {
  const Value* value = node.input(slot);
  const std::optional<Ints> dims = value->type.static_dims();
  while (value->producer() != nullptr && keeps_element_order(*value->producer())) value = value->producer()->input(0);
  if (!value->constant || !dims) fail("input {} is not a constant", slot);
  return {value->constant->reshaped(*dims), value};
}

Value* real_weight(Builder& b, const Quantized& stored, const Value& source, const Ints& dims) {
  if (!stored.is_valid() || !is_trainable(stored.scale.dtype()))
    fail("its scales or zero points do not fit its weight");
  Value* weight =
      b.constant(view::dequantize(stored, stored.scale.dtype()).reshaped(dims), without_quantizer_marks(source.name));
  weight->is_weight = true;
  weight->role = source.role;
  return weight;
}

std::int64_t take_size(Node& node, std::string_view name, std::int64_t fallback = 0) {
  const std::int64_t size = node.attributes.take<std::int64_t>(name).value_or(fallback);
  if (size <= 0 || size >= std::int64_t{1} << 31) fail("{} cannot be {}", name, size);
  return size;
}

Values gather_block_quantized(Builder& b, Node& node) {
  const auto [data, source] = stored_input(node, 0);
  const std::int64_t axis =
      normalize_axis(node.attributes.take<std::int64_t>("quantize_axis").value_or(1), data.rank());
  const auto bits = static_cast<int>(take_size(node, "bits", 4));
  if (node.attributes.integer("block_size", 1) == 0) node.attributes.set("block_size", data.dims()[axis]);
  Quantized stored{
      .levels = data, .scale = stored_input(node, 2).first, .axis = axis, .block = take_size(node, "block_size", 128)};
  if (node.input(3) != nullptr) stored.zero_point = stored_input(node, 3).first;
  if (data.dtype() == DType::UInt8) {
    if (bits != 2 && bits != 4 && bits != 8) fail("bits = {} is not supported", bits);
    Ints dims = data.dims();
    dims.back() *= 8 / bits;
    stored.levels = view::unpack_rows(data, bits, dims).value_or(data);
    stored.middle = 1 << (bits - 1);
    if (stored.zero_point) stored.zero_point = view::unpack_rows(*stored.zero_point, bits, stored.scale.dims());
    if (node.input(3) != nullptr && !stored.zero_point) fail("its zero points do not fit its scales");
  }
  const std::int64_t gather_axis = node.attributes.take<std::int64_t>("gather_axis").value_or(0);
  return {b.gather(real_weight(b, stored, *source, stored.levels.dims()), node.input(1), gather_axis)};
}

/// The numbers that bitsandbytes' two types of 4 bits stand for.
Floats codes_of(bool is_normal) {
  if (is_normal) {
    return {-1,
            -0.6961928009986877,
            -0.5250730514526367,
            -0.39491748809814453,
            -0.28444138169288635,
            -0.18477343022823334,
            -0.09105003625154495,
            0,
            0.07958029955625534,
            0.16093020141124725,
            0.24611230194568634,
            0.33791524171829224,
            0.44070982933044434,
            0.5626170039176941,
            0.7229568362236023,
            1};
  }
  Floats codes;
  for (const double sign : {1, -1}) {
    for (const double twelfths : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) codes.push_back(sign * twelfths / 12);
  }
  return codes;
}

/// Its blocks run on from one row into the next, and each byte has its first level in the upper half.
Values mat_mul_bnb4(Builder& b, Node& node) {
  node.attributes.erase("training_mode");  // It only chooses a kernel.
  const Ints dims{take_size(node, "N"), take_size(node, "K")};
  const std::int64_t block = take_size(node, "block_size");
  const std::int64_t type = node.attributes.take<std::int64_t>("quant_type").value_or(-1);
  if (type != 0 && type != 1) fail("quant_type = {} is not supported", type);
  const auto [bytes, source] = stored_input(node, 1);
  const Tensor scale = stored_input(node, 2).first;
  const std::int64_t rows = dims[1] % block == 0 ? dims[0] : 1;
  const Quantized stored{
      .levels = Tensor(DType::UInt4, {rows, element_count(dims) / rows}, view::swap_nibbles(bytes).bytes()),
      .scale = scale.reshaped({rows, scale.size() / rows}),
      .axis = 1,
      .block = block,
      .codes = codes_of(type == 1)};
  const Attributes layout{{"transB", node.attributes.take<std::int64_t>("transB").value_or(1)}};
  return {b.op("Gemm", {node.input(0), real_weight(b, stored, *source, dims)}, layout)};
}

}  // namespace

void add_quantized_steps(StepTable& table) {
  const auto add = [&](const std::string& op, Unfuse unfuse) {
    table.retire("com.microsoft::" + op, replacing_by(unfuse));
  };
  add("DequantizeLinear", standard_quantizer);
  add("DynamicQuantizeMatMul", dynamic_quantize_mat_mul);
  add("GatherBlockQuantized", gather_block_quantized);
  add("MatMulBnb4", mat_mul_bnb4);
  add("MatMulIntegerToFloat", mat_mul_integer_to_float);
  add("QAttention", q_attention);
  add("QEmbedLayerNormalization", q_embed_layer_norm);
  add("QGemm", q_gemm);
  add("QLinearAdd", q_linear_binary);
  add("QLinearAveragePool", q_linear_unary);
  add("QLinearConcat", q_linear_concat);
  add("QLinearConv", q_linear_conv);
  add("QLinearGlobalAveragePool", q_linear_global_average_pool);
  add("QLinearLeakyRelu", q_linear_unary);
  add("QLinearMul", q_linear_binary);
  add("QLinearReduceMean", q_linear_reduce_mean);
  add("QLinearSigmoid", q_linear_unary);
  add("QLinearSoftmax", q_linear_softmax);
  add("QLinearWhere", q_linear_where);
  add("QuantizeLinear", standard_quantizer);
}

}  // namespace nnferry::opset

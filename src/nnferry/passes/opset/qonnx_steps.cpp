// QONNX's operators, which Brevitas, FINN and hls4ml exchange. Each takes and gives real numbers.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "nnferry/graph/questions.h"
#include "nnferry/passes/opset/unfusing.h"

namespace nnferry::opset {
namespace {

std::string take_mode(Node& node, const std::string& fallback) {
  std::string mode = node.attributes.take<std::string>("rounding_mode").value_or(fallback);
  std::ranges::transform(mode, mode.begin(), [](unsigned char c) { return std::toupper(c); });
  return mode == "HALF_EVEN" ? "ROUND" : mode;
}

Value* rounded(Builder& b, Value* x, const std::string& mode) {
  if (mode == "ROUND" || mode == "CEIL" || mode == "FLOOR")
    return b.op(mode == "ROUND" ? "Round" : mode == "CEIL" ? "Ceil" : "Floor", {x});
  if (mode != "UP" && mode != "DOWN" && mode != "HALF_UP" && mode != "HALF_DOWN")
    fail("rounding_mode '{}' is not supported", printable(mode));
  Value* size = b.add(b.op("Abs", {x}), mode == "HALF_UP" ? 0.5 : mode == "HALF_DOWN" ? -0.5 : 0);
  return b.mul(b.op("Sign", {x}), b.op(mode == "UP" || mode == "HALF_DOWN" ? "Ceil" : "Floor", {size}));
}

double bits_in(const Node& node, std::size_t slot) {
  const std::optional<double> bits = constant_number(&node.required_input(slot));
  if (!bits || !(*bits >= 1 && *bits <= 64)) fail("its bit width must be one stored number from 1 to 64");
  return *bits;
}

struct Levels {
  bool is_signed;
  double low;
  double high;

  Levels(Node& node, double bits, std::int64_t default_narrow)
      : is_signed(node.attributes.take<std::int64_t>("signed").value_or(1) != 0) {
    const double spared = node.attributes.take<std::int64_t>("narrow").value_or(default_narrow) != 0 ? 1 : 0;
    low = is_signed ? spared - std::exp2(bits - 1) : 0;
    high = is_signed ? std::exp2(bits - 1) - 1 : std::exp2(bits) - 1 - spared;
  }

  Value* clip(Builder& b, Value* x) const { return b.op("Clip", {x, b.scalar_like(x, low), b.scalar_like(x, high)}); }
};

Value* sign_of(Builder& b, Value* x) {
  return b.where(b.op("GreaterOrEqual", {x, b.scalar_like(x, 0)}), b.scalar_like(x, 1), b.scalar_like(x, -1));
}

/// As QuantizeLinear and DequantizeLinear, which pass gradients and become quantized layers. Null if it has no such
/// form.
Value* as_standard_pair(Builder& b, const Node& node, const Levels& levels) {
  Value* x = &node.required_input(0);
  const std::optional<Floats> scales = constant_floats(node.input(1));
  const Floats zeros = constant_floats(node.input(2)).value_or(Floats{1});
  if (!scales || std::ranges::count(zeros, 0) < std::ssize(zeros) || x->type.dtype != DType::Float32) return nullptr;
  const Ints& dims = node.input(1)->constant->dims();
  const auto axis = std::ranges::find(dims, std::ssize(*scales));
  if (levels.high > 255 || (levels.is_signed && levels.high > 127) || levels.high != std::floor(levels.high))
    return nullptr;
  if (!(x->type.rank() >= std::ssize(dims)) || (scales->size() > 1 && axis == dims.end())) return nullptr;
  const DType type = levels.is_signed ? DType::Int8 : DType::UInt8;
  const Ints list = scales->size() > 1 ? Ints{std::ssize(*scales)} : Ints();
  const Attributes attributes = list.empty() ? Attributes() : along(axis - dims.end());
  Value* scale = b.numbers(DType::Float32, list, *scales);
  Value* zero = b.numbers(type, list, Floats(scales->size()));
  Value* whole = b.op("QuantizeLinear", {x, scale, zero}, attributes);
  if (levels.high - levels.low < 255)
    whole = b.op("Clip", {whole, b.scalar(type, levels.low), b.scalar(type, levels.high)});
  return b.op("DequantizeLinear", {whole, scale, zero}, attributes);
}

Values quant(Builder& b, Node& node) {
  Value* scale = &node.required_input(1);
  Value* zero = &node.required_input(2);
  const double bits = bits_in(node, 3);
  const Levels levels(node, bits, 1);
  const std::string mode = take_mode(node, "ROUND");
  const bool is_bipolar = bits == 1 && levels.is_signed;
  if (Value* pair = mode == "ROUND" && !is_bipolar ? as_standard_pair(b, node, levels) : nullptr) return {pair};
  Value* steps = b.add(b.div(&node.required_input(0), scale), zero);
  return {b.mul(b.sub(is_bipolar ? sign_of(b, steps) : rounded(b, levels.clip(b, steps), mode), zero), scale)};
}

Values bipolar_quant(Builder& b, Node& node) {
  return {b.mul(sign_of(b, &node.required_input(0)), &node.required_input(1))};
}

/// Its second version takes the result's scale too, and saturates.
Values trunc(Builder& b, Node& node) {
  Value* scale = &node.required_input(1);
  Value* zero = &node.required_input(2);
  const std::string mode = take_mode(node, "FLOOR");
  Value* steps = b.op("Round", {b.add(b.div(&node.required_input(0), scale), zero)});
  if (node.input(5) == nullptr)
    return {b.mul(b.sub(rounded(b, b.div(steps, std::exp2(bits_in(node, 3) - bits_in(node, 4))), mode), zero), scale)};
  Value* exponent = b.op("Round", {b.div(b.op("Log", {b.div(&node.required_input(4), scale)}), std::numbers::ln2)});
  Value* ratio = b.op("Pow", {b.scalar_like(scale, 2), exponent});
  Value* whole = rounded(b, Levels(node, bits_in(node, 5), 0).clip(b, b.div(steps, ratio)), mode);
  return {b.mul(b.sub(whole, b.div(zero, ratio)), node.input(4))};
}

}  // namespace

void add_qonnx_steps(StepTable& table) {
  for (const std::string domain : {"qonnx.custom_op.general::", "finn.custom_op.general::", "onnx.brevitas::"}) {
    table.retire(domain + "Quant", replacing_by(quant));
    table.retire(domain + "IntQuant", replacing_by(quant));
    table.retire(domain + "BipolarQuant", replacing_by(bipolar_quant));
    table.retire(domain + "Trunc", replacing_by(trunc));
  }
}

}  // namespace nnferry::opset

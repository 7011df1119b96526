// These compute quantized numbers as floats. A result becomes its true type unless `carry_gradients` made it a float.

#include <algorithm>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/ops/cast.h"
#include "nnferry/formats/torch/write/ops/shared/quantized_layers.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/passes/quantization/grid.h"

namespace nnferry::pytorch {
namespace {

/// Which elements share a scale and a zero point, as keyword arguments.
struct Granularity {
  Expr axis = kw_unless(true, "axis", {});
  Expr block = kw_unless(true, "block", {});
};

bool is_single(const Op& op, std::size_t slot) {
  return !op.has(slot) || (op.type(slot).shape && product(*op.type(slot).shape) == 1);
}

/// Refuses a list of scales or zero points that is known not to hold one for each of `count`.
void check_list(const Op& op, std::size_t slot, const Dim& count) {
  if (is_single(op, slot) || !op.rank(slot)) return;
  const Dim length = op.dim(slot, 0);
  if (op.rank(slot) != 1 || (length.is_static() && count.is_static() && length != count)) {
    fail("input {} is {}, but needs one element or a list of {}", slot, op.type(slot).to_string(), count.to_string());
  }
}

void check_blocks(const Op& op, std::size_t slot, std::int64_t axis, std::int64_t block) {
  if (is_single(op, slot) || !op.rank(0) || !op.rank(slot)) return;
  const std::int64_t rank = op.known_rank();
  bool fits = op.rank(slot) == rank;
  for (std::int64_t each = 0; fits && each < rank; ++each) {
    const std::optional<std::int64_t> size = op.dim(0, each).value();
    const std::optional<std::int64_t> given = op.dim(slot, each).value();
    const std::int64_t share = each == normalize_axis(axis, rank) ? block : 1;
    fits = !size || !given || *given == (*size / share) + (*size % share != 0 ? 1 : 0);
  }
  if (!fits) fail("input {} is {}, which does not fit blocks of {}", slot, op.type(slot).to_string(), block);
}

Granularity granularity_of(Op& op) {
  const std::int64_t stated = op.integer("axis", 1);
  const std::int64_t block = op.integer("block_size", 0);
  if (block < 0) fail("block_size is {}", block);
  if (is_single(op, 1) && is_single(op, 2)) return {};
  const std::int64_t axis = op.rank() == 1 ? 0 : stated;
  for (const std::size_t slot : {1, 2}) {
    if (block > 0) check_blocks(op, slot, axis, block);
    if (block == 0) check_list(op, slot, op.dim(0, axis));
  }
  return {kw("axis", axis), kw_unless(block == 0, "block", block)};
}

std::pair<std::int64_t, std::int64_t> quantized_range(DType dtype) {
  if (!is_integer(dtype) || bit_width(dtype) > 16) fail("nothing is quantized to {}", name_of(dtype));
  return level_range(dtype);
}

/// Gives whole numbers of this type, which `values` holds as floats.
void give_integers(Op& op, const Expr& values, DType dtype) {
  op.result(op.result_dtype() == dtype ? values.method("to", {torch_dtype(dtype)}) : values);
}

void give_small_floats(Op& op, const Expr& unrounded, DType dtype, bool saturate) {
  const Expr x = op.local(unrounded);
  const Expr rounded = to_small_float(x, dtype, saturate);
  op.result(op.result_dtype() == dtype ? rounded : helper("straight_through", {rounded, x}));
}

/// Rounds the result of a QLinear operator, whose zero point is its input 7.
void give_steps(Op& op, const Expr& steps, const Granularity& by = {}) {
  const DType dtype = op.dtype(7);
  if (is_float(dtype)) {
    const Expr x = op.local(steps);
    give_small_floats(op, x + helper("spread_over", {x, op.input(7), by.axis}), dtype, true);
  } else {
    const auto [lowest, highest] = quantized_range(dtype);
    give_integers(op, helper("round_steps", {steps, op.input(7), lowest, highest, by.axis}), dtype);
  }
}

/// Unless the node asks for a precision, it divides in float32, as ONNX Runtime does for narrower floats too.
Expr precision_of(Op& op) {
  DType dtype = dtype_from_code(op.integer("precision", 0));
  if (dtype == DType::Int32 || (dtype == DType::Undefined && op.dtype(1) == DType::Int32)) dtype = DType::Float64;
  if (dtype == DType::Undefined) dtype = DType::Float32;
  if (!is_trainable(dtype)) fail("a division in {} is not supported", name_of(dtype));
  return kw_unless(dtype == DType::Float32, "precision", torch_dtype(dtype));
}

void convert_quantize(Op& op) {
  const Granularity by = granularity_of(op);
  const Expr precision = precision_of(op);
  const bool saturate = op.flag("saturate", true);
  const DType stated = dtype_from_code(op.integer("output_dtype", 0));
  const DType fallback = stated == DType::Undefined ? DType::UInt8 : stated;
  const DType dtype = op.has(2) ? op.dtype(2) : fallback;
  if (is_float(dtype)) {
    Expr steps = helper("count_steps", {op.input(0), op.input(1), by.axis, by.block, precision});
    if (op.has(2)) steps = steps + helper("spread_over", {op.input(0), op.input(2), by.axis, by.block});
    give_small_floats(op, steps, dtype, saturate);
    return;
  }
  const auto [lowest, highest] = quantized_range(dtype);
  const Expr values =
      helper("quantize", {op.input(0), op.input(1), op.input(2), lowest, highest, by.axis, by.block, precision});
  give_integers(op, values, dtype);
}

void convert_dequantize(Op& op) {
  op.ignore({"output_dtype"});
  const Granularity by = granularity_of(op);
  const DType dtype = op.result_dtype();
  Exprs arguments = op.inputs();
  // A scale that is computed may have followed the module to another type.
  const bool is_implied = dtype == op.dtype(1) && op.constant(1) != nullptr;
  arguments.insert(arguments.end(), {by.axis, by.block, kw_unless(is_implied, "dtype", op.dtype_of(dtype))});
  op.result(helper("dequantize", arguments));
}

void convert_dynamic_quantize(Op& op) {
  const Exprs parts = op.unpack(helper("quantize_dynamic", {op.input()}), 3);
  if (op.wants(0)) give_integers(op, parts[0], DType::UInt8);
  op.result(1, parts[1]);
  op.result(2, parts[2]);
}

/// The sums of a convolution of input 0, as `give_sums` takes them. The arguments other than `bias` are slots.
Expr integer_convolution(Op& op, std::size_t x_zero, std::size_t weight, std::size_t weight_zero, const Expr& bias) {
  const Window window = read_window(op, kernel_of(op, weight), op.type().shape);
  check_list(op, x_zero, 1);
  check_list(op, weight_zero, op.dim(weight, 0));
  const std::int64_t groups = op.integer("group", 1);
  if (groups < 1) fail("group is {}", groups);
  const auto option = [](std::string_view name, const Ints& values) {
    return kw_unless(std::ranges::all_of(values, [](std::int64_t each) { return each == 1; }), name, compact(values));
  };
  return helper("conv_sums", {op.input(0), op.input(weight), op.input(x_zero), op.input(weight_zero),
                              kw_unless(bias.is_none(), "bias", bias),
                              kw_unless(window.pads == Ints(2 * window.rank()), "pads", pads_for(window, op.input(0))),
                              option("stride", window.strides), option("dilation", window.dilations),
                              kw_unless(groups == 1, "groups", groups)});
}

/// The exact sums, and the floats beside them that `carry_gradients` may have asked for.
void give_sums(Op& op, const Expr& sums) {
  if (op.wants(1)) {
    op.results(sums, 2);
  } else {
    op.result(sums[0]);
  }
}

void convert_qlinear_conv(Op& op) {
  for (const std::size_t slot : {1, 6, 7}) check_list(op, slot, 1);
  check_list(op, 4, op.dim(3, 0));
  const Expr sums = op.local(helper("straight_through", op.unpack(integer_convolution(op, 2, 3, 5, op.input(8)), 2)));
  give_steps(op, helper("rescale_sums", {sums, op.input(1), op.input(4), op.input(6)}));
}

void convert_qlinear_matmul(Op& op) {
  Exprs arguments;
  for (const std::size_t slot : {0, 1, 2, 3, 4, 5, 6}) arguments.push_back(op.input(slot));
  give_steps(op, helper("scaled_matmul", arguments), {.axis = kw_unless(is_single(op, 7), "axis", -1)});
}

/// Names it after what it rounds.
std::string_view quantizer_name(const Node& round) {
  const Node* source = round.input(0)->producer();
  if (quantization::rounds_sum(round)) return "quantize_sum";
  if (is_any(source, {"Mul", "MatMul"})) return "quantize_product";
  if (is(source, "Concat")) return "quantize_concat";
  return is(source, "Softmax") ? "quantize_softmax" : "quantize";
}

void convert_round(Op& op) {
  const std::vector<LayerTensor> tensors = quantizer_tensors(op, "grid", "");
  const std::int64_t row_axes = op.integer("row_axes", 0);
  const Expr constructor = row_axes > 0 ? helper("RowQuantizer", {row_axes, kw("symmetric", op.flag("symmetric"))})
                                        : helper(tensors.empty() ? "DynamicQuantizer" : "Quantizer", {});
  const std::string_view name = quantizer_name(op.node());
  op.result(op.emitter().state().side_layer(name, constructor, tensors).call({op.input()}));
}

void convert_gated_activation(Op& op) {
  std::vector<LayerTensor> tensors = quantizer_tensors(op, "gate_grid", "gate.");
  std::ranges::move(quantizer_tensors(op, "output_grid", "output."), std::back_inserter(tensors));
  op.result(op.layer("act", helper(op.node().op, {}), tensors).value().call({op.input()}));
}

}  // namespace

void add_quantization_ops(Converters& registry) {
  registry.add("nnferry::Round", convert_round);
  registry.add("nnferry::QuantizedSiLU", convert_gated_activation);
  registry.add("nnferry::QuantizedHardswish", convert_gated_activation);
  registry.add("QuantizeLinear", convert_quantize);
  registry.add("DequantizeLinear", convert_dequantize);
  registry.add("DynamicQuantizeLinear", convert_dynamic_quantize);
  registry.add("QLinearConv", convert_qlinear_conv);
  registry.add("QLinearMatMul", convert_qlinear_matmul);
  registry.add("ConvInteger", [](Op& op) { give_sums(op, integer_convolution(op, 2, 1, 3, {})); });
  registry.add("MatMulInteger", [](Op& op) { give_sums(op, helper("matmul_sums", op.inputs())); });
  registry.add("nnferry::WithGradient", [](Op& op) { op.result(helper("straight_through", op.inputs())); });
}

}  // namespace nnferry::pytorch

// Products with a weight, and the normalisations.

#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/tables.h"

namespace nnferry::tflite {
namespace {

/// A layer on a flattened image takes the channels-first one, with the columns of its weight in that order.
std::optional<std::pair<Term, Term>> unflattened(Op& op, std::int64_t width) {
  const Held& x = op.held(0);
  Value* image = x.is_first ? x.value : x.has_maxima ? nullptr : x.image;
  const TensorInfo* stored = op.held(1).constant;
  if (image == nullptr || stored == nullptr || stored->dtype == DType::UInt8 || stored->quantization.axis != 0)
    return std::nullopt;
  const std::optional<Ints> sizes = static_values({dims_of(image).begin() + 1, dims_of(image).end()});
  if (!sizes || element_count(*sizes) != width) return std::nullopt;
  TensorInfo weight = *stored;
  const std::int64_t rows = stored->constant.value().dims()[0];
  weight.constant = stored->constant.value().reshaped({rows, width / sizes->front(), sizes->front()});
  weight = permuted(weight, {0, 2, 1});
  weight.constant = weight.constant.value().reshaped({rows, width});
  const Term flat(op.builder(), op.builder().flatten(image, 1));
  return std::pair(op.info(0).is_quantized() ? dequantized(flat, op.info(0).quantization) : flat,
                   constant_term(op.builder(), weight, op.held(1).is_widened || stored->is_quantized()));
}

void convert_fully_connected(Op& op) {
  if (op.flag("is_shuffled")) fail("its weights are shuffled for an old ARM kernel");
  const Shape sizes = op.dims(1);
  if (sizes.size() != 2 || !(sizes[1].value() > 0)) fail("its weight is no matrix of a fixed width");
  const std::int64_t width = sizes[1].value().value();
  const bool keeps_axes = op.flag("keeps_axes") && op.dims(0).size() != 2;
  const bool is_symmetric = !op.flag("asymmetric_inputs");
  const Term bias = op.bias(2, 0, 1);
  if (keeps_axes) {
    const Term x = op.rounded_for(1, op.input(), 1, is_symmetric);
    const Term product = call("MatMul", {x, op.weight(1, {1, 0})});
    return op.result(op.activated(bias ? product + bias : product));
  }
  std::optional<std::pair<Term, Term>> both = unflattened(op, width);
  if (!both) {
    Term x = op.stored(0);
    if (x.rank() != 2 || x.size(1).known() != width) x = x.reshape({-1, width});
    if (op.info(0).is_quantized())
      x = x.value() == op.stored(0).value() ? op.input() : dequantized(x, op.info(0).quantization);
    both = {x, op.weight(1)};
  }
  op.result(op.activated(linear(op.rounded_for(1, both->first, 1, is_symmetric), both->second, bias)));
}

void convert_batch_matmul(Op& op) {
  Term x = op.input(0);
  if (op.flag("transposes_x")) x = x.move_axis(-1, -2);
  x = op.rounded_for(1, x, 1, !op.flag("asymmetric_inputs"));
  Ints order = iota(std::ssize(op.dims(1)));
  if (order.size() < 2) fail("its second operand is no matrix");
  std::swap(order.back(), order.end()[-2]);
  op.result(call("MatMul", {x, op.weight(1, op.flag("transposes_y") ? order : Ints())}));
}

/// With one scale, the rows are taken first, so that the whole table is never widened.
void convert_embedding_lookup(Op& op) {
  const Term rows = op.integers(0);
  const TensorInfo& table = op.info(1);
  if (!table.is_quantized() || table.quantization.scales.size() > 1 || table.dtype == DType::UInt8)
    return op.result(call("Gather", {op.weight(1), rows}));
  op.result(dequantized(call("Gather", {op.stored(1), rows}), table.quantization));
}

void convert_softmax(Op& op) {
  const Term x = op.input() * op.real("beta", 0);
  op.result(uses_tables(op) ? tabulated_softmax(x, op.axis(-1)) : x.apply("Softmax", {{"axis", op.axis(-1)}}));
}

void convert_l2_normalization(Op& op) {
  constexpr double kLeastNorm = 1e-6;
  const Term x = op.input();
  op.result(op.activated(x / maximum(x.reduce("ReduceL2", {op.axis(-1)}, true), x.scalar(kLeastNorm))));
}

/// As TensorFlow and LiteRT's default kernel have it. Its reference kernel leaves out a window's last channel.
void convert_response_normalization(Op& op) {
  const std::int64_t size = (2 * op.integer("radius", 0)) + 1;
  op.result(op.input().apply("LRN", {{"size", size},
                                     {"alpha", op.real("alpha", 0) * static_cast<double>(size)},
                                     {"beta", op.real("beta", 0)},
                                     {"bias", op.real("bias", 0)}}));
}

}  // namespace

void add_layers_ops(Converters& r) {
  r.add("FULLY_CONNECTED", convert_fully_connected);
  r.add("BATCH_MATMUL", convert_batch_matmul);
  r.add("EMBEDDING_LOOKUP", convert_embedding_lookup);
  r.add("SOFTMAX", convert_softmax, Layout::Any);
  r.add("LOG_SOFTMAX", [](Op& op) { op.result(op.input().apply("LogSoftmax", {{"axis", op.axis(-1)}})); }, Layout::Any);
  r.add("L2_NORMALIZATION", convert_l2_normalization, Layout::Any);
  r.add("LOCAL_RESPONSE_NORMALIZATION", convert_response_normalization, Layout::First);
}

}  // namespace nnferry::tflite

#include "nnferry/formats/mxnet/read/op.h"

namespace nnferry::mxnet::reading {
namespace {

/// ONNX's own operators draw the numbers, so only their distribution is MXNet's.
void draw(Op& op, std::string_view function, Attributes attributes) {
  if (op.type().ends_with("_like"))
    return op.result(op.input().apply(fmt::format("{}Like", function), std::move(attributes)));
  const Ints shape = op.ints("shape", {1});
  if (element_count(shape) == 0) fail("its shape is not given in full");
  attributes.set("shape", shape);
  attributes.set("dtype", static_cast<std::int64_t>(op.dtype_setting("dtype", DType::Float32)));
  op.result({op.builder(), op.builder().op(function, {}, std::move(attributes))});
}

void convert_uniform(Op& op) { draw(op, "RandomUniform", {{"low", op.real("low", 0)}, {"high", op.real("high", 1)}}); }

void convert_normal(Op& op) { draw(op, "RandomNormal", {{"mean", op.real("loc", 0)}, {"scale", op.real("scale", 1)}}); }

/// The last axis holds probabilities, where ONNX takes their logarithms.
void convert_multinomial(Op& op) {
  const Term x = op.input();
  const Ints each = op.ints("shape");
  if (element_count(each) == 0) fail("its shape is not given in full");
  const Term logits = x.apply("Flatten", {{"axis", x.rank() - 1}}).apply("Log");
  const Term drawn = logits.apply(
      "Multinomial", {{"sample_size", element_count(each)}, {"dtype", static_cast<std::int64_t>(DType::Int64)}});
  Sizes shape = joined(x.sizes(0, -1), sizes_of(each));
  if (shape.empty()) shape = {1};
  op.result(drawn.reshape(shape).cast(op.dtype_setting("dtype", DType::Int32)));
  if (op.flag("get_prob")) op.result(call("GatherElements", {logits, drawn}, {{"axis", 1}}).reshape(shape));
}

}  // namespace

void add_random_ops(Converters& registry) {
  registry.add("_random_uniform random_uniform uniform", convert_uniform);
  registry.add("_random_normal random_normal normal", convert_normal);
  registry.add("_random_uniform_like", convert_uniform, same_shape);
  registry.add("_random_normal_like", convert_normal, same_shape);
  registry.add("_sample_multinomial sample_multinomial", convert_multinomial);
}

}  // namespace nnferry::mxnet::reading

#include "nnferry/analysis/flex_attention.h"

namespace nnferry {
namespace {

Shape shape_of(const Node& node, std::size_t slot) {
  const Type& type = node.required_input(slot).type;
  const DType dtype = node.required_input(0).type.dtype;
  if (!type.is_tensor() || !is_trainable(dtype) || type.dtype != dtype || type.rank().value_or(4) != 4)
    fail("it takes floats of one type with 4 axes, not {}", type.to_string());
  return type.shape.value_or(unknown_shape(4));
}

}  // namespace

DType flex_attention_precision(const Node& node) {
  const DType fallback = node.required_input(0).type.dtype == DType::Float64 ? DType::Float64 : DType::Float32;
  const DType precision =
      dtype_from_code(node.attributes.integer("softmax_precision", static_cast<std::int64_t>(fallback)));
  if (!is_trainable(precision)) fail("softmax_precision is {}", name_of(precision));
  return precision;
}

void infer_flex_attention(Node& node, const std::function<void(Graph&)>& visit) {
  Shape shape = shape_of(node, 0);
  shape[3] = shape_of(node, 1)[2];
  const Type scores = Type::tensor(flex_attention_precision(node), shape);
  shape[3] = shape_of(node, 2)[3];
  if (node.output() == nullptr) fail("its output is missing");
  node.output()->type = Type::tensor(node.required_input(0).type.dtype, shape);
  for (Graph* graph : node.subgraphs()) {
    if (graph->inputs.size() != 1 || graph->outputs().size() != 1 || graph->outputs()[0] == nullptr)
      fail("its graphs need one input and one output");
    graph->inputs[0]->type = scores;
    visit(*graph);
    const Type& result = graph->outputs()[0]->type;
    if (result.kind != Type::Kind::Unknown && (result.dtype != scores.dtype || result.rank().value_or(4) != 4))
      fail("one of its graphs turns {} into {}", scores.to_string(), result.to_string());
  }
}

}  // namespace nnferry

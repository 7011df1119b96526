#include "nnferry/mxnet/read/emitter.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "nnferry/graph/builder.h"
#include "nnferry/graph/draft.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/fold.h"
#include "nnferry/schema/schema.h"

namespace nnferry::mxnet::reading {

Node& Emitter::append(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count) {
  nodes_made_ += output_count;
  if (nodes_made_ > limits::kExpandedNodes) fail("the model expands to more than {} nodes", limits::kExpandedNodes);
  Values values;
  for (const Term& input : inputs) values.push_back(input.value());
  return Builder(*graph_, nullptr, origin_).node(op, values, std::move(attributes), output_count);
}

Terms Emitter::node(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count) {
  Node& node = append(op, inputs, std::move(attributes), output_count);
  try {
    schema::check(node);
    inference_.infer(node);
  } catch (const Error& error) {
    if (is_lenient_) throw UnknownShape(error.what());
    fail("as ONNX's {}: {}", op, error.what());
  }

  // As outputs of the graph, the results follow whatever replaces them.
  graph_->clear_outputs();
  for (Value* output : node.outputs()) {
    if (output->type.shape && output->type.shape->size() > limits::kRank) fail("its result has too many axes");
    graph_->add_output(output);
  }
  // Whether a weight may become a view depends on all its users, so that is left to the writers.
  if (std::ranges::none_of(node.inputs(), [](const Value* input) { return input != nullptr && input->is_weight; })) {
    fold(node);
  }
  Terms results;
  for (Value* output : graph_->outputs()) results.emplace_back(*this, output);
  graph_->clear_outputs();
  return results;
}

Term Emitter::stored(Tensor tensor, std::string name) {
  Value* value = graph_->add_constant(std::move(tensor), std::move(name));
  value->is_weight = is_float(value->type.dtype) || value->constant->size() > limits::kFoldedElements;
  return {*this, value};
}

Term Emitter::numbers(DType dtype, Ints dims, const Floats& values) {
  if (is_float(dtype)) return constant(Tensor::from_floats(dtype, std::move(dims), values));
  Ints whole;
  for (const double value : values) {
    if (!(std::abs(value) < 0x1p63)) fail("{} is no {}", value, name_of(dtype));
    whole.push_back(dtype == DType::Bool ? std::int64_t{value != 0} : static_cast<std::int64_t>(value));
  }
  return constant(Tensor::from_ints(dtype, std::move(dims), whole));
}

Term Emitter::list(const Sizes& sizes) {
  Terms parts;
  Ints known;
  for (const Size& size : sizes) {
    if (size.known()) known.push_back(*size.known());
  }
  if (known.size() == sizes.size()) return ints(known);
  for (const Size& size : sizes) parts.push_back(size.term(*this));
  return concat(parts, 0);
}

Term Emitter::positions(const Size& count) {
  const Term zero = numbers(DType::Int64, {}, {0});
  return call("Range", {zero, count.scalar_like(zero), zero.scalar(1)});
}

Term Emitter::filled(const Term& shape, DType dtype, double number) {
  return call("ConstantOfShape", {shape}, {{"value", *numbers(dtype, {1}, {number}).value()->constant}});
}

std::shared_ptr<Graph> Emitter::subgraph(const std::vector<Type>& inputs,
                                         const std::function<Terms(const Terms&)>& body) {
  const DraftGraph draft;
  const std::shared_ptr<Graph>& inner = draft.graph();
  inner->name = "body";
  Terms arguments;
  for (const Type& type : inputs) arguments.emplace_back(*this, inner->inputs.emplace_back(inner->add_value({}, type)));
  Graph* const outer = std::exchange(graph_, inner.get());
  try {
    for (const Term& result : body(arguments)) inner->add_output(result.value());
  } catch (const Error&) {
    graph_ = outer;
    throw;
  }
  graph_ = outer;
  return inner;
}

Terms Emitter::control_flow(std::string_view op, const Terms& inputs, Attributes attributes,
                            const std::vector<Type>& outputs) {
  Terms results;
  for (Value* output : append(op, inputs, std::move(attributes), outputs.size()).outputs()) {
    output->type = outputs[results.size()];
    results.emplace_back(*this, output);
  }
  return results;
}

}  // namespace nnferry::mxnet::reading

#include "nnferry/graph/builder.h"

#include <utility>

namespace nnferry {

Node& Builder::node(std::string_view name, Values inputs, Attributes attributes, std::size_t output_count) {
  const std::size_t split = name.rfind("::");
  Node& node = split == std::string_view::npos
                   ? graph_->insert(before_, "", std::string(name))
                   : graph_->insert(before_, std::string(name.substr(0, split)), std::string(name.substr(split + 2)));
  node.origin = origin_;
  node.attributes = std::move(attributes);
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  node.set_inputs(inputs);
  while (node.outputs().size() < output_count) node.add_output();
  return node;
}

Value* Builder::op(std::string_view name, Values inputs, Attributes attributes) {
  return node(name, std::move(inputs), std::move(attributes), 1).output();
}

Value* Builder::scalar_like(Value* like, double value) {
  const DType dtype = like->type.dtype;
  if (is_trainable(dtype)) return scalar(dtype, value);
  return op("CastLike", {scalar(DType::Float64, value), like});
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

// Runs ONNX's type and shape inference on one node.

#include <algorithm>
#include <list>

#include "nnferry/graph/limits.h"
#include "nnferry/schema/lookup.h"
#include "nnferry/schema/proto.h"
#include "nnferry/schema/schema.h"

namespace nnferry::schema {
namespace {

class NodeContext final : public onnx::InferenceContext {
 public:
  NodeContext(const Node& node, bool use_shapes)
      : node_(&node), use_shapes_(use_shapes), inputs_(node.inputs().size()), outputs_(node.outputs().size()) {
    const DimWriter name_dim = [this](const Dim& dim) { return name_of(dim); };
    for (std::size_t slot = 0; slot < inputs_.size(); ++slot) {
      const Value* input = node.input(slot);
      if (input == nullptr) continue;
      // A symbol inside a sequence's type stands for a different size in each element, so it stays blank.
      write_type(use_shapes ? input->type : input->type.without_shape(), inputs_[slot],
                 input->type.is_tensor() ? name_dim : DimWriter());
    }
  }

  [[nodiscard]] Type output_type(std::size_t slot) const {
    return read_type(outputs_[slot], [this](const std::string& name) {
      const auto found = std::ranges::find(names_, name);
      return found == names_.end() ? Dim::size() : dims_[found - names_.begin()];
    });
  }

  const onnx::AttributeProto* getAttribute(const std::string& name) const override {
    const AttributeValue* value = node_->attributes.find(name);
    if (value == nullptr) return nullptr;
    write_attribute({name, *value}, attributes_.emplace_back());
    return &attributes_.back();
  }

  const onnx::TensorProto* getInputData(std::size_t slot) const override {
    const Value* input = node_->input(slot);
    if (!use_shapes_ || input == nullptr || !input->constant || input->constant->size() > limits::kFoldedElements) {
      return nullptr;
    }
    write_tensor(*input->constant, tensors_.emplace_back());
    return &tensors_.back();
  }

  const onnx::TypeProto* getInputType(std::size_t slot) const override {
    return node_->input(slot) != nullptr ? &inputs_[slot] : nullptr;
  }

  std::size_t getNumInputs() const override { return inputs_.size(); }
  std::size_t getNumOutputs() const override { return outputs_.size(); }
  onnx::TypeProto* getOutputType(std::size_t slot) override { return &outputs_.at(slot); }
  bool hasOutput(std::size_t slot) override { return node_->output(slot) != nullptr; }
  onnx::GraphInferencer* getGraphAttributeInferencer(const std::string& /*name*/) override { return nullptr; }
  const onnx::SparseTensorProto* getInputSparseData(std::size_t /*slot*/) const override { return nullptr; }
  const onnx::TensorShapeProto* getSymbolicInput(std::size_t /*slot*/) const override { return nullptr; }

 private:
  std::string name_of(const Dim& dim) {
    constexpr std::size_t kMostNames = 64;  // Keeps the search short for a Concat of thousands.
    const auto found = std::ranges::find(dims_, dim);
    if (found != dims_.end()) return names_[found - dims_.begin()];
    if (dims_.size() == kMostNames) return {};
    dims_.push_back(dim);
    return names_.emplace_back(std::to_string(names_.size()));
  }

  const Node* node_;
  bool use_shapes_;
  std::vector<onnx::TypeProto> inputs_;
  std::vector<onnx::TypeProto> outputs_;
  std::vector<Dim> dims_;
  std::vector<std::string> names_;
  mutable std::list<onnx::AttributeProto> attributes_;
  mutable std::list<onnx::TensorProto> tensors_;
};

/// ONNX's message without the `[ShapeInferenceError]` in front.
std::string_view plain_message(std::string_view message) {
  return message.starts_with('[') ? message.substr(std::min(message.size(), message.find(']') + 2)) : message;
}

}  // namespace

void infer(Node& node, bool use_shapes) {
  const onnx::OpSchema* schema = schema_of(node);
  const auto is_untyped = [](const Value* input) {
    return input != nullptr && input->type.kind == Type::Kind::Unknown;
  };
  if (schema == nullptr || std::ranges::any_of(node.inputs(), is_untyped)) return;

  NodeContext context(node, use_shapes);
  try {
    schema->GetTypeAndShapeInferenceFunction()(context);
    schema->CheckInputOutputType(context);
  } catch (const std::exception& error) {
    std::string types;
    for (const Value* input : node.inputs()) {
      if (input != nullptr && types.size() < 200) types += (types.empty() ? "" : ", ") + input->type.to_string();
    }
    fail("invalid on ({}): {}", types, plain_message(error.what()));
  }
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    Type type = context.output_type(slot);
    if (node.output(slot) != nullptr && type.kind != Type::Kind::Unknown) node.output(slot)->type = std::move(type);
  }
}

}  // namespace nnferry::schema

// From a sketch to ONNX's messages.

#include "nnferry/cases/sweep/sketch.h"

#include <onnx/defs/parser.h>
#include <onnx/onnx-data.pb.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>

#include "nnferry/formats/onnx/write/versions.h"
#include "nnferry/schema/proto.h"

namespace nnferry::cases::sweep {
namespace {

Type type_of(const Operand& operand, bool all_free) {
  Type type = Type::tensor(operand.dtype);
  if (operand.is_sequence) {
    type = Type::container(Type::Kind::Sequence, type);
  } else {
    type.shape.emplace();
    for (std::int64_t axis = 0; const std::int64_t size : operand.items.at(0).dims()) {
      const bool is_free = all_free || std::ranges::count(operand.free_axes, axis) > 0;
      const std::string name = operand.names_free_axes ? fmt::format("{}_{}", operand.name, axis) : "";
      type.shape->push_back(is_free ? Dim::size(name) : Dim(size));
      ++axis;
    }
  }
  return operand.is_optional ? Type::container(Type::Kind::Optional, type) : type;
}

void write_node(const Sketch& sketch, onnx::NodeProto& node) {
  node.set_op_type(sketch.op);
  for (const std::string& name : sketch.inputs) node.add_input(name);
  for (const std::string& name : sketch.outputs) node.add_output(name);
  for (const Attribute& attribute : sketch.attributes) schema::write_attribute(attribute, *node.add_attribute());
  for (const auto& [name, text] : sketch.graphs) {
    onnx::AttributeProto& attribute = *node.add_attribute();
    attribute.set_name(name);
    attribute.set_type(onnx::AttributeProto::GRAPH);
    const auto status = onnx::OnnxParser::Parse(*attribute.mutable_g(), text.c_str());
    if (!status.IsOK()) fail("the {} of {} does not parse: {}", name, sketch.op, status.ErrorMessage());
  }
}

/// All but the graph's outputs.
onnx::ModelProto write_model(const Sketch& sketch, bool all_free) {
  onnx::ModelProto model;
  model.set_producer_name("nnferry");
  onnx::OperatorSetIdProto& opset = *model.add_opset_import();
  opset.set_domain("");
  opset.set_version(sketch.opset);
  model.set_ir_version(onnx_format::ir_version_of("", sketch.opset));
  onnx::GraphProto& graph = *model.mutable_graph();
  graph.set_name(sketch.op);
  write_node(sketch, *graph.add_node());
  for (const Operand& operand : sketch.operands) {
    if (operand.is_constant) {
      onnx::TensorProto& tensor = *graph.add_initializer();
      tensor.set_name(operand.name);
      schema::write_tensor(operand.items.at(0), tensor);
    } else {
      onnx::ValueInfoProto& input = *graph.add_input();
      input.set_name(operand.name);
      schema::write_type(type_of(operand, all_free), *input.mutable_type(), &Dim::name);
    }
  }
  return model;
}

bool is_complete(const Type& type) {
  return type.is_tensor() ? type.dtype != DType::Undefined : type.element && is_complete(*type.element);
}

std::string encode_value(const Operand& operand) {
  onnx::OptionalProto optional;
  onnx::SequenceProto sequence;
  onnx::TensorProto tensor;
  if (operand.is_sequence) {
    sequence.set_name(operand.name);
    sequence.set_elem_type(onnx::SequenceProto::TENSOR);
    for (const Tensor& item : operand.items) schema::write_tensor(item, *sequence.add_tensor_values());
  } else {
    tensor.set_name(operand.name);
    schema::write_tensor(operand.items.at(0), tensor);
  }
  if (!operand.is_optional) return operand.is_sequence ? sequence.SerializeAsString() : tensor.SerializeAsString();
  optional.set_name(operand.name);
  if (operand.is_absent) {
    optional.set_elem_type(onnx::OptionalProto::UNDEFINED);
  } else if (operand.is_sequence) {
    optional.set_elem_type(onnx::OptionalProto::SEQUENCE);
    *optional.mutable_sequence_value() = std::move(sequence);
  } else {
    optional.set_elem_type(onnx::OptionalProto::TENSOR);
    *optional.mutable_tensor_value() = std::move(tensor);
  }
  return optional.SerializeAsString();
}

}  // namespace

std::optional<std::string> encode_model(const Sketch& sketch) {
  onnx::ModelProto model = write_model(sketch, false);
  onnx::ModelProto inferred = model;
  try {
    onnx::shape_inference::InferShapes(inferred, onnx::OpSchemaRegistry::Instance(),
                                       onnx::ShapeInferenceOptions(/*check_type_val=*/true, /*strict_mode_val=*/1));
  } catch (const std::runtime_error&) {
    return std::nullopt;
  }
  for (std::size_t slot = 0; slot < sketch.outputs.size(); ++slot) {
    if (sketch.outputs[slot].empty()) continue;
    Type type = Type::tensor(sketch.output_dtypes.at(slot));
    for (const onnx::ValueInfoProto& info : inferred.graph().value_info()) {
      const Type found = info.name() == sketch.outputs[slot] ? schema::read_type(info.type()) : Type{};
      if (is_complete(found)) type = found.without_shape();
    }
    onnx::ValueInfoProto& output = *model.mutable_graph()->add_output();
    output.set_name(sketch.outputs[slot]);
    schema::write_type(type, *output.mutable_type());
  }
  return model.SerializeAsString();
}

bool share_a_model(const Sketch& a, const Sketch& b) {
  return write_model(a, true).SerializeAsString() == write_model(b, true).SerializeAsString();
}

Strings encode_inputs(const Sketch& sketch) {
  Strings inputs;
  for (const Operand& operand : sketch.operands) {
    if (!operand.is_constant) inputs.push_back(encode_value(operand));
  }
  return inputs;
}

}  // namespace nnferry::cases::sweep

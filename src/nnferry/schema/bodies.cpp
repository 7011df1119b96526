// The operators that ONNX defines by other operators.

#include "nnferry/schema/bodies.h"

#include <algorithm>

#include "nnferry/schema/lookup.h"
#include "nnferry/schema/proto.h"
#include "nnferry/schema/schema.h"

namespace nnferry::schema {
namespace {

/// No name inside one of ONNX's bodies starts like this. Some are built from text, so it has to be an identifier.
constexpr const char* kCallersPrefix = "caller_";

Bytes no_external_data(const onnx::TensorProto& /*tensor*/, std::int64_t /*size*/) {
  fail("a built-in function cannot have external data");
}

/// The node alone, with its attributes' defaults filled in.
onnx::NodeProto describe_node(const Node& node, const onnx::OpSchema& schema) {
  onnx::NodeProto proto;
  proto.set_op_type(node.op);
  proto.set_domain(node.domain);
  for (const Value* input : node.inputs()) proto.add_input(input != nullptr ? "in" : "");
  for (const Value* output : node.outputs()) proto.add_output(output != nullptr ? "out" : "");
  for (const Attribute& attribute : node.attributes) write_attribute(attribute, *proto.add_attribute());
  for (const auto& [name, formal] : schema.attributes()) {
    if (!node.attributes.has(name) && formal.default_value.has_name()) *proto.add_attribute() = formal.default_value;
  }
  return proto;
}

/// Keeps the names of a caller's subgraph apart from those of the body that it is copied into.
void set_names_apart(onnx::GraphProto& graph) {
  const auto rename = [](std::string& name) {
    if (!name.empty()) name.insert(0, kCallersPrefix);
  };
  for (auto* infos : {graph.mutable_input(), graph.mutable_output(), graph.mutable_value_info()}) {
    for (onnx::ValueInfoProto& info : *infos) rename(*info.mutable_name());
  }
  for (auto& tensor : *graph.mutable_initializer()) rename(*tensor.mutable_name());
  for (auto& tensor : *graph.mutable_sparse_initializer()) rename(*tensor.mutable_values()->mutable_name());
  for (onnx::NodeProto& node : *graph.mutable_node()) {
    std::ranges::for_each(*node.mutable_input(), rename);
    std::ranges::for_each(*node.mutable_output(), rename);
    for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_g()) set_names_apart(*attribute.mutable_g());
    }
  }
}

std::optional<onnx::FunctionProto> build_body(const Node& node, const onnx::OpSchema& schema,
                                              const onnx::NodeProto& call, int opset) {
  std::vector<onnx::TypeProto> types(node.inputs().size());
  for (std::size_t slot = 0; slot < types.size(); ++slot) {
    if (node.input(slot) != nullptr) write_type(node.input(slot)->type, types[slot]);
  }
  onnx::FunctionProto body;
  try {
    if (schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), body, opset)) return body;
  } catch (const std::exception& error) {
    fail("ONNX cannot expand it: {}", error.what());
  }
  return std::nullopt;
}

/// A body that is built for one call lists the outputs that the call omits, but does not compute them.
void define_omitted_outputs(const Node& call, onnx::FunctionProto& body) {
  for (int slot = 0; slot < body.output_size() && body.input_size() > 0; ++slot) {
    const auto computes = [&](const onnx::NodeProto& node) {
      return std::ranges::count(node.output(), body.output(slot)) > 0;
    };
    if (call.output(slot) != nullptr || std::ranges::any_of(body.node(), computes)) continue;
    onnx::NodeProto& filler = *body.add_node();
    filler.set_op_type("Identity");
    filler.add_input(body.input(0));
    filler.add_output(body.output(slot));
  }
}

Function read_body(const Node& node, const onnx::NodeProto& call, onnx::FunctionProto body) {
  define_omitted_outputs(node, body);
  body.clear_attribute_proto();
  for (const onnx::AttributeProto& attribute : call.attribute()) {
    if (!attribute.has_g()) *body.add_attribute_proto() = attribute;
  }
  return read_function(body, {{"", *newest_opset("")}}, no_external_data);
}

}  // namespace

std::optional<Function> function_body(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return std::nullopt;
  const onnx::NodeProto call = describe_node(node, *schema);
  if (!schema->HasContextDependentFunction()) {
    return schema->HasFunction() ? std::optional(read_body(node, call, *schema->GetFunction())) : std::nullopt;
  }
  // The call describes a graph attribute as an empty graph, which ONNX would copy into the body.
  if (!node.subgraphs().empty()) return std::nullopt;
  auto body = build_body(node, *schema, call, schema->context_dependent_function_opset_versions().back());
  return body ? std::optional(read_body(node, call, *std::move(body))) : std::nullopt;
}

std::vector<Function> function_bodies(const Node& node, const onnx::NodeProto& message, const Strings& captured) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return {};
  onnx::NodeProto call = describe_node(node, *schema);
  for (const onnx::AttributeProto& given : message.attribute()) {
    for (onnx::AttributeProto& attribute : *call.mutable_attribute()) {
      if (attribute.name() == given.name() && attribute.has_g()) set_names_apart(*attribute.mutable_g() = given.g());
    }
  }
  std::vector<Function> functions;
  const auto add = [&](onnx::FunctionProto body) {
    for (const std::string& name : captured) body.add_input(kCallersPrefix + name);
    functions.push_back(read_body(node, call, std::move(body)));
  };
  for (const int opset : schema->function_opset_versions()) add(*schema->GetFunction(opset));
  for (const int opset : schema->context_dependent_function_opset_versions()) {
    if (auto body = build_body(node, *schema, call, opset)) add(*std::move(body));
  }
  return functions;
}

}  // namespace nnferry::schema

#include "nnferry/schema/schema.h"

#include <onnx/defs/parser.h>

#include <algorithm>
#include <array>
#include <map>

#include "nnferry/schema/lookup.h"
#include "nnferry/schema/proto.h"

namespace nnferry::schema {
namespace {

Bytes no_external_data(const onnx::TensorProto& /*tensor*/, std::int64_t /*size*/) {
  fail("a built-in function cannot have external data");
}

onnx::AttributeProto::AttributeType type_of(const AttributeValue& value) {
  using Kind = onnx::AttributeProto;
  constexpr std::array kByAlternative{Kind::INT,        Kind::FLOAT,   Kind::STRING,   Kind::INTS,
                                      Kind::FLOATS,     Kind::STRINGS, Kind::TENSOR,   Kind::TENSORS,
                                      Kind::TYPE_PROTO, Kind::GRAPH,   Kind::UNDEFINED};
  static_assert(kByAlternative.size() == std::variant_size_v<AttributeValue>);
  return kByAlternative.at(value.index());
}

void check_operands(const Values& values, const std::vector<onnx::OpSchema::FormalParameter>& formals, int least,
                    int most, std::string_view what) {
  if (std::cmp_less(values.size(), least)) fail("it has {} {}s, but needs at least {}", values.size(), what, least);
  if (std::cmp_greater(values.size(), most)) fail("it has {} {}s, but takes at most {}", values.size(), what, most);
  for (std::size_t slot = 0; slot < values.size(); ++slot) {
    const auto& formal = formals[std::min(slot, formals.size() - 1)];
    if (values[slot] == nullptr && formal.GetOption() != onnx::OpSchema::Optional &&
        (what == "input" || formal.GetOption() == onnx::OpSchema::Single)) {
      fail("its {} {} is missing", what, formal.GetName());
    }
  }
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

bool build_body(const Node& node, const onnx::OpSchema& schema, const onnx::NodeProto& call,
                onnx::FunctionProto& body) {
  if (!schema.HasContextDependentFunction()) {
    if (schema.HasFunction()) body = *schema.GetFunction();
    return schema.HasFunction();
  }
  // The call describes a graph attribute as an empty graph, which ONNX would copy into the body.
  if (!node.subgraphs().empty()) return false;
  std::vector<onnx::TypeProto> types(node.inputs().size());
  for (std::size_t slot = 0; slot < types.size(); ++slot) {
    if (node.input(slot) != nullptr) write_type(node.input(slot)->type, types[slot]);
  }
  try {
    return schema.BuildContextDependentFunction(onnx::FunctionBodyBuildContextImpl(call, types), body,
                                                schema.context_dependent_function_opset_versions().back());
  } catch (const std::exception& error) {
    fail("ONNX cannot expand it: {}", error.what());
  }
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

}  // namespace

std::optional<int> newest_opset(const std::string& domain) {
  const auto& ranges = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map();
  const auto found = ranges.find(domain);
  return found == ranges.end() ? std::nullopt : std::optional(found->second.second);
}

std::optional<int> since_version(const std::string& domain, const std::string& op, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, domain);
  return schema == nullptr ? std::nullopt : std::optional(schema->SinceVersion());
}

std::vector<Operator> operators() {
  std::map<std::pair<std::string, std::string>, std::vector<int>> versions;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    versions[{schema.domain(), schema.Name()}].push_back(schema.SinceVersion());
  }
  std::vector<Operator> all;
  for (auto& [key, list] : versions) {
    std::ranges::sort(list);
    const onnx::OpSchema& newest = *onnx::OpSchemaRegistry::Schema(key.second, key.first);
    all.push_back({key.first, key.second, list, newest.HasFunction() || newest.HasContextDependentFunction(),
                   newest.Deprecated()});
  }
  return all;
}

void check(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return;
  check_operands(node.inputs(), schema->inputs(), schema->min_input(), schema->max_input(), "input");
  check_operands(node.outputs(), schema->outputs(), schema->min_output(), schema->max_output(), "output");
  for (const Attribute& attribute : node.attributes) {
    const auto formal = schema->attributes().find(attribute.name);
    if (formal == schema->attributes().end()) fail("the operator has no attribute {}", attribute.name);
    if (formal->second.type != type_of(attribute.value) && formal->second.type != onnx::AttributeProto::SPARSE_TENSOR) {
      fail("attribute {} has the wrong type", attribute.name);
    }
  }
  for (const auto& [name, formal] : schema->attributes()) {
    if (formal.required && !node.attributes.has(name)) fail("attribute {} is missing", name);
  }
}

std::optional<Function> function_body(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return std::nullopt;
  const onnx::NodeProto call = describe_node(node, *schema);
  onnx::FunctionProto body;
  if (!build_body(node, *schema, call, body)) return std::nullopt;
  define_omitted_outputs(node, body);
  *body.mutable_attribute_proto() = call.attribute();
  return read_function(body, {{"", *newest_opset("")}}, no_external_data);
}

Function parse_function(const std::string& text) {
  onnx::FunctionProto proto;
  const onnx::Common::Status status = onnx::OnnxParser::Parse(proto, text);
  if (!status.IsOK()) fail("{}", status.ErrorMessage());
  return read_function(proto, {}, no_external_data);
}

}  // namespace nnferry::schema

#include "nnferry/schema/schema.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "nnferry/schema/lookup.h"

namespace nnferry::schema {
namespace {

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

}  // namespace nnferry::schema

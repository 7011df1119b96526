#include "nnferry/schema/signature.h"

#include <algorithm>
#include <map>

#include "nnferry/schema/lookup.h"
#include "nnferry/schema/proto.h"

namespace nnferry::schema {
namespace {

bool is_known(const Type& type) {
  if (type.is_tensor()) return type.dtype != DType::Undefined;
  return type.element && is_known(*type.element);
}

bool equals(const AttributeValue& value, const onnx::AttributeProto& proto) {
  if (!proto.has_name()) return false;
  if (const auto* number = std::get_if<std::int64_t>(&value)) return *number == proto.i();
  if (const auto* number = std::get_if<double>(&value)) return static_cast<float>(*number) == proto.f();
  if (const auto* text = std::get_if<std::string>(&value)) return *text == proto.s();
  return false;
}

}  // namespace

bool is_available(const std::string& op, int opset) {
  const onnx::OpSchema* schema = onnx::OpSchemaRegistry::Schema(op, opset, "");
  return schema != nullptr && !schema->Deprecated();
}

void drop_new_defaults(Node& node, int older) {
  const onnx::OpSchema* now = schema_of(node);
  const onnx::OpSchema* before = onnx::OpSchemaRegistry::Schema(node.op, older, node.domain);
  if (now == nullptr || before == nullptr) return;
  for (const auto& [name, formal] : now->attributes()) {
    const AttributeValue* value = node.attributes.find(name);
    if (value != nullptr && !before->attributes().contains(name) && equals(*value, formal.default_value))
      node.attributes.erase(name);
  }
}

bool TypeGroup::allows(const Type& type) const {
  if (!is_known(type)) return true;
  onnx::TypeProto proto;
  write_type(type.without_shape(), proto);
  return std::ranges::count(allowed, *onnx::Utils::DataTypeUtils::ToType(proto)) > 0;
}

std::vector<TypeGroup> type_groups(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr) return {};
  std::vector<TypeGroup> groups;
  std::map<std::string, std::size_t> positions;
  const auto group_of = [&](const std::vector<onnx::OpSchema::FormalParameter>& formals,
                            std::size_t slot) -> TypeGroup& {
    const auto& formal = formals.at(std::min(slot, formals.size() - 1));
    const std::size_t position = formal.GetIsHomogeneous()
                                     ? positions.try_emplace(formal.GetTypeStr(), groups.size()).first->second
                                     : groups.size();
    if (position < groups.size()) return groups[position];
    TypeGroup& group = groups.emplace_back();
    for (const onnx::DataType type : formal.GetTypes()) group.allowed.push_back(*type);
    return group;
  };
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    if (node.input(slot) != nullptr) group_of(schema->inputs(), slot).inputs.push_back(slot);
  }
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    if (node.output(slot) != nullptr) group_of(schema->outputs(), slot).outputs.push_back(slot);
  }
  return groups;
}

}  // namespace nnferry::schema

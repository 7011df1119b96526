#include "nnferry/cases/sweep/definition.h"

#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>

#include "nnferry/schema/schema.h"

namespace nnferry::cases::sweep {
namespace {

Formal read_formal(const onnx::OpSchema::FormalParameter& formal) {
  std::set<DType> plain;
  std::set<DType> held;
  for (const onnx::DataType type : formal.GetTypes()) {
    const std::size_t start = type->rfind('(') + 1;
    const std::optional<DType> dtype = dtype_from_name(type->substr(start, type->find(')') - start));
    if (dtype) (type->starts_with("tensor(") ? plain : held).insert(*dtype);
  }
  const std::set<DType>& dtypes = plain.empty() ? held : plain;
  return {formal.GetName(),
          formal.GetTypeStr(),
          {dtypes.begin(), dtypes.end()},
          formal.GetOption() == onnx::OpSchema::Optional,
          formal.GetOption() == onnx::OpSchema::Variadic};
}

FormalAttribute read_attribute(const onnx::OpSchema::Attribute& formal) {
  FormalAttribute result{formal.name, formal.required, formal.type == onnx::AttributeProto::FLOAT};
  const onnx::AttributeProto& fallback = formal.default_value;
  if (fallback.has_i()) result.fallback = fallback.i();
  if (fallback.has_f()) result.fallback = static_cast<double>(fallback.f());
  if (fallback.has_s()) result.fallback = fallback.s();
  return result;
}

}  // namespace

std::vector<Definition> definitions_of(const std::string& op) {
  std::vector<Definition> definitions;
  for (int opset = *schema::newest_opset(""); opset >= 1;) {
    const onnx::OpSchema* found = onnx::OpSchemaRegistry::Schema(op, opset, "");
    if (found == nullptr) break;
    Definition definition{op, found->since_version(), opset};
    opset = found->since_version() - 1;
    if (found->Deprecated()) continue;
    for (const auto& formal : found->inputs()) definition.inputs.push_back(read_formal(formal));
    for (const auto& formal : found->outputs()) definition.outputs.push_back(read_formal(formal));
    for (const auto& [name, formal] : found->attributes()) definition.attributes.push_back(read_attribute(formal));
    std::ranges::sort(definition.attributes, {}, &FormalAttribute::name);
    definitions.insert(definitions.begin(), std::move(definition));
  }
  return definitions;
}

}  // namespace nnferry::cases::sweep

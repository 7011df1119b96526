#include "nnferry/schema/precision.h"

#include <algorithm>
#include <set>

#include "nnferry/schema/lookup.h"

namespace nnferry::schema {
namespace {

using Formal = onnx::OpSchema::FormalParameter;

bool is_float32(const Value* value) {
  return value != nullptr && value->type.is_tensor() && value->type.dtype == DType::Float32;
}

const Formal& formal_at(const std::vector<Formal>& formals, std::size_t slot) {
  return formals[std::min(slot, formals.size() - 1)];
}

bool takes_float16(const Formal& formal) {
  return formal.GetIsHomogeneous() &&
         std::ranges::any_of(formal.GetTypes(), [](onnx::DataType type) { return *type == "tensor(float16)"; });
}

}  // namespace

std::vector<std::size_t> float16_inputs(const Node& node) {
  const onnx::OpSchema* schema = schema_of(node);
  if (schema == nullptr || schema->inputs().empty() || schema->outputs().empty()) return {};
  std::vector<std::size_t> slots;
  std::set<std::string> parameters;
  for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
    const Formal& formal = formal_at(schema->inputs(), slot);
    if (!is_float32(node.input(slot)) || !takes_float16(formal)) continue;
    slots.push_back(slot);
    parameters.insert(formal.GetTypeStr());
  }
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    if (is_float32(node.output(slot)) && !parameters.contains(formal_at(schema->outputs(), slot).GetTypeStr()))
      return {};
  }
  return slots;
}

}  // namespace nnferry::schema

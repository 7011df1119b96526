#include "nnferry/schema/constraints.h"

#include <algorithm>
#include <span>

#include "nnferry/schema/lookup.h"

namespace nnferry::schema {
namespace {

using Formal = onnx::OpSchema::FormalParameter;

/// No more uses, operands or values than this are looked at, which keeps a pass over all nodes linear.
constexpr std::size_t kReach = 32;

/// The name of the operand's type parameter. Empty if each of its values may have another type.
std::string_view parameter_of(const std::vector<Formal>& formals, std::size_t slot) {
  if (formals.empty()) return {};
  const Formal& formal = formals[std::min(slot, formals.size() - 1)];
  return formal.GetIsHomogeneous() ? std::string_view(formal.GetTypeStr()) : std::string_view();
}

void add_same_typed(const Use& use, std::vector<const Value*>& found) {
  const onnx::OpSchema* schema = schema_of(*use.node);
  const std::string_view parameter = schema != nullptr ? parameter_of(schema->inputs(), use.slot) : "";
  if (parameter.empty()) return;
  const auto add = [&](const Values& values, const std::vector<Formal>& formals) {
    for (std::size_t slot = 0; slot < std::min(values.size(), kReach); ++slot) {
      if (values[slot] != nullptr && parameter_of(formals, slot) == parameter &&
          std::ranges::count(found, values[slot]) == 0) {
        found.push_back(values[slot]);
      }
    }
  };
  add(use.node->inputs(), schema->inputs());
  add(use.node->outputs(), schema->outputs());
}

}  // namespace

Type required_type(const Value& value) {
  std::vector<const Value*> found{&value};
  for (std::size_t i = 0; i < std::min(found.size(), kReach); ++i) {
    const Value& each = *found[i];
    if (each.type.is_tensor() && each.type.dtype != DType::Undefined) return each.type.without_shape();
    for (const Use& use : std::span(each.uses()).first(std::min(each.uses().size(), kReach)))
      add_same_typed(use, found);
  }
  return {};
}

}  // namespace nnferry::schema

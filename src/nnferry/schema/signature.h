#pragma once

#include <string>
#include <vector>

#include "nnferry/graph/graph.h"

/// What one version of an operator takes, for fitting a node to it.
namespace nnferry::schema {

/// Whether the opset has this operator of the default domain, and has not deprecated it.
bool is_available(const std::string& op, int opset);

/// Erases the attributes that have their default values, and that the operator lacks in the `older` opset.
void drop_new_defaults(Node& node, int older);

/// Inputs and outputs of a node that must have one type.
struct TypeGroup {
  std::vector<std::size_t> inputs;
  std::vector<std::size_t> outputs;
  Strings allowed;  ///< In ONNX's notation.

  /// A type that is not known passes.
  [[nodiscard]] bool allows(const Type& type) const;
};

/// The groups of a node that passes `check`. Empty for an operator without a schema.
std::vector<TypeGroup> type_groups(const Node& node);

}  // namespace nnferry::schema

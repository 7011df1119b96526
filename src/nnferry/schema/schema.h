#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/model.h"

/// What ONNX's own library knows of operators, behind an interface without protobuf.
namespace nnferry::schema {

/// Empty for a domain that ONNX does not define.
std::optional<int> newest_opset(const std::string& domain);

/// The version in which the definition that `opset` uses was introduced. Empty if that opset lacks the operator.
std::optional<int> since_version(const std::string& domain, const std::string& op, int opset);

struct Operator {
  std::string domain;
  std::string name;
  std::vector<int> versions;
  bool has_function_body = false;
  bool is_deprecated = false;
};

/// Every operator that ONNX defines, sorted by domain and name.
std::vector<Operator> operators();

/// Throws if the node's inputs, outputs or attributes are not those of its operator. One without a schema passes.
void check(const Node& node);

/// Sets the types of the node's outputs by ONNX's inference. Sizes that it cannot tell become new symbols.
/// Throws if the inputs do not fit the operator; with `use_shapes` off, only element types are looked at.
/// Does nothing for an operator without a schema, or if an input's type is unknown.
void infer(Node& node, bool use_shapes = true);

/// The definition of the node's operator by other operators, if it has one for these inputs and attributes.
std::optional<Function> function_body(const Node& node);

}  // namespace nnferry::schema

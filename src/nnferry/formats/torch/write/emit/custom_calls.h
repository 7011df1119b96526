#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "nnferry/formats/torch/write/emit/custom_op.h"
#include "nnferry/formats/torch/write/emit/registry.h"
#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry::pytorch {

/// A user's function, and the name under which the generated code calls it.
struct CustomFunction {
  CustomOp op;
  std::string alias;
};

/// Makes the nodes of users' operators into calls of their functions.
class CustomCalls {
 public:
  /// Moves those nodes of `model` into a domain of their own, where no pass takes them for what they were.
  CustomCalls(Model& model, const std::vector<CustomOp>& ops);
  CustomCalls(const CustomCalls&) = delete;
  CustomCalls& operator=(const CustomCalls&) = delete;
  ~CustomCalls() = default;

  /// If the node is one of them, sets the types of its outputs, reports one that is needed but unknown, and returns
  /// true.
  bool infer(Node& node, Diagnostics& diagnostics) const;
  /// Gives each function a name that no variable will hide.
  std::vector<CustomFunction> name_functions(py::Names& names);
  /// The converter for a node of a user's operator; the registry's for any other.
  [[nodiscard]] const Converter* converter(const Node& node) const;

 private:
  [[nodiscard]] const CustomFunction* find(const Node& node) const;
  void convert(Op& op) const;

  Graph* graph_;
  std::map<std::string, CustomFunction, std::less<>> functions_;
  /// The attributes' defaults of the model's own functions, by operator and overload.
  std::map<std::pair<std::string, std::string>, Attributes> defaults_;
  Converter converter_;
};

}  // namespace nnferry::pytorch

#include "nnferry/formats/mxnet/write/support.h"

#include "nnferry/formats/mxnet/write/op.h"
#include "nnferry/passes/opset/steps.h"
#include "nnferry/schema/schema.h"

namespace nnferry::mxnet::writing {

std::vector<std::pair<std::string, std::string>> operator_support() {
  std::vector<std::pair<std::string, std::string>> rows;
  for (const schema::Operator& each : schema::operators()) {
    const std::string name = each.domain.empty() ? each.name : each.domain + "::" + each.name;
    // In the reverse of the order in which `normalize` tries them.
    std::string handling = each.has_function_body ? "function" : "refused";
    if (registered<Converters>().find(name) != nullptr) handling = "converter";
    if (name == "Constant" || name == "CastLike") handling = "pass";
    if (opset::steps().find(name, Node::kNewest) != nullptr) handling = "step";
    rows.emplace_back(name, handling);
  }
  return rows;
}

}  // namespace nnferry::mxnet::writing

#include "nnferry/passes/opset/rewriting.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "nnferry/graph/clone.h"
#include "nnferry/schema/schema.h"

namespace nnferry::opset {

Ints known_ints(const Node& node, std::size_t slot, std::string_view name) {
  if (!is_given(node.input(slot))) return {};
  std::optional<Ints> values = constant_ints(node.input(slot));
  if (!values) fail("before opset {}, {} must be constant", node.version + 1, name);
  return *std::move(values);
}

bool fits_float32(double number) {
  return !std::isfinite(number) ||
         (std::abs(number) <= std::numeric_limits<float>::max() && static_cast<float>(number) == number);
}

void drop_omitted_operands(Node& node) {
  Values inputs = node.inputs();
  while (!inputs.empty() && inputs.back() == nullptr) inputs.pop_back();
  if (!node.is("Loop")) node.set_inputs(inputs);
  std::size_t count = node.outputs().size();
  while (count > 1 && node.output(count - 1) == nullptr) --count;
  if (node.subgraphs().empty() && !node.is("Split")) node.truncate_outputs(count);
}

bool expand(Node& node, int opset) {
  const int own = std::exchange(node.version, opset);
  const std::optional<Function> function = schema::function_body(node);
  node.version = own;
  if (function) inline_call(node, *function);
  return function.has_value();
}

}  // namespace nnferry::opset

#include <algorithm>

#include "nnferry/build/builder.h"
#include "nnferry/passes/quantization/quantization.h"

namespace nnferry {
namespace {

bool dequantizes_constant(const Node& node) {
  return node.is("DequantizeLinear") &&
         std::ranges::all_of(node.inputs(), [](const Value* input) { return input == nullptr || input->constant; });
}

}  // namespace

void delay_dequantization(Graph& graph) {
  // A visit by `for_each_node` may not erase the node before it.
  std::vector<Node*> users;
  for_each_node(graph, [&](Node& node) { users.push_back(&node); });
  for (Node* user : users) {
    for (Value* value : user->inputs()) {
      Node* early = value != nullptr && value->sole_user() == user ? value->producer() : nullptr;
      if (early == nullptr || &early->graph() != &user->graph() || !dequantizes_constant(*early)) continue;
      Node& late = Builder(user->graph(), user, early->origin).node(early->op, early->inputs(), early->attributes, 0);
      user->graph().erase(*early);
      late.set_output(0, value);
    }
  }
}

}  // namespace nnferry

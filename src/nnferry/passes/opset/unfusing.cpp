#include "nnferry/passes/opset/unfusing.h"

#include <algorithm>

#include "nnferry/analysis/microsoft.h"
#include "nnferry/graph/clone.h"

namespace nnferry::opset {

Rewrite replacing_by(Unfuse unfuse) {
  return [unfuse](Node& node) {
    microsoft::check(node);
    Builder b(node);
    const Values results = unfuse(b, node);
    for (const Attribute& attribute : node.attributes) fail("attribute {} is not supported", attribute.name);
    replace_node(node, results);
  };
}

bool take_flag(Node& node, std::string_view name) { return node.attributes.take<std::int64_t>(name).value_or(0) != 0; }

Attributes take(Node& node, std::initializer_list<std::string_view> names) {
  Attributes taken;
  for (const std::string_view name : names) {
    if (const AttributeValue* value = node.attributes.find(name)) taken.set(name, *value);
    node.attributes.erase(name);
  }
  return taken;
}

Attributes take_window(Node& node) {
  return take(node,
              {"auto_pad", "ceil_mode", "count_include_pad", "dilations", "group", "kernel_shape", "pads", "strides"});
}

Value* arranged(Builder& b, Value* x, bool transposes, bool moves_batch) {
  if (!transposes && !moves_batch) return x;
  const std::optional<std::int64_t> rank = x->type.rank();
  if (!rank)
    fail("the rank of a transposed input is unknown; if a model input lacks a shape, give it one with --input");
  if (moves_batch && *rank < 3) fail("transBatchA and transBatchB need at least three axes");
  if (*rank < 2) return x;
  Ints order = iota(*rank);
  if (moves_batch) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (transposes) std::iter_swap(order.end() - 2, order.end() - 1);
  return b.op("Transpose", {x}, {{"perm", order}});
}

Value* with_channels_first(Builder& b, Value* x, bool is_last, const std::function<Value*(Value*)>& compute) {
  if (!is_last) return compute(x);
  const std::int64_t rank = x->type.rank().value_or(0);
  if (rank < 3) fail("channels_last needs an input that is known to have at least three axes");
  Ints forth = iota(rank);
  Ints back = forth;
  std::rotate(forth.begin() + 1, forth.end() - 1, forth.end());
  std::rotate(back.begin() + 1, back.begin() + 2, back.end());
  return b.op("Transpose", {compute(b.op("Transpose", {x}, {{"perm", forth}}))}, {{"perm", back}});
}

}  // namespace nnferry::opset

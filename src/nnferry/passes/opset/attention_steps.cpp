#include "nnferry/build/builder.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

Value* sequence_length(Builder& b, Value* keys) {
  return b.op("Shape", {keys}, {{"start", std::int64_t{-2}}, {"end", std::int64_t{-1}}});
}

/// A mask with one column was broadcast over the keys. Later versions hide the keys that it has no column for.
void attention_24(Node& node) {
  Value* mask = node.input(3);
  if (mask == nullptr || mask->type.rank() == 0) return;
  if (mask->type.shape && mask->type.shape->back().value().value_or(1) != 1) return;
  Builder b(node);
  Value* count = sequence_length(b, &node.required_input(1));
  if (node.input(4) != nullptr) count = b.add(sequence_length(b, node.input(4)), count);
  node.set_input(3, b.op("Expand", {mask, count}));
}

/// Inputs with an axis of heads could state its size too.
void attention_25(Node& node) {
  if (node.required_input(0).type.rank() != 4) return;
  node.attributes.erase("q_num_heads");
  node.attributes.erase("kv_num_heads");
}

}  // namespace

void add_attention_steps(StepTable& table) {
  table.add("Attention", 24, attention_24);
  table.add("Attention", 25, attention_25);
}

}  // namespace nnferry::opset

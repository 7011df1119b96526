// ONNX Runtime's layout for one CPU keeps the channels in blocks of 8 or 16, filled up with zeros. Here a tensor keeps
// those extra channels, but has them in their usual order.

#include <algorithm>

#include "nnferry/graph/questions.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/opset/unfusing.h"

namespace nnferry::opset {
namespace {

constexpr std::string_view kDomain = "com.microsoft.nchwc";

std::int64_t take_block(Node& node) {
  if (const std::optional<std::int64_t> block = node.attributes.take<std::int64_t>("block"); block == 8 || block == 16)
    return *block;
  fail(
      "its layout depends on the CPU that saved the file, which does not show it. Save the model again with the "
      "graph_optimization_level ORT_ENABLE_EXTENDED or lower");
}

Values reorder_input(Builder& b, Node& node) {
  const std::int64_t block = take_block(node);
  Value* x = &node.required_input(0);
  const bool is_last = take_flag(node, "channels_last");
  const std::optional<std::int64_t> channels = fixed_size(x, is_last ? -1 : 1);
  if (!channels || rank_of(x) != 4) fail("it needs an image with a fixed number of channels");
  if (is_last) x = b.op("Transpose", {x}, {{"perm", Ints{0, 3, 1, 2}}});
  const std::int64_t missing = (block - (*channels % block)) % block;
  return {missing == 0 ? x : b.op("Pad", {x, b.ints({0, 0, 0, 0, 0, missing, 0, 0})})};
}

Values reorder_output(Builder& b, Node& node) {
  node.attributes.erase("block");
  Value* x = &node.required_input(0);
  const std::int64_t channels = node.attributes.take<std::int64_t>("channels").value_or(0);
  if (fixed_size(x, 1) != channels) x = b.op("Slice", {x, b.ints({0}), b.ints({channels}), b.ints({1})});
  return {take_flag(node, "channels_last") ? b.op("Transpose", {x}, {{"perm", Ints{0, 2, 3, 1}}}) : x};
}

/// A weight has a block of outputs innermost. Before that comes a block of inputs, unless it has fewer.
Values convolution(Builder& b, Node& node) {
  const std::int64_t block = take_block(node);
  const Ints dims = node.required_input(1).type.static_dims().value_or(Ints());
  const std::int64_t inner = dims.size() == 4 && dims[1] >= block ? block : 1;
  if (dims.size() != 4 || dims[0] % block != 0 || dims[1] % inner != 0)
    fail("its weight is not made of blocks of {}", block);
  if (!node.input(1)->constant) fail("its weight is not a constant");
  const Tensor blocked =
      node.input(1)->constant->reshaped({dims[0] / block, dims[1] / inner, dims[2], dims[3], inner, block});
  Value* weight = b.constant(view::transpose(blocked, {0, 5, 1, 4, 2, 3}).reshaped(dims));
  weight->is_weight = node.input(1)->is_weight;
  node.set_input(1, weight);
  return fused_conv(b, node);
}

Values pooling(Builder& b, Node& node) {
  take(node, {"block", "storage_order"});
  return {b.op(node.op, {&node.required_input(0)}, take_window(node))};
}

Values upsample(Builder& b, Node& node) {
  node.attributes.erase("block");
  const Ints factors = node.attributes.take<Ints>("scales").value_or(Ints());
  Attributes attributes = take(node, {"mode", "coordinate_transformation_mode"});
  attributes.set("coordinate_transformation_mode", attributes.text("coordinate_transformation_mode", "asymmetric"));
  attributes.set("nearest_mode", std::string("floor"));
  Value* scales = b.numbers(DType::Float32, {std::ssize(factors)}, {factors.begin(), factors.end()});
  return {b.op("Resize", {&node.required_input(0), nullptr, scales}, attributes)};
}

/// The block, if the node splits one off the channels so that a sum can broadcast.
std::optional<std::int64_t> split_block(const Node* node) {
  const Ints shape = is(node, "Reshape") ? constant_ints(node->input(1)).value_or(Ints()) : Ints();
  return shape.size() == 5 && Ints(shape.begin(), shape.end() - 1) == Ints{0, -1, 0, 0} ? std::optional(shape[4])
                                                                                        : std::nullopt;
}

/// What the node proves of the block. 0 for nothing.
std::int64_t block_shown_by(const Node& node) {
  if (node.domain != kDomain) return split_block(&node).value_or(0);
  const Node* layer = node.op == "ReorderOutput" && node.input(0) != nullptr ? node.input(0)->producer() : &node;
  if (!is(layer, "com.microsoft.nchwc::Conv") || layer->input(1) == nullptr || !layer->input(1)->constant) return 0;
  const Ints& dims = layer->input(1)->constant->dims();
  if (dims.size() != 4) return 0;
  if (dims[0] % 16 != 0 || (dims[1] > 16 && dims[1] % 16 != 0)) return 8;
  return dims[0] - node.attributes.integer("channels", dims[0]) >= 8 || (dims[1] > 8 && dims[1] < 16) ? 16 : 0;
}

}  // namespace

void note_channel_blocks(Graph& graph) {
  std::vector<Node*> blocked;
  for_each_node(graph, [&](Node& node) {
    if (node.domain == kDomain) blocked.push_back(&node);
  });
  if (blocked.empty()) return;
  std::int64_t block = 0;
  std::vector<Node*> reshapes;
  for_each_node(graph, [&](Node& node) {
    block = std::max(block, block_shown_by(node));
    const Node* sum = node.is("Reshape") && node.input(0) != nullptr ? node.input(0)->producer() : nullptr;
    const bool joins =
        is_any(sum, {"Add", "Sum", "Mul"}) && sum->input(0) != nullptr && split_block(sum->input(0)->producer());
    if (joins || split_block(&node)) reshapes.push_back(&node);
  });
  for (Node* node : blocked) node->attributes.set("block", block);
  for (Node* node : reshapes) {
    node->op = "Identity";
    node->attributes = {};
    node->set_inputs({node->input(0)});
  }
}

void add_nchwc_steps(StepTable& table) {
  const auto add = [&](std::string_view op, Unfuse unfuse) {
    table.retire(fmt::format("{}::{}", kDomain, op), replacing_by(unfuse));
  };
  add("ReorderInput", reorder_input);
  add("ReorderOutput", reorder_output);
  add("Conv", convolution);
  add("Upsample", upsample);
  for (const std::string_view op : {"MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"}) add(op, pooling);
}

}  // namespace nnferry::opset

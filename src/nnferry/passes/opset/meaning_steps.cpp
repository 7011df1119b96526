// Versions in which the same node computes something else.

#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// Gives the second input trailing axes of size 1, so that its first axis meets `axis` of the first input.
void align_second_input(Node& node, std::int64_t axis) {
  const std::int64_t rank = rank_of(&node.required_input(1));
  const std::int64_t missing =
      rank_of(&node.required_input(0)) - normalize_axis(axis, rank_of(&node.required_input(0))) - rank;
  if (rank == 0 || missing <= 0) return;
  Ints axes = iota(missing);
  for (std::int64_t& each : axes) each += rank;
  Builder b(node);
  node.set_input(1, b.op("Unsqueeze", {node.input(1), b.ints(axes)}));
}

void broadcast_7(Node& node) {
  const bool broadcasts = node.attributes.take<std::int64_t>("broadcast").value_or(0) != 0;
  const std::optional<std::int64_t> axis = node.attributes.take<std::int64_t>("axis");
  if (broadcasts && axis) align_second_input(node, *axis);
}

/// A list of slopes was one for each channel.
void prelu_7(Node& node) {
  if (node.required_input(1).type.rank() == 1 && rank_of(&node.required_input(0)) > 2) align_second_input(node, 1);
}

/// These worked on all axes from `axis` on, as one.
void softmax_13(Node& node) {
  Value* x = &node.required_input(0);
  const std::int64_t axis = node.attributes.integer("axis", 1);
  const std::optional<Shape>& shape = x->type.shape;
  node.attributes.set("axis", axis);
  if (axis == -1) return;
  if (shape && product({shape->begin() + normalize_axis(axis, std::ssize(*shape)) + 1, shape->end()}) == 1) return;

  Builder before(node);
  node.set_input(0, before.op("Flatten", {x}, {{"axis", axis}}));
  node.attributes.set("axis", std::int64_t{-1});
  postprocess(node, 0, [&](Builder& b, Value* flat) {
    return b.op("Reshape", {flat, b.op("Shape", {x})}, {{"allowzero", std::int64_t{1}}});
  });
}

/// With `spatial` off, there were statistics for each position as well as for each channel.
void batch_normalization_9(Node& node) {
  if (node.attributes.take<std::int64_t>("spatial").value_or(1) != 0) return;
  Value* x = &node.required_input(0);
  if (node.required_input(1).type.rank() == 1) return;
  Builder before(node);
  node.set_input(0, before.op("Flatten", {x}));
  for (std::size_t slot = 1; slot < node.inputs().size(); ++slot) {
    node.set_input(slot, before.op("Reshape", {&node.required_input(slot), before.ints({-1})}));
  }
  postprocess(node, 0, [&](Builder& b, Value* flat) { return b.op("Reshape", {flat, b.op("Shape", {x})}); });
}

/// Training was asked for by having more than one output.
void batch_normalization_14(Node& node) {
  bool trains = false;
  for (std::size_t slot = 1; slot < node.outputs().size(); ++slot) {
    if (node.output(slot) == nullptr) continue;
    if (slot > 2 && !node.output(slot)->uses().empty()) fail("its saved_mean and saved_var outputs have no newer form");
    trains = true;
  }
  node.truncate_outputs(trains ? 3 : 1);
  while (trains && node.outputs().size() < 3) node.add_output();
  if (trains) node.attributes.set("training_mode", std::int64_t{1});
}

/// The mask had the type of the data.
void dropout_10(Node& node) {
  if (node.output(1) == nullptr || node.output(1)->uses().empty()) return;
  postprocess(node, 1, [&](Builder& b, Value* mask) { return b.op("CastLike", {mask, &node.required_input(0)}); });
}

/// The scale and the bias were one for each group.
void group_normalization_21(Node& node) {
  Builder b(node);
  Value* channels = b.op("Shape", {&node.required_input(0)}, {{"start", std::int64_t{1}}, {"end", std::int64_t{2}}});
  Value* groups = b.ints({node.attributes.require<std::int64_t>("num_groups")});
  Value* shape = b.concat({groups, b.div(channels, groups)});
  for (const std::size_t slot : {1, 2}) {
    Value* column = b.unsqueeze(&node.required_input(slot), {1});
    node.set_input(slot, b.op("Reshape", {b.op("Expand", {column, shape}), b.ints({-1})}));
  }
}

/// One axis was tiled, and it came as an input.
void tile_6(Node& node) {
  Builder b(node);
  const auto as_index = [&](std::size_t slot) {
    Value* index = b.cast(&node.required_input(slot), DType::Int64);
    return b.op("Reshape", {index, b.ints({1})});
  };
  Value* ones = b.ints(Ints(static_cast<std::size_t>(rank_of(&node.required_input(0))), 1));
  node.set_inputs({node.input(0), b.op("ScatterElements", {ones, as_index(2), as_index(1)})});
}

/// It took integers, and cut off the fraction of its result.
void integers_as_floats(Node& node) {
  const DType dtype = node.required_input(0).type.dtype;
  if (!is_integer(dtype)) return;
  Builder before(node);
  node.set_input(0, before.cast(node.input(0), DType::Float64));
  postprocess(node, 0, [&](Builder& b, Value* y) { return b.cast(y, dtype); });
}

/// PyTorch's exporter leaves out the last axis of a real signal. ONNX Runtime accepts that, though no version does.
void complete_stft_signal(Node& node) {
  if (node.required_input(0).type.rank() != 2) return;
  Builder b(node);
  node.set_input(0, b.unsqueeze(node.input(0), {2}));
}

}  // namespace

void add_meaning_steps(StepTable& table) {
  table.add({"Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less"}, 7, broadcast_7);
  table.add("BatchNormalization", 7, [](Node& node) { node.attributes.erase("is_test"); });
  table.add("BatchNormalization", 9, batch_normalization_9);
  table.add("BatchNormalization", 14, batch_normalization_14);
  table.add("Dropout", 10, dropout_10);
  table.add("Erf", 13, integers_as_floats);
  table.add("GroupNormalization", 21, group_normalization_21);
  table.add("PRelu", 7, prelu_7);
  table.add({"ReduceLogSum", "ReduceLogSumExp"}, 28, integers_as_floats);
  table.add({"Softmax", "LogSoftmax", "Hardmax"}, 13, softmax_13);
  table.add("STFT", Node::kNewest, complete_stft_signal);
  table.add("Tile", 6, tile_6);
}

}  // namespace nnferry::opset

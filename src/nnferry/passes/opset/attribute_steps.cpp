// Versions that say the same thing in another way.

#include <algorithm>
#include <cctype>
#include <limits>

#include "nnferry/build/builder.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

Rewrite rename(std::string_view from, std::string_view to) {
  return [=](Node& node) {
    if (const AttributeValue* value = node.attributes.find(from)) node.attributes.set(to, AttributeValue(*value));
    node.attributes.erase(from);
  };
}

Rewrite drop(std::string_view name) {
  return [=](Node& node) { node.attributes.erase(name); };
}

/// For a default that changed: writes the old one out.
Rewrite keep_default(std::string_view name, const AttributeValue& value) {
  return [=](Node& node) {
    if (!node.attributes.has(name)) node.attributes.set(name, value);
  };
}

void cast_6(Node& node) {
  auto name = node.attributes.require<std::string>("to");
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return static_cast<char>(std::tolower(c)); });
  const std::optional<DType> dtype = dtype_from_name(name);
  if (!dtype) fail("there is no type {}", name);
  node.attributes.set("to", static_cast<std::int64_t>(*dtype));
}

void lp_pool_2(Node& node) {
  const double p = node.attributes.real("p", 2);
  if (!(p >= 1 && p <= 1e6) || p != static_cast<double>(static_cast<std::int64_t>(p)))
    fail("later versions need a whole p");
  node.attributes.set("p", static_cast<std::int64_t>(p));
}

void clip_11(Node& node) {
  // The bounds default to the ends of float32, not to none: an infinity is clipped.
  constexpr double kLargest = std::numeric_limits<float>::max();
  Builder b(node);
  node.set_input(1, b.scalar_like(&node.required_input(0), node.attributes.take<double>("min").value_or(-kLargest)));
  node.set_input(2, b.scalar_like(node.input(0), node.attributes.take<double>("max").value_or(kLargest)));
}

void split_2(Node& node) {
  if (node.input(1) == nullptr) return;
  node.set_input(1, Builder(node).op("Cast", {node.input(1)}, {{"to", static_cast<std::int64_t>(DType::Int64)}}));
}

void split_18(Node& node) {
  if (node.input(1) == nullptr) node.attributes.set("num_outputs", std::ssize(node.outputs()));
}

void grid_sample_20(Node& node) {
  const std::string mode = node.attributes.text("mode", "bilinear");
  node.attributes.set("mode", mode.starts_with("bi") ? mode.substr(2) : mode);
}

void dft_20(Node& node) {
  const std::int64_t axis = node.attributes.take<std::int64_t>("axis").value_or(1);
  node.set_input(2, Builder(node).constant(Tensor::from_ints(DType::Int64, {}, {axis})));
}

}  // namespace

void add_attribute_steps(StepTable& table) {
  table.move_to_inputs({"Reshape"}, 5, {{"shape", 1}});
  table.move_to_inputs({"Slice"}, 10, {{"starts", 1}, {"ends", 2}, {"axes", 3}});
  table.move_to_inputs({"TopK"}, 10, {{"k", 1}});
  table.move_to_inputs({"Pad"}, 11, {{"pads", 1}, {"value", 2, DType::Undefined}});
  table.move_to_inputs({"Dropout"}, 12, {{"ratio", 1, DType::Float32}});
  table.move_to_inputs({"Squeeze", "Unsqueeze", "ReduceSum"}, 13, {{"axes", 1}});
  table.move_to_inputs({"Split"}, 13, {{"split", 1}});
  table.move_to_inputs({"ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceMax", "ReduceMean",
                        "ReduceMin", "ReduceProd", "ReduceSumSquare"},
                       18, {{"axes", 1}});
  table.add("Cast", 6, cast_6);
  table.add("Clip", 11, clip_11);
  table.add("Concat", 4, keep_default("axis", std::int64_t{1}));
  table.add("DFT", 20, dft_20);
  table.add("Dropout", 7, drop("is_test"));
  table.add("Gemm", 7, drop("broadcast"));
  table.add("GridSample", 20, grid_sample_20);
  table.add("HammingWindow", 29, [](Node& node) {
    keep_default("alpha", double{25.0F / 46})(node);
    keep_default("beta", double{21.0F / 46})(node);
  });
  table.add({"LpPool", "GlobalLpPool"}, 2, lp_pool_2);
  table.add("Pad", 2, rename("paddings", "pads"));
  table.add({"RNN", "GRU", "LSTM"}, 7, drop("output_sequence"));
  table.add("RoiAlign", 16, keep_default("coordinate_transformation_mode", "output_half_pixel"));
  table.add("Selu", 6, [](Node& node) {
    keep_default("alpha", double{1.6732F})(node);
    keep_default("gamma", double{1.0507F})(node);
  });
  table.add("Split", 2, split_2);
  table.add("Split", 18, split_18);
  table.retire("Scatter", [](Node& node) { node.op = "ScatterElements"; });
}

}  // namespace nnferry::opset

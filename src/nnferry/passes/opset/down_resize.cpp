// The way back from Resize's newest form to Upsample.

#include <algorithm>
#include <cmath>

#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

constexpr std::string_view kTransformation = "coordinate_transformation_mode";

void resize_19(Node& node) {
  if (node.attributes.text(kTransformation, "") == "half_pixel_symmetric")
    fail("before opset 19, it has no half_pixel_symmetric transformation");
}

/// `listed`, which is for `axes`, with the other axes' entries taken from `others`. Both hold `rows` lists.
Value* for_all_axes(Builder& b, Value* listed, Value* others, const Ints& axes, std::int64_t rank, std::int64_t rows) {
  Ints sources = iota(rows * rank);
  for (std::int64_t next = rows * rank, row = 0; row < rows; ++row) {
    for (const std::int64_t axis : axes) sources[(row * rank) + normalize_axis(axis, rank)] = next++;
  }
  return b.op("Gather", {b.concat({b.op("CastLike", {others, listed}), listed}), b.ints(sources)});
}

void resize_18(Node& node) {
  if (!is_given(node.input(3))) node.attributes.erase("keep_aspect_ratio_policy");
  if (node.attributes.text("mode", "nearest") == "nearest") node.attributes.erase("antialias");
  const std::optional<Ints> axes = node.attributes.take<Ints>("axes");
  if (!axes || axes->empty()) return;
  Builder b(node);
  const std::int64_t rank = rank_of(&node.required_input(0));
  Value* zeros = b.ints(Ints(static_cast<std::size_t>(rank), 0));
  Value* ones = b.ints(Ints(static_cast<std::size_t>(rank), 1));
  const auto complete = [&](std::size_t slot, Value* others, std::int64_t rows) {
    if (is_given(node.input(slot))) node.set_input(slot, for_all_axes(b, node.input(slot), others, *axes, rank, rows));
  };
  complete(1, b.concat({zeros, ones}), 2);
  complete(2, ones, 1);
  complete(3, b.op("Shape", {node.input(0)}), 1);
}

/// Scales that give just the sizes that the node asks for.
Value* scales_for_sizes(Node& node) {
  const std::optional<Shape>& from = node.required_input(0).type.shape;
  const std::optional<Shape> to = node.input(3)->elements ? node.input(3)->elements : node.output()->type.shape;
  Floats scales;
  for (std::size_t axis = 0; from && to && axis < std::min(from->size(), to->size()); ++axis) {
    if (const std::optional<Dim> whole = (*to)[axis].divided_by((*from)[axis]); whole && whole->is_static()) {
      scales.push_back(static_cast<double>(whole->value().value_or(1)));
    } else if (const std::optional<Ints> sizes = static_values({(*from)[axis], (*to)[axis]})) {
      const auto [before, after] = std::pair(static_cast<float>((*sizes)[0]), static_cast<float>((*sizes)[1]));
      const float scale = after / before;
      if (std::floor(scale * before) == after && std::floor(double{scale} * before) == after) scales.push_back(scale);
    }
  }
  if (!from || scales.size() != from->size()) fail("before opset 11, it takes scales, and none give just these sizes");
  return Builder(node).constant(Tensor::from_floats(DType::Float32, {std::ssize(scales)}, scales));
}

/// Resize-10 is asymmetric. It takes the element before on an axis that grows, and the one after on one that shrinks.
bool samples_as_resize_10(const Node& node, const Value* scales) {
  const std::string mode = node.attributes.text("mode", "nearest");
  const std::string transformation = node.attributes.text(kTransformation, "half_pixel");
  const std::string rounding = node.attributes.text("nearest_mode", "round_prefer_floor");
  if (mode != "nearest") return mode == "linear" && transformation == "asymmetric";
  if (node.origin->op == "Upsample") return true;  // Its scales are at least 1, even where they are not known.
  const std::optional<Floats> known = constant_floats(scales);
  return known && std::ranges::all_of(*known, [&](double scale) {
           if (transformation == "asymmetric") return scale == 1 || rounding == (scale > 1 ? "floor" : "ceil");
           return transformation.ends_with("half_pixel") && rounding.starts_with("round") && scale == std::floor(scale);
         });
}

void resize_11(Node& node) {
  Value* scales = is_given(node.input(3)) ? scales_for_sizes(node) : &node.required_input(2);
  if (!samples_as_resize_10(node, scales))
    fail("before opset 11, it has only the asymmetric transformation, linear or with the nearest element before");
  node.attributes = {{"mode", node.attributes.text("mode", "nearest")}};
  node.set_inputs({node.input(0), scales});
}

void resize_10(Node& node) {
  const std::optional<Floats> scales = constant_floats(node.input(1));
  if (!scales || std::ranges::any_of(*scales, [](double scale) { return scale < 1; }))
    fail("before opset 10, its scales must be constant and at least 1");
  node.op = "Upsample";
}

void upsample_9(Node& node) {
  const std::optional<Floats> scales = constant_floats(node.input(1));
  if (!scales) fail("before opset 9, scales must be constant");
  node.attributes.set("scales", *scales);
  node.set_inputs({node.input(0)});
}

}  // namespace

void spell_resize(Node& node) {
  if (node.version < 11) return;
  for (const std::size_t slot : {1, 2}) {
    if (node.version < 13 && node.input(slot) == nullptr)
      node.set_input(slot, Builder(node).constant(Tensor::from_floats(DType::Float32, {0}, {})));
    if (node.version >= 13 && node.input(slot) != nullptr && !is_given(node.input(slot))) node.set_input(slot, nullptr);
  }
  // Beside scales or sizes that have elements, the other can only be empty.
  for (const std::size_t slot : {2, 3}) {
    const Value* other = node.input(5 - slot);
    if (node.version >= 13 && node.input(slot) != nullptr && !node.input(slot)->type.static_dims() && is_given(other) &&
        other->type.static_dims())
      node.set_input(slot, nullptr);
  }
  if (node.version < 13 || node.attributes.text(kTransformation, "") != "tf_half_pixel_for_nn") return;
  if (node.attributes.text("mode", "nearest") != "nearest" || node.attributes.text("nearest_mode", "") != "floor")
    fail("from opset 13 on, it has no tf_half_pixel_for_nn transformation");
  node.attributes.set(kTransformation, std::string("half_pixel"));
  node.attributes.set("nearest_mode", std::string("round_prefer_ceil"));
}

void add_down_resize(StepTable& table) {
  table.down({"Resize"}, 10, resize_10);
  table.down({"Resize"}, 11, resize_11);
  table.down({"Resize"}, 18, resize_18);
  table.down({"Resize"}, 19, resize_19);
  table.down({"Upsample"}, 9, upsample_9);
}

}  // namespace nnferry::opset

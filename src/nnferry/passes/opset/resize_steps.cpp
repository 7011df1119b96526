// Upsample and the versions of Resize.

#include <algorithm>

#include "nnferry/build/builder.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// There was one scale for the height and one for the width.
void upsample_7(Node& node) {
  if (!node.attributes.has("scales")) {
    const auto scale = [&](std::string_view name) { return node.attributes.require<double>(name); };
    node.attributes.set("scales", Floats{1, 1, scale("height_scale"), scale("width_scale")});
  }
  node.attributes.erase("height_scale");
  node.attributes.erase("width_scale");
}

void make_asymmetric(Node& node, Value* scales, const std::string& nearest_mode) {
  node.set_inputs({&node.required_input(0), nullptr, scales});
  if (node.attributes.text("mode", "") == "bilinear") node.attributes.set("mode", std::string("linear"));
  node.attributes.set("coordinate_transformation_mode", std::string("asymmetric"));
  node.attributes.set("nearest_mode", nearest_mode);
}

void replace_upsample(Node& node) {
  make_asymmetric(node, &node.required_input(1), "floor");
  node.op = "Resize";
}

/// The nearest element was the one before on an axis that grows, and the one after on an axis that shrinks.
void resize_11(Node& node) {
  Value* scales = &node.required_input(1);
  const bool is_known = scales->constant && scales->constant->size() <= std::int64_t{limits::kRank};
  const Floats known = is_known ? scales->constant->floats() : Floats{};
  const bool grows = !is_known || std::ranges::any_of(known, [](double scale) { return scale > 1; });
  const bool shrinks = node.attributes.text("mode", "nearest") == "nearest" &&
                       (!is_known || std::ranges::any_of(known, [](double scale) { return scale < 1; }));
  if (grows && shrinks) {
    Builder b(node);
    Value* one = b.scalar(DType::Float32, 1);
    Node& shrink = b.node("Resize", {&node.required_input(0)}, node.attributes, 1);
    Builder before(shrink);
    make_asymmetric(shrink, before.op("Min", {scales, one}), "ceil");
    node.set_input(0, shrink.output());
    scales = b.op("Max", {scales, one});
  }
  make_asymmetric(node, scales, shrinks && !grows ? "ceil" : "floor");
}

std::optional<std::int64_t> length_of(const Value* value) {
  if (value == nullptr) return 0;
  const std::optional<Ints> dims = value->type.static_dims();
  return dims ? std::optional(element_count(*dims)) : std::nullopt;
}

/// Resize-11 could omit an input only by giving an empty tensor, and exporters still do so at every version.
void drop_unused_inputs(Node& node) {
  const std::optional<std::int64_t> scales = length_of(node.input(2));
  const std::optional<std::int64_t> sizes = length_of(node.input(3));
  const bool crops = node.attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize";
  if (node.input(1) != nullptr && (!crops || length_of(node.input(1)) == 0)) node.set_input(1, nullptr);
  if (node.input(2) != nullptr && (scales == 0 || (!scales && sizes > 0))) node.set_input(2, nullptr);
  if (node.input(3) != nullptr && (sizes == 0 || (!sizes && scales > 0))) node.set_input(3, nullptr);

  // ONNX's inference rejects sizes whose number it does not know.
  const std::optional<Ints> axes = node.attributes.get<Ints>("axes");
  const std::optional<std::int64_t> count = axes ? std::ssize(*axes) : node.required_input(0).type.rank();
  if (node.input(3) != nullptr && !sizes && count) {
    Builder b(node);
    node.set_input(3, b.op("Reshape", {node.input(3), b.ints({*count})}));
  }
}

}  // namespace

// Resize-13 dropped the transformation `tf_half_pixel_for_nn` and has nothing in its place, so a node keeps it.
void add_resize_steps(StepTable& table) {
  table.add("Upsample", 7, upsample_7);
  table.move_to_inputs({"Upsample"}, 9, {{"scales", 1, DType::Float32}});
  table.retire("Upsample", replace_upsample);
  table.add("Resize", 11, resize_11);
  table.add("Resize", Node::kNewest, drop_unused_inputs);
}

}  // namespace nnferry::opset

#include "nnferry/analysis/shapes.h"

#include <algorithm>
#include <limits>
#include <string_view>
#include <unordered_map>

#include "nnferry/analysis/ml_types.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/resize_shape.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

using Result = std::optional<Shape>;

const Result& input_shape(const Node& node, std::size_t slot = 0) { return node.input(slot)->type.shape; }

/// A number that is used as a size is one, or the model fails there.
Dim as_size(const Dim& dim, Symbols& symbols) { return dim.at_least(0) ? dim : symbols.apply("size", {dim}, true); }

Result sizes_in(Value* value, Symbols& symbols) {
  Result sizes = elements_of(value);
  if (sizes) std::ranges::transform(*sizes, sizes->begin(), [&](const Dim& dim) { return as_size(dim, symbols); });
  return sizes;
}

Result elementwise(Node& node, Symbols& symbols) {
  Shape shape;
  for (const Value* input : node.inputs()) {
    if (!input->type.shape) return std::nullopt;
    shape = symbols.broadcast(shape, *input->type.shape);
  }
  return shape;
}

Result mat_mul(Node& node, Symbols& symbols) {
  const Result& a = input_shape(node, 0);
  const Result& b = input_shape(node, 1);
  if (!a || !b || a->size() < 2 || b->size() < 2) return std::nullopt;
  Shape shape = symbols.broadcast(Shape(a->begin(), a->end() - 2), Shape(b->begin(), b->end() - 2));
  shape.insert(shape.end(), {(*a)[a->size() - 2], b->back()});
  return shape;
}

Result reshape(Node& node, Symbols& symbols) {
  Result shape = elements_of(node.input(1));
  if (!shape) return std::nullopt;
  const Result& from = input_shape(node);
  const bool zero_copies = node.attributes.integer("allowzero", 0) == 0;
  Dim others = 1;
  for (std::size_t axis = 0; axis < shape->size(); ++axis) {
    Dim& dim = (*shape)[axis];
    if (dim == -1) continue;
    const bool can_copy = zero_copies && !dim.at_least(1) && (!from || axis < from->size());
    if (!dim.at_least(0) || (can_copy && !from)) {
      dim = Dim::size();
    } else if (can_copy && dim == 0) {
      dim = (*from)[axis];
    } else if (can_copy && !(*from)[axis].divided_by(dim)) {
      dim = symbols.apply("or", {dim, (*from)[axis]}, true);
    }
    others = others * dim;
  }
  for (Dim& dim : *shape) {
    if (dim != -1) continue;
    const std::optional<Dim> rest = from ? product(*from).divided_by(others) : Dim::size();
    dim = rest ? as_size(*rest, symbols) : symbols.apply("Div", {product(*from), others}, true);
  }
  return shape;
}

Result flatten(Node& node, Symbols& /*symbols*/) {
  const Result& from = input_shape(node);
  if (!from) return unknown_shape(2);
  const std::int64_t axis = node.attributes.integer("axis", 1);
  const auto split = from->begin() + (axis == std::ssize(*from) ? axis : normalize_axis(axis, std::ssize(*from)));
  return Shape{product({from->begin(), split}), product({split, from->end()})};
}

Result expand(Node& node, Symbols& symbols) {
  const Result sizes = sizes_in(node.input(1), symbols);
  const Result& from = input_shape(node);
  return sizes && from ? Result(symbols.broadcast(*from, *sizes)) : std::nullopt;
}

Result constant_of_shape(Node& node, Symbols& symbols) { return sizes_in(node.input(0), symbols); }

Result tile(Node& node, Symbols& symbols) {
  Result shape = sizes_in(node.input(1), symbols);
  const Result& from = input_shape(node);
  if (!shape || !from || shape->size() != from->size()) return std::nullopt;
  std::ranges::transform(*shape, *from, shape->begin(), std::multiplies());
  return shape;
}

Result concat(Node& node, Symbols& /*symbols*/) {
  Result shape = node.output()->type.shape;
  if (!shape) return std::nullopt;
  const std::int64_t axis = normalize_axis(node.attributes.integer("axis", 0), std::ssize(*shape));
  (*shape)[axis] = 0;
  for (const Value* input : node.inputs()) {
    if (!input->type.shape || input->type.shape->size() != shape->size()) return std::nullopt;
    (*shape)[axis] = (*shape)[axis] + (*input->type.shape)[axis];
  }
  return shape;
}

Dim sliced_size(const Dim& size, const Dim& start, const Dim& end, const Dim& step, Symbols& symbols) {
  if (const std::optional<Ints> known = static_values({start, end, step, size})) {
    return SliceRange::clamp((*known)[0], (*known)[1], (*known)[2], (*known)[3]).count;
  }
  const Dim stop = end.at_least(std::numeric_limits<std::int64_t>::max()) ? size : end;
  if (step == 1 && start.at_least(0) && (stop - start).at_least(0) && (size - stop).at_least(0)) return stop - start;
  return symbols.apply("slice", {size, start, stop, step}, true);
}

Result slice(Node& node, Symbols& symbols) {
  Result shape = input_shape(node);
  if (!shape) return std::nullopt;
  const std::optional<Ints> axes = slice_axes(node);
  const Result starts = elements_of(node.input(1));
  const Result ends = elements_of(node.input(2));
  const Result steps = node.input(4) != nullptr || !axes ? elements_of(node.input(4)) : Shape(axes->size(), 1);
  if (!axes || !starts || !ends || !steps) return unknown_shape(std::ssize(*shape));
  if (starts->size() != axes->size() || ends->size() != axes->size() || steps->size() != axes->size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Dim& size = (*shape)[normalize_axis((*axes)[i], std::ssize(*shape))];
    size = sliced_size(size, (*starts)[i], (*ends)[i], (*steps)[i], symbols);
  }
  return shape;
}

Result pad(Node& node, Symbols& symbols) {
  Result shape = input_shape(node);
  const Result pads = elements_of(node.input(1));
  if (!shape) return std::nullopt;
  const std::optional<Ints> axes = node.input(3) != nullptr ? constant_ints(node.input(3)) : iota(std::ssize(*shape));
  if (!pads || !axes || pads->size() != 2 * axes->size()) return unknown_shape(std::ssize(*shape));
  for (std::size_t i = 0; i < axes->size(); ++i) {
    Dim& size = (*shape)[normalize_axis((*axes)[i], std::ssize(*shape))];
    size = size + (*pads)[i] + (*pads)[i + axes->size()];
    if (size.value().value_or(0) < 0) fail("its pads take off more than there is");
    size = as_size(size, symbols);
  }
  return shape;
}

Result range(Node& node, Symbols& /*symbols*/) {
  for (const Value* input : node.inputs()) {
    const Ints dims = input->type.static_dims().value_or(Ints{});
    if (std::ranges::count(dims, 1) != std::ssize(dims)) fail("its bounds and its step must be single numbers");
  }
  Shape bounds;
  for (Value* input : node.inputs()) {
    const Result bound = elements_of(input);
    if (!bound || bound->size() != 1) return unknown_shape(1);
    bounds.push_back(bound->front());
  }
  const Dim distance = bounds[1] - bounds[0];
  if (bounds[2] == 1 && distance.at_least(0)) return Shape{distance};
  const std::optional<Ints> known = static_values({distance, bounds[2]});
  if (!known || std::ranges::min(*known) == std::numeric_limits<std::int64_t>::min()) return unknown_shape(1);
  const auto [length, step] = std::pair((*known)[0], (*known)[1]);
  if (step == 0) fail("its step is zero");
  return Shape{length != 0 && (length < 0) == (step < 0) ? ((std::abs(length) - 1) / std::abs(step)) + 1 : 0};
}

Result center_crop_pad(Node& node, Symbols& symbols) {
  Result shape = input_shape(node);
  if (!shape) return std::nullopt;
  const Ints axes = resize_axes(node, std::ssize(*shape));
  const Shape sizes = sizes_in(node.input(1), symbols).value_or(unknown_shape(std::ssize(axes)));
  if (sizes.size() != axes.size()) fail("it has {} sizes for {} axes", sizes.size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) (*shape)[axes[i]] = sizes[i];
  return shape;
}

/// With axes known only at run time, their number still tells the rank.
Result change_rank(Node& node, Symbols& /*symbols*/) {
  const std::optional<Ints> axes = small_dims(node.input(1), limits::kRank);
  const Result& from = input_shape(node);
  if (node.output()->type.shape || !axes || !from || element_count(*axes) == 0) return std::nullopt;
  return unknown_shape(std::ssize(*from) + (node.is("Squeeze") ? -element_count(*axes) : element_count(*axes)));
}

using Rule = Result (*)(Node&, Symbols&);

const std::unordered_map<std::string_view, Rule>& rules() {
  static const auto kRules = [] {
    std::unordered_map<std::string_view, Rule> table{{"MatMul", mat_mul},
                                                     {"Reshape", reshape},
                                                     {"Flatten", flatten},
                                                     {"Expand", expand},
                                                     {"Tile", tile},
                                                     {"Concat", concat},
                                                     {"Slice", slice},
                                                     {"Pad", pad},
                                                     {"Range", range},
                                                     {"Resize", resize_shape},
                                                     {"CenterCropPad", center_crop_pad},
                                                     {"Squeeze", change_rank},
                                                     {"Unsqueeze", change_rank},
                                                     {"ConstantOfShape", constant_of_shape}};
    for (const std::string_view op :
         {"Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "And", "Or", "Xor", "Equal", "Less",
          "LessOrEqual", "Greater", "GreaterOrEqual", "Where"}) {
      table[op] = elementwise;
    }
    return table;
  }();
  return kRules;
}

}  // namespace

// ONNX takes no int32 axes for Pad, and no bounds of shape [1] for Range.
bool has_own_shapes(const Node& node) { return node.is("Pad") || node.is("Range"); }

void refine_shapes(Node& node, Symbols& symbols) {
  infer_ml_types(node);
  const auto rule = node.domain.empty() ? rules().find(node.op) : rules().end();
  if (rule == rules().end() || !node.output()->type.is_tensor()) return;
  if (Result shape = rule->second(node, symbols)) node.output()->type.shape = std::move(shape);
}

}  // namespace nnferry

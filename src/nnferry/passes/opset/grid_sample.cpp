// GridSample of images by gathers, and the AffineGrid that feeds it.

#include "nnferry/graph/clone.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// One pixel position along an axis for each point of the grid, and its share of the result.
struct Tap {
  Value* position;
  Value* weight;
};

Value* clamped(Builder& b, Value* x, Value* low, Value* high) { return b.op("Min", {b.op("Max", {x, low}), high}); }

/// Positions count in an image that has a frame of one pixel of zeros, where all that lies outside ends up.
std::vector<Tap> taps(Builder& b, const Node& node, std::int64_t axis) {
  const DType dtype = dtype_of(node.input(1));
  const auto number = [&](double value) { return b.scalar(dtype, value); };
  Value* size = b.cast(b.size(node.input(0), axis), dtype);
  Value* last = b.sub(size, number(1));
  Value* at = b.add(b.op("Gather", {node.input(1), b.integer(3 - axis)}, {{"axis", 3}}), number(1));
  at = node.attributes.integer("align_corners", 0) != 0 ? b.mul(b.div(at, number(2)), last)
                                                        : b.div(b.sub(b.mul(at, size), number(1)), number(2));
  const bool repeats_border = node.attributes.text("padding_mode", "zeros") == "border";
  at = repeats_border ? clamped(b, at, number(0), last) : clamped(b, at, number(-1), size);

  const auto framed = [&](Value* whole, std::int64_t offset) {
    return b.add(b.cast(whole, DType::Int64), b.integer(1 + offset));
  };
  if (node.attributes.text("mode", "") == "nearest") return {{framed(b.op("Round", {at}), 0), nullptr}};
  Value* before = b.op("Min", {b.op("Floor", {at}), last});
  Value* share = b.sub(at, before);
  return {{framed(before, 0), b.sub(number(1), share)}, {framed(before, 1), share}};
}

void grid_sample(Node& node) {
  Value* x = &node.required_input(0);
  const DType dtype = dtype_of(x);
  const bool is_wide = is_float(dtype) && bit_width(dtype) >= 32 && dtype_of(&node.required_input(1)) == dtype;
  if (rank_of(x) != 4 || !is_wide || node.attributes.text("mode", "").ends_with("cubic") ||
      node.attributes.text("padding_mode", "") == "reflection") {
    fail("before opset 16, it has a form only for float32 or float64 images, and is neither cubic nor reflecting");
  }
  Builder b(node);
  Value* framed = b.op("Pad", {x, b.ints({0, 0, 1, 1, 0, 0, 1, 1})});
  Value* pixels = b.op("Flatten", {b.op("Transpose", {framed}, {{"perm", Ints{0, 2, 3, 1}}})}, {{"axis", 3}});
  Value* first_rows = b.mul(b.along_axis(b.range(b.size(x, 0)), 0, 3), b.size(framed, 2));
  Value* width = b.size(framed, 3);
  const std::vector<Tap> columns = taps(b, node, 3);
  Value* sum = nullptr;
  for (const Tap& row : taps(b, node, 2)) {
    Value* start = b.mul(b.add(first_rows, row.position), width);
    for (const Tap& column : columns) {
      Value* term = b.op("Gather", {pixels, b.add(start, column.position)});
      if (row.weight != nullptr) term = b.mul(term, b.unsqueeze(b.mul(row.weight, column.weight), {3}));
      sum = sum == nullptr ? term : b.add(sum, term);
    }
  }
  replace_node(node, {b.op("Transpose", {sum}, {{"perm", Ints{0, 3, 1, 2}}})});
}

/// From -1 to 1 along an axis of `size` elements. With aligned corners, a lone element is at 1, as in ONNX Runtime.
Value* coordinates(Builder& b, Value* size, DType dtype, bool is_aligned) {
  Value* one = b.scalar(dtype, 1);
  Value* two = b.scalar(dtype, 2);
  Value* index = b.cast(b.op("Range", {b.integer(0), size, b.integer(1)}), dtype);
  Value* count = b.cast(size, dtype);
  if (!is_aligned) return b.sub(b.div(b.add(b.mul(index, two), one), count), one);
  Value* last = b.sub(count, one);
  return b.sub(one, b.div(b.mul(b.sub(last, index), two), b.op("Max", {last, one})));
}

/// The function body squeezes without naming the axes, so it fails on a batch or a size of 1.
void affine_grid(Node& node) {
  const std::optional<Ints> length = node.required_input(1).type.static_dims();
  if (length != Ints{4} && length != Ints{5}) fail("before opset 20, its size must be known to have 4 or 5 elements");
  const std::int64_t rank = element_count(*length) - 2;
  const DType dtype = dtype_of(&node.required_input(0));
  const DType wide = dtype == DType::Float64 ? dtype : DType::Float32;
  const auto first_axes = [](std::int64_t count) {
    Ints axes = iota(count);
    for (std::int64_t& axis : axes) ++axis;
    return axes;
  };
  Builder b(node);
  Value* theta = b.op("Unsqueeze", {b.cast(node.input(0), wide), b.ints(first_axes(rank))});
  const auto column = [&](std::int64_t index) {
    return b.op("Gather", {theta, b.integer(index)}, {{"axis", rank + 2}});
  };
  Value* grid = column(rank);
  for (std::int64_t back = 0; back < rank; ++back) {
    Value* size = b.op("Gather", {node.input(1), b.integer(rank + 1 - back)});
    Value* along = coordinates(b, size, wide, node.attributes.integer("align_corners", 0) != 0);
    grid = b.add(grid, b.mul(column(back), b.op("Unsqueeze", {along, b.ints(first_axes(back + 1))})));
  }
  replace_node(node, {b.cast(grid, dtype)});
}

}  // namespace

void add_grid_sample_definition(StepTable& table) {
  table.define("AffineGrid", affine_grid);
  table.define("GridSample", grid_sample);
}

}  // namespace nnferry::opset

// GridSample and DeformConv of images by gathers, and the AffineGrid that feeds the first.

#include "nnferry/convert/window_attributes.h"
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

/// For places in pixels along an axis of `size` pixels, both of the type `dtype`. The positions count in an image that
/// has a frame of one pixel of zeros, where all that lies outside ends up.
std::vector<Tap> taps(Builder& b, Value* at, Value* size, DType dtype, const Attributes& manner) {
  const auto number = [&](double value) { return b.scalar(dtype, value); };
  Value* last = b.sub(size, number(1));
  const bool repeats_border = manner.text("padding_mode", "zeros") == "border";
  at = repeats_border ? clamped(b, at, number(0), last) : clamped(b, at, number(-1), size);

  const auto framed = [&](Value* whole, std::int64_t offset) {
    return b.add(b.cast(whole, DType::Int64), b.integer(1 + offset));
  };
  if (manner.text("mode", "") == "nearest") return {{framed(b.op("Round", {at}), 0), nullptr}};
  Value* before = b.op("Min", {b.op("Floor", {at}), last});
  Value* share = b.sub(at, before);
  return {{framed(before, 0), b.sub(number(1), share)}, {framed(before, 1), share}};
}

/// The taps have three axes, of which the first is the images'. The result has the channels after those.
Value* sample(Builder& b, Value* images, const std::vector<Tap>& rows, const std::vector<Tap>& columns) {
  Value* framed = b.op("Pad", {images, b.ints({0, 0, 1, 1, 0, 0, 1, 1})});
  Value* pixels = b.op("Flatten", {b.op("Transpose", {framed}, {{"perm", Ints{0, 2, 3, 1}}})}, {{"axis", 3}});
  Value* height = b.size(framed, 2);
  Value* first_rows = b.mul(b.along_axis(b.range(b.size(images, 0)), 0, 3), height);
  Value* width = b.size(framed, 3);
  Value* sum = nullptr;
  for (const Tap& row : rows) {
    Value* start = b.mul(b.add(first_rows, row.position), width);
    for (const Tap& column : columns) {
      Value* term = b.op("Gather", {pixels, b.add(start, column.position)});
      if (row.weight != nullptr) term = b.mul(term, b.unsqueeze(b.mul(row.weight, column.weight), {3}));
      sum = sum == nullptr ? term : b.add(sum, term);
    }
  }
  return sum;
}

bool is_wide_image(const Value* x) { return rank_of(x) == 4 && is_float(dtype_of(x)) && bit_width(dtype_of(x)) >= 32; }

void grid_sample(Node& node) {
  Value* x = &node.required_input(0);
  const DType dtype = dtype_of(x);
  if (!is_wide_image(x) || dtype_of(&node.required_input(1)) != dtype ||
      node.attributes.text("mode", "").ends_with("cubic") || node.attributes.text("padding_mode", "") == "reflection") {
    fail("before opset 16, it has a form only for float32 or float64 images, and is neither cubic nor reflecting");
  }
  Builder b(node);
  const auto along = [&](std::int64_t axis) {
    const auto number = [&](double value) { return b.scalar(dtype, value); };
    Value* size = b.cast(b.size(x, axis), dtype);
    Value* at = b.add(b.op("Gather", {node.input(1), b.integer(3 - axis)}, {{"axis", 3}}), number(1));
    at = node.attributes.integer("align_corners", 0) != 0 ? b.op("Mul", {b.div(at, number(2)), b.sub(size, number(1))})
                                                          : b.div(b.sub(b.mul(at, size), number(1)), number(2));
    return taps(b, at, size, dtype, node.attributes);
  };
  const std::vector<Tap> rows = along(2);
  replace_node(node, {b.op("Transpose", {sample(b, x, rows, along(3))}, {{"perm", Ints{0, 3, 1, 2}}})});
}

/// Samples what each element of the kernel sees, and weighs that with a convolution of one pixel.
void deform_conv(Node& node) {
  Value* x = &node.required_input(0);
  Value* offsets = &node.required_input(2);
  const std::optional<Ints> filter = node.required_input(1).type.static_dims();
  if (!is_wide_image(x) || !filter || filter->size() != 4)
    fail("before opset 19, it has a form only for float32 or float64 images and a kernel of a fixed size");
  const DType dtype = dtype_of(x);
  AttributeReader attributes(node.attributes);
  const Window window = read_explicit_window(attributes, {filter->at(2), filter->at(3)});
  const std::int64_t area = element_count(window.kernel);
  const std::int64_t groups = attributes.integer("group", 1);
  const std::int64_t parts = attributes.integer("offset_group", 1);
  const std::int64_t channels = element_count({groups, filter->at(1)});
  if (parts < 1 || channels % parts != 0) fail("its offset_group does not divide its channels");

  Builder b(node);
  const auto with_pixels_of = [&](Value* like, const Ints& front) {
    return b.concat({b.ints(front), b.slice(b.op("Shape", {like}), 0, 2, 4)});
  };
  Value* shifts = b.op("Reshape", {offsets, with_pixels_of(offsets, {-1, area, 2})});
  Value* by_point = b.ints({0, 0, -1});
  const auto along = [&](std::int64_t axis) {
    Floats firsts;
    for (const std::int64_t point : iota(area)) {
      const std::int64_t step = axis == 0 ? point / window.kernel[1] : point % window.kernel[1];
      firsts.push_back(static_cast<double>((step * window.dilations[axis]) - window.pads[axis]));
    }
    Value* starts = b.cast(b.mul(b.range(b.size(offsets, axis + 2)), b.integer(window.strides[axis])), dtype);
    Value* plain = b.add(b.along_axis(starts, axis, 2), b.numbers(dtype, {area, 1, 1}, firsts));
    Value* at = b.op("Reshape", {b.add(b.gather(shifts, b.integer(axis), 2), plain), by_point});
    return taps(b, at, b.cast(b.size(x, axis + 2), dtype), dtype, {});
  };
  const std::vector<Tap> rows = along(0);
  const std::vector<Tap> columns = along(1);
  Value* seen = sample(b, b.op("Reshape", {x, with_pixels_of(x, {-1, channels / parts})}), rows, columns);
  seen = b.op("Transpose", {seen}, {{"perm", Ints{0, 3, 1, 2}}});
  seen = b.op("Reshape", {seen, with_pixels_of(offsets, {-1, channels / parts, area})});
  if (Value* mask = node.input(4)) seen = b.mul(seen, b.op("Reshape", {mask, with_pixels_of(offsets, {-1, 1, area})}));
  seen = b.op("Reshape", {seen, with_pixels_of(offsets, {-1, channels * area})});
  Value* weight = b.op("Reshape", {node.input(1), b.ints({filter->at(0), filter->at(1) * area, 1, 1})});
  replace_node(node, {b.op("Conv", {seen, weight, node.input(3)}, {{"group", groups}})});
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
  table.define("DeformConv", deform_conv);
  table.define("GridSample", grid_sample);
}

}  // namespace nnferry::opset

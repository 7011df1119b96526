// Operators that move elements, and those that make tensors of a shape.

#include <algorithm>
#include <cmath>
#include <limits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

void convert_reshape(Op& op) {
  const Sym x = op.input();
  const bool zero_copies = !op.flag("allowzero");
  // Whatever a lone unknown size comes from, the others leave no choice for it.
  const std::optional<Shape>& tracked = op.node().input(1)->elements;
  const auto is_open = [](const Dim& size) { return !size.is_static() || size == -1; };
  Shape shape = tracked && std::ranges::count_if(*tracked, is_open) == 1 ? *tracked : op.sizes(1, "shape");
  for (std::int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] == 0 && zero_copies) shape[axis] = x.size(axis);
  }
  op.result(reshape(x, shape));
}

void convert_flatten(Op& op) {
  const Sym x = op.input();
  const std::int64_t axis = op.integer("axis", 1);
  const auto split = x.shape.begin() + (axis == x.rank() ? axis : normalize_axis(axis, x.rank()));
  op.result(reshape(x, {product({x.shape.begin(), split}), product({split, x.shape.end()})}));
}

void convert_squeeze(Op& op) {
  Sym x = op.input();
  Ints axes = sorted_axes(op.known_ints(1, "axes"), x.rank());
  for (std::int64_t axis = 0; !op.has(1) && axis < x.rank(); ++axis) {
    if (fixed(x.size(axis)) == 1) axes.push_back(axis);
  }
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) x = squeeze(x, *axis);
  op.result(x);
}

void convert_unsqueeze(Op& op) {
  Sym x = op.input();
  const Ints axes = op.known_ints(1, "axes");
  for (const std::int64_t axis : sorted_axes(axes, x.rank() + std::ssize(axes))) x = unsqueeze(x, axis);
  op.result(x);
}

void convert_shape(Op& op) {
  const Sym x = op.input();
  const SliceRange range = SliceRange::clamp(op.integer("start", 0), op.integer("end", x.rank()), 1, x.rank());
  Syms sizes;
  for (std::int64_t i = 0; i < range.count; ++i) sizes.push_back(size_value(op.net(), x.size(range.first + i)));
  op.result(stack(sizes, 0));
}

void convert_size(Op& op) {
  Sym count = size_value(op.net(), 1);
  for (const Dim& size : op.input().shape) count = count * size_value(op.net(), size);
  op.result(count);
}

/// Each axis becomes two, of which the outer is stretched.
void convert_tile(Op& op) {
  Sym x = op.input();
  const Shape repeats = op.sizes(1, "repeats");
  if (std::ssize(repeats) != x.rank()) fail("it has {} repeats for {} axes", repeats.size(), x.rank());
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis] == 1) continue;
    Shape copies(x.rank() - axis + 1, 1);
    copies[0] = repeats[axis];
    Shape shape = x.shape;
    shape[axis] = shape[axis] * repeats[axis];
    x = reshape(expand(unsqueeze(x, axis), copies), shape);
  }
  op.result(x);
}

void convert_depth_to_space(Op& op) {
  const Sym x = op.input();
  const std::int64_t block = op.integer("blocksize", 1);
  const bool channels_lead = op.choice("mode", {"DCR", "CRD"}) == "CRD";
  const std::optional<Dim> channels = Dim(fixed(x.size(1))).divided_by(Dim(block) * block);
  if (x.rank() != 4 || block < 1 || !channels) fail("its blocks do not fit its input");
  const Shape shape{x.size(0), *channels, x.size(2) * block, x.size(3) * block};
  const Sym ordered =
      channels_lead
          ? reshape(move_axis(reshape(x, {x.size(0), *channels, block * block, x.size(2), x.size(3)}), 2, 1), x.shape)
          : x;
  op.result(op.net().apply("depth_to_space", {ordered}, {{"block_size", block}}, x.dtype, shape));
}

void convert_space_to_depth(Op& op) {
  const Sym x = op.input();
  const std::int64_t block = op.integer("blocksize", 1);
  if (x.rank() != 4 || block < 1 || block > (1 << 15)) fail("its blocks do not fit its input");
  const auto share = [&](const Dim& size) { return size.divided_by(block).value_or(Dim::size()); };
  const Shape shape{x.size(0), x.size(1) * block * block, share(x.size(2)), share(x.size(3))};
  const Sym y = op.net().apply("space_to_depth", {x}, {{"block_size", block}}, x.dtype, shape);
  if (op.choice("mode", {"DCR", "CRD"}) == "DCR") return op.result(y);
  op.result(reshape(move_axis(reshape(y, {shape[0], block * block, x.size(1), shape[2], shape[3]}), 2, 1), shape));
}

void convert_constant_of_shape(Op& op) {
  const Tensor value = op.attribute<Tensor>("value").value_or(Tensor::from_floats(DType::Float32, {1}, {0}));
  const Tensor held = value.dtype() == DType::Bool ? Tensor(DType::UInt8, value.dims(), value.bytes()) : value;
  op.result(expand(op.net().constant(held.reshaped({})), op.sizes(0, "shape")));
}

void convert_range(Op& op) {
  op.ignore({"stash_type"});
  const Sym start = op.scalar(0);
  const Sym step = op.scalar(2);
  Dim count;
  if (op.known(0) && op.known(1) && op.known(2) && is_float(start.dtype)) {
    const auto number = [&](std::size_t slot) { return op.known_floats(slot, "bounds").front(); };
    const double steps = std::ceil((number(1) - number(0)) / number(2));
    if (!(steps < 0x1p31)) fail("it has no end");
    count = static_cast<std::int64_t>(std::max(steps, 0.0));
  } else if (op.result_shape().at(0).is_static()) {
    count = op.result_shape().at(0);
  } else {
    if (!is_integer(start.dtype) || op.known_int(2, "step") != 1)
      throw UnknownSize("MXNet needs its length before the model runs");
    count = op.sizes(1, "limit").at(0) - op.sizes(0, "start").at(0);
  }
  op.result((cast(positions(op.net(), count), start.dtype) * step) + start);
}

/// The column's number less the row's, for the last two axes.
Sym diagonals(Net& net, const Shape& shape) {
  if (shape.size() < 2) fail("its input is no matrix");
  const Sym columns = positions(net, shape.back());
  return columns - unsqueeze(positions(net, shape[shape.size() - 2]), 1);
}

void convert_trilu(Op& op) {
  const Sym x = op.input();
  const Sym k = op.has(1) ? op.scalar(1) : 0;
  op.result(where((op.flag("upper", true) ? greater_or_equal : less_or_equal)(diagonals(op.net(), x.shape), k), x, 0));
}

void convert_eye_like(Op& op) {
  op.ignore({"dtype"});
  op.result(equal(diagonals(op.net(), op.input().shape), size_value(op.net(), op.integer("k", 0))));
}

void convert_one_hot(Op& op) {
  const Floats given = op.known_floats(1, "depth");
  if (given.size() != 1 || !(given.front() >= 1 && given.front() < 0x1p31)) fail("its depth is out of range");
  const auto depth = static_cast<std::int64_t>(given.front());
  const Sym indices = from_front(op.input(0), depth);
  const std::int64_t axis = normalize_axis(op.integer("axis", -1), indices.rank() + 1);
  const Sym is_hot = equal(unsqueeze(indices, axis), along(positions(op.net(), depth), axis, indices.rank() + 1));
  const Sym values = op.input(2);
  const Sym hot = pick(values, 0, 1);
  op.result(where(is_hot, hot, pick(values, 0, 0)));
}

}  // namespace

void add_shaping_ops(Converters& registry) {
  registry.add_unary("Identity", [](const Sym& x) { return x; });
  registry.add("Reshape", convert_reshape);
  registry.add("Flatten", convert_flatten);
  registry.add("Squeeze", convert_squeeze);
  registry.add("Unsqueeze", convert_unsqueeze);
  registry.add("Transpose", [](Op& op) {
    op.ignore({"perm"});
    const Sym x = op.input();
    op.result(transpose(x, permutation_of(op.node(), x.rank())));
  });
  registry.add("Concat", [](Op& op) { op.result(concat(op.inputs(), op.integer("axis", 0))); });
  registry.add("Expand", [](Op& op) { op.result(expand(op.input(), op.sizes(1, "shape"))); });
  registry.add("Tile", convert_tile);
  registry.add("DepthToSpace", convert_depth_to_space);
  registry.add("SpaceToDepth", convert_space_to_depth);
  registry.add("Shape", convert_shape);
  registry.add("Size", convert_size);
  registry.add("ConstantOfShape", convert_constant_of_shape);
  registry.add("Range", convert_range);
  registry.add("Trilu", convert_trilu);
  registry.add("EyeLike", convert_eye_like);
  registry.add("OneHot", convert_one_hot);
}

}  // namespace nnferry::mxnet::writing

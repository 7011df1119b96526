// Operators that make tensors, or give them another shape.

#include <algorithm>

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

/// Draws the first input, and returns its shape.
Ints data(Draw& d, std::int64_t least_rank = 0, std::int64_t most_rank = 4) {
  Ints dims = d.shape(least_rank, most_rank);
  d.input(0, dims, kAnything);
  return dims;
}

void shape(Draw& d) {
  const std::int64_t rank = std::ssize(data(d, 0, 5));
  d.number("start", -rank - 1, rank + 1);
  d.number("end", -rank - 1, rank + 1);
}

void reshape(Draw& d) {
  const Ints dims = data(d);
  Ints target;
  for (const std::int64_t size : dims) {
    if (!target.empty() && d.percent(35)) {
      target.back() *= size;
    } else if (d.percent(20) && size % 2 == 0) {
      target.insert(target.end(), {size / 2, 2});
    } else {
      target.push_back(size);
    }
    if (d.percent(12)) target.push_back(1);
  }
  if (d.percent(25)) std::ranges::reverse(target);
  const bool is_empty = element_count(dims) == 0;
  const bool allows_zero = d.flag("allowzero");
  for (std::size_t axis = 0; axis < target.size() && !allows_zero; ++axis) {
    const bool is_kept = axis < dims.size() && dims[axis] == target[axis];
    d.require(is_kept || target[axis] != 0);
    if (d.percent(35) && is_kept) target[axis] = 0;
  }
  if (!target.empty() && !is_empty && d.percent(60)) target[d.between(0, std::ssize(target) - 1)] = -1;
  d.require(!target.empty() || !d.has("shape"));
  d.list_operand("shape", target);
}

void flatten(Draw& d) {
  const std::int64_t rank = std::ssize(data(d, 1, 5));
  d.maybe("axis", d.either_end(d.between(0, rank), rank), 85);
}

void squeeze(Draw& d) {
  Ints dims = d.shape(1, 5);
  const Ints axes = d.some_axes(std::ssize(dims));
  for (const std::int64_t axis : axes) dims[axis] = 1;
  d.input(0, dims, kAnything);
  if (d.percent(80)) d.list_operand("axes", d.either_end(axes, std::ssize(dims)));
}

void unsqueeze(Draw& d) {
  const std::int64_t count = d.between(1, 3);
  const std::int64_t rank = std::ssize(data(d, 0, 3)) + count;
  d.list_operand("axes", d.either_end(d.distinct(rank, count), rank));
}

void transpose(Draw& d) {
  const std::int64_t rank = std::ssize(data(d, 0, 5));
  if (rank > 0) d.maybe("perm", d.distinct(rank, rank), 85);
}

void concat(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t count = d.between(1, 4);
  for (std::int64_t slot = 0; slot < count; ++slot) d.input(slot, with(dims, axis, d.extent()), kAnything);
}

void split(Draw& d) {
  Ints dims = d.shape(1);
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t count = d.between(1, 4);
  if (d.percent(55)) {
    const Ints lengths = d.list(count, d.percent(20) ? 0 : 1, 3);
    dims[axis] = 0;
    for (const std::int64_t length : lengths) dims[axis] += length;
    d.input(0, dims, kAnything);
    if (d.opset() == 1 && d.percent(30)) {  // It has both the attribute and the input.
      d.ints(1, {count}, lengths);
    } else {
      d.list_operand("split", lengths);
    }
  } else {
    const std::int64_t length = d.size();
    const std::int64_t shortfall = d.between(0, std::min(length, count) - 1);
    d.set("num_outputs", count);
    d.input(0, with(dims, axis, (count * length) - (d.has("num_outputs") ? shortfall : 0)), kAnything);
  }
  d.outputs(count);
}

void expand(Draw& d) {
  const Ints dims = d.shape();
  d.input(0, d.broadcastable(dims), kAnything);
  d.list_operand("shape", d.broadcastable(dims));
}

void tile(Draw& d) {
  const std::int64_t rank = std::ssize(data(d, d.opset() < 6 ? 1 : 0, 3));
  if (d.opset() >= 6) return d.list_operand("repeats", d.list(rank, d.percent(10) ? 0 : 1, 3));
  d.ints(1, {}, {d.between(1, 3)});
  d.ints(2, {}, {d.between(0, rank - 1)});
}

void pad(Draw& d) {
  const std::string mode = d.choice("mode", {"constant", "reflect", "edge", d.opset() >= 19 ? "wrap" : "constant"});
  const Ints dims = mode == "constant" ? d.shape(1) : d.full_shape(1, 5);
  d.input(0, dims, kAnything);
  const bool has_axes = d.wants(3, 40);
  const Ints axes = has_axes ? d.some_axes(std::ssize(dims)) : iota(std::ssize(dims));
  const bool crops = d.percent(15);
  const bool spares_channels = d.percent(40) && dims.size() > 2;
  const bool is_wide = d.percent(15);
  Ints pads(2 * axes.size());
  for (std::size_t i = 0; i < pads.size(); ++i) {
    const std::int64_t axis = axes[i % axes.size()];
    const std::int64_t most = mode == "reflect" && !is_wide ? std::min<std::int64_t>(dims[axis] - 1, 3) : 3;
    const std::int64_t drawn = d.between(crops && dims[axis] > 2 ? -1 : 0, most);
    pads[i] = spares_channels && axis < 2 ? 0 : drawn;
  }
  d.set("paddings", pads);
  d.list_operand("pads", pads);
  if (mode == "constant") {
    d.real("value", {-1.5, 0, 2});
    d.maybe_input(2, {});
  }
  if (has_axes) d.list_operand("axes", d.either_end(axes, std::ssize(dims)));
}

void center_crop_pad(Draw& d) {
  const std::int64_t rank = std::ssize(data(d, 1));
  const Ints axes = d.some_axes(rank);
  const bool has_axes = d.maybe("axes", d.either_end(axes, rank));
  d.list_operand("shape", d.list(has_axes ? std::ssize(axes) : rank, 1, 7));
}

void blocks(Draw& d) {
  const std::int64_t block = d.number("blocksize", 1, 3);
  const std::int64_t side = d.is("SpaceToDepth") ? block : 1;
  const std::int64_t depth = d.is("SpaceToDepth") ? 1 : block * block;
  d.choice("mode", {"DCR", "CRD"});
  d.input(0, {d.extent(2), depth * d.size(1, 3), side * d.size(1, 3), side * d.size(1, 3)}, kAnything);
}

void trilu(Draw& d) {
  data(d, 2);
  d.flag("upper");
  d.maybe_input(1, {}, {-5, 5});
}

void eye_like(Draw& d) {
  data(d, 2, 2);
  d.number("k", -4, 4);
  if (d.percent(50)) d.set_type("dtype", d.output_dtype(0, true));
}

void constant(Draw& d) {
  const Ints dims = d.shape();
  const Ints length{d.between(1, 4)};
  const std::int64_t kind = d.has("value_float") ? d.between(0, 11) : 11;
  if (kind == 0) return d.set("value_float", d.uniform(-4, 4));
  if (kind == 1) return d.set("value_floats", random_tensor(d, DType::Float32, length, {}).floats());
  if (kind == 2) return d.set("value_int", d.between(-9, 9));
  if (kind == 3) return d.set("value_ints", random_tensor(d, DType::Int64, length, kAnything).ints());
  if (kind == 4) return d.set("value_string", random_tensor(d, DType::String, {}, {}).strings()[0]);
  if (kind == 5) return d.set("value_strings", random_tensor(d, DType::String, length, {}).strings());
  const DType dtype = d.output_dtype(0, true);
  d.set("value", random_tensor(d, dtype, dims, kAnything));
}

void constant_of_shape(Draw& d) {
  d.list_operand("input", d.shape());
  const DType dtype = d.output_dtype(0, true);
  d.maybe("value", random_tensor(d, dtype, {1}, kAnything), 85);
}

void range(Draw& d) {
  const double unit = is_float(d.dtype(0)) ? d.pick({1.0, 0.5, 0.25}) : 1;
  const std::int64_t start = d.between(-8, 8);
  const std::int64_t delta = d.pick({-3, -2, -1, 1, 1, 2, 3});
  const std::int64_t length = d.percent(10) ? d.between(-3, 0) : d.size(1, 12);
  d.scalar(0, unit * static_cast<double>(start));
  d.scalar(1, unit * static_cast<double>(delta > 0 ? start + length : start - length));
  d.scalar(2, unit * static_cast<double>(delta));
  d.maybe("stash_type", 1, 20);
}

}  // namespace

void add_shaping_ops(Recipes& registry) {
  registry.add("Shape Size", shape);
  registry.add("Reshape", reshape);
  registry.add("Flatten", flatten);
  registry.add("Squeeze", squeeze);
  registry.add("Unsqueeze", unsqueeze);
  registry.add("Transpose", transpose);
  registry.add("Concat", concat);
  registry.add("Split", split);
  registry.add("Expand", expand);
  registry.add("Tile", tile);
  registry.add("Pad", pad);
  registry.add("CenterCropPad", center_crop_pad);
  registry.add("DepthToSpace SpaceToDepth", blocks);
  registry.add("Trilu", trilu);
  registry.add("EyeLike", eye_like);
  registry.add("Constant", constant);
  registry.add("ConstantOfShape", constant_of_shape);
  registry.add("Range", range);
}

}  // namespace nnferry::cases::sweep

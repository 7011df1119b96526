// Operators that pad an image, move its elements about, or sample it.

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/ops/shared/spatial.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// `listed` holds the start and the end for each of `axes` in turn.
Value* pad(Builder& b, Value* x, Value* listed, const Ints& axes, const std::string& mode, Value* fill) {
  const std::int64_t count = 2 * std::ssize(axes);
  if (fixed_size(listed, 0).value_or(count) != count) fail("its paddings do not fit its input");
  Ints sources(2 * rank_of(x), count);
  for (std::int64_t next = 0; const std::int64_t axis : axes) {
    sources[axis] = next++;
    sources[axis + rank_of(x)] = next++;
  }
  Value* pads = b.gather(b.concat({listed, b.ints({0})}), b.ints(sources));
  if (constant_ints(pads) == Ints(sources.size())) return x;
  if (mode == "constant") return b.op("Pad", {x, pads, constant_floats(fill) == Floats{0} ? nullptr : fill});
  if (mode != "reflect" && mode != "edge" && mode != "replicate" && mode != "circular")
    fail("its mode '{}' is unknown", printable(mode));
  const char* repeating = mode == "circular" ? "wrap" : "edge";
  return b.op("Pad", {x, pads}, {{"mode", mode == "reflect" ? mode : repeating}});
}

Results convert_pad(Op& op, Builder& b) {
  Value* x = op.input("x");
  return pad(b, x, op.int_list("paddings"), iota(rank_of(x)), "constant", op.scalar("pad_value", dtype_of(x), 0));
}

/// `axes` are those of the layout with the channels first.
Value* pad_image(Op& op, Builder& b, Ints axes) {
  Value* x = input_of_rank(op, "x", std::ssize(axes) + 2);
  if (has_channels_last(op)) {
    for (std::int64_t& axis : axes) --axis;
  }
  return pad(b, x, op.int_list("paddings"), axes, op.text("mode", "constant"), op.scalar("pad_value", dtype_of(x), 0));
}

Value* shuffle_pixels(Op& op, Builder& b, std::string_view name, std::string_view factor) {
  const Attributes attributes{{"blocksize", positive_integer(op, factor, 1)}, {"mode", std::string("CRD")}};
  return with_channels_first(op, b, input_of_rank(op, "x", 4), [&](Value* x) { return b.op(name, {x}, attributes); });
}

Results convert_channel_shuffle(Op& op, Builder& b) {
  Value* groups = b.integer(positive_integer(op, "groups", 1));
  return with_channels_first(op, b, input_of_rank(op, "x", 4), [&](Value* x) {
    Value* sizes = b.int_list({b.size(x, 0), groups, b.div(b.size(x, 1), groups), b.shape(x, 2)});
    return b.flatten(b.transpose(b.reshape_exactly(x, sizes), {0, 2, 1, 3, 4}), 1, 2);
  });
}

/// Unlike a convolution's, these paddings run top, left, bottom, right.
Window patch_window(Op& op) {
  Window window{positive_ints(op, "kernel_sizes", 2), positive_ints(op, "strides", 2),
                positive_ints(op, "dilations", 2), op.ints("paddings", Ints(4))};
  if (window.pads.size() != 4) fail("it needs four paddings");
  return window;
}

/// The axes are batch, channel, the kernel's row, the patch's row, the kernel's column and the patch's column.
Value* patches(Op& op, Builder& b) {
  const Window window = patch_window(op);
  Value* x = input_of_rank(op, "x", 4);
  x = pad_spatial(b, x, window.pads_for(b, x));
  for (const std::int64_t i : {1, 0}) {
    const std::int64_t reach = (window.kernel[i] - 1) * window.dilations[i];
    Value* room = b.sub(b.size(x, i + 2), b.integer(reach));
    Value* starts = b.op("Range", {b.integer(0), room, b.integer(window.strides[i])});
    Value* offsets = b.mul(b.range(b.integer(window.kernel[i])), b.integer(window.dilations[i]));
    x = b.gather(x, b.add(b.unsqueeze(offsets, {1}), starts), i + 2);
  }
  return x;
}

Results convert_unfold(Op& op, Builder& b) {
  return b.flatten(b.flatten(b.transpose(patches(op, b), {0, 1, 2, 4, 3, 5}), 4, 5), 1, 3);
}

Results convert_im2sequence(Op& op, Builder& b) {
  op.ignore({"out_stride"});  // It applies only to the real sizes in Y, which are refused.
  const Term all(b, patches(op, b));
  op.set_lod("out", {Sequences::alike(b, all.size(0), all.size(3) * all.size(5))});
  return b.flatten(b.flatten(all.transpose({0, 3, 5, 1, 2, 4}).value(), 3, 5), 0, 2);
}

Results convert_fold(Op& op, Builder& b) {
  const Window window = patch_window(op);
  return b.op("Col2Im",
              {input_of_rank(op, "x", 3), b.ints(positive_ints(op, "output_sizes", 2)), b.ints(window.kernel)},
              {{"strides", window.strides}, {"dilations", window.dilations}, {"pads", window.pads}});
}

/// The first share of the channels comes from the frame before, and the second from the frame after.
Results convert_temporal_shift(Op& op, Builder& b) {
  const std::int64_t frames = positive_integer(op, "seg_num");
  Value* ratio = b.scalar(DType::Float32, op.real("shift_ratio", 0.25));
  Value* x = input_of_rank(op, "x", 4);
  const std::int64_t axis = has_channels_last(op) ? 4 : 2;
  Value* channels = b.size(x, axis - 1);
  const auto share = [&](double times) {
    return b.cast(b.mul(b.mul(b.cast(channels, DType::Float32), times), ratio), DType::Int64);
  };
  Value* clips = b.reshape(x, b.int_list({b.ints({-1, frames}), b.shape(x, 1)}));
  Value* padded = b.op("Pad", {clips, b.ints({0, 1, 0, 0, 0, 0, 1, 0, 0, 0})});
  const Values parts{b.slice(b.slice(padded, axis, b.integer(0), share(1)), 1, 0, frames),
                     b.slice(b.slice(padded, axis, share(1), share(2)), 1, 2, frames + 2),
                     b.slice(clips, axis, share(2), channels)};
  return b.reshape_exactly(b.concat(parts, axis), b.shape(x));
}

/// Moves each point of the grid to the middle of the element that Paddle picks: it reflects before it rounds, and
/// Paddle 2 rounds halves away from zero. The result is for unaligned corners.
Value* snap_to_elements(Op& op, Builder& b, Value* x, Value* grid, bool reflects) {
  const bool aligns_corners = op.flag("align_corners", true);
  Ints axes = iota(rank_of(x));
  Value* sizes = b.cast(b.gather(b.shape(x), b.ints({axes.rbegin(), axes.rend() - 2})), dtype_of(grid));
  Value* extent = aligns_corners ? b.sub(sizes, 1.0) : sizes;
  const double margin = aligns_corners ? 0 : 0.5;
  Value* position = b.mul(b.add(grid, 1.0), b.mul(extent, 0.5));
  if (reflects) {
    Value* period = b.op("Max", {b.mul(extent, 2.0), b.scalar_like(grid, 1)});
    Value* within = b.op("Mod", {b.op("Abs", {position}), period}, {{"fmod", 1}});
    position = b.op("Min", {within, b.sub(period, within)});
  }
  position = b.sub(position, margin);
  Value* index = op.is_legacy() ? b.mul(b.op("Sign", {position}), b.op("Floor", {b.add(b.op("Abs", {position}), 0.5)}))
                                : b.op("Round", {position});
  return b.sub(b.div(b.add(b.mul(index, 2.0), 1.0), sizes), 1.0);
}

Results convert_grid_sample(Op& op, Builder& b) {
  Value* x = op.input("x");
  Value* grid = op.input("grid");
  if (rank_of(x) < 3) fail("its input has {} axes", rank_of(x));
  const std::string mode = op.text("mode", "bilinear");
  std::string padding = op.text("padding_mode", "zeros");
  const bool aligns_corners = op.flag("align_corners", true);
  if (padding != "zeros" && padding != "border" && padding != "reflection")
    fail("its padding_mode '{}' is unknown", printable(padding));
  if (mode == "bilinear")
    return b.op("GridSample", {x, grid}, {{"padding_mode", padding}, {"align_corners", aligns_corners ? 1 : 0}});
  if (mode != "nearest") fail("its mode '{}' is unknown", printable(mode));
  grid = snap_to_elements(op, b, x, grid, padding == "reflection");
  if (padding == "reflection") padding = "border";
  return b.op("GridSample", {x, grid}, {{"mode", mode}, {"padding_mode", padding}});
}

Results convert_affine_grid(Op& op, Builder& b) {
  Value* theta = input_of_rank(op, "theta", 3);
  Value* shape = op.int_list("output_shape");
  const std::int64_t rank = fixed_size(shape, 0).value_or(fixed_size(theta, 1).value_or(0) + 2) - 2;
  if (rank != 2 && rank != 3) fail("its grid has neither two axes nor three");
  const bool aligns_corners = op.flag("align_corners", true);
  Value* sizes = b.slice(shape, 0, 2, rank + 2);
  Values coordinates;
  for (std::int64_t axis = rank - 1; axis >= 0; --axis) {
    Value* count = b.gather(sizes, b.integer(axis));
    Value* last = b.sub(b.cast(count, dtype_of(theta)), 1.0);
    Value* doubled = b.mul(b.cast(b.range(count), dtype_of(theta)), 2.0);
    Value* spread = aligns_corners ? b.sub(b.div(doubled, b.op("Max", {last, b.scalar_like(last, 1)})), 1.0)
                                   : b.div(b.sub(doubled, last), b.add(last, 1.0));
    coordinates.push_back(b.op("Expand", {b.along_axis(spread, axis, rank), sizes}));
  }
  coordinates.push_back(b.full(sizes, b.scalar_like(theta, 1)));
  Value* points = b.flatten(b.stack(coordinates, rank), 0, rank - 1);
  Value* moved = b.op("MatMul", {points, b.transpose(theta, {0, 2, 1})});
  return b.reshape_exactly(moved, b.int_list({b.size(theta, 0), sizes, b.integer(rank)}));
}

}  // namespace

void add_pixels_ops(Converters& r) {
  r.add("pad: x pad_value! -> out | =: X @pad_value -> Out", convert_pad);
  r.add("pad3d: x paddings! -> out | =: X Paddings/@paddings -> Out {pad_value=value}",
        [](Op& op, Builder& b) { return pad_image(op, b, {4, 3, 2}); });
  r.add_legacy("pad2d: x paddings -> out | =: X Paddings/@paddings -> Out",
               [](Op& op, Builder& b) { return pad_image(op, b, {2, 3}); });
  r.add("pixel_shuffle: x -> out | =",
        [](Op& op, Builder& b) { return shuffle_pixels(op, b, "DepthToSpace", "upscale_factor"); });
  r.add("pixel_unshuffle: x -> out | =",
        [](Op& op, Builder& b) { return shuffle_pixels(op, b, "SpaceToDepth", "downscale_factor"); });
  r.add("channel_shuffle: x -> out | = | shuffle_channel: X -> Out {groups=group}", convert_channel_shuffle);
  r.add("unfold: x -> out | =: X -> Y", convert_unfold);
  r.add("fold: x -> out | =: X -> Y", convert_fold);
  r.add_legacy("im2sequence: x -> out | =: X -> Out {kernel_sizes=kernels}", convert_im2sequence);
  r.add("temporal_shift: x -> out | =", convert_temporal_shift);
  r.add("grid_sample: x grid -> out | grid_sampler: X Grid -> Output", convert_grid_sample);
  r.add("affine_grid: theta output_shape! -> out | =: Theta OutputShape/@output_shape -> Output", convert_affine_grid);
}

}  // namespace nnferry::paddle

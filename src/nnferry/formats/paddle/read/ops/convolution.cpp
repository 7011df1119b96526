#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/ops/shared/spatial.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Window window_of(Op& op, const Value* x, const Value* filter) {
  if (rank_of(filter) < 3) fail("its filter has {} axes", rank_of(filter));
  const std::optional<Ints> kernel = static_values({dims_of(filter).begin() + 2, dims_of(filter).end()});
  if (!kernel) fail("the size of its kernel is not fixed");
  return window_over(op, x, *kernel);
}

Attributes attributes_of(Op& op, const Window& window) {
  Attributes attributes = window.unpadded_attributes();
  if (const std::int64_t groups = positive_integer(op, "groups", 1); groups > 1) attributes.set("group", groups);
  return attributes;
}

/// Paddle's division truncates, so an input that is less than a stride too small still gives one element.
void pad_for_one_window(Window& window, const Value* x) {
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    std::int64_t& end = window.pads[axis + window.rank()];
    const std::int64_t size = fixed_size(x, axis + 2).value_or(window.span(axis));
    const std::int64_t lacking = window.span(axis) - (size + window.pads[axis] + end);
    if (lacking > 0 && lacking < window.strides[axis]) end += lacking;
  }
}

Results convert_conv(Op& op, Builder& b) {
  Value* filter = op.input("filter");
  return with_channels_first(op, b, op.input("x"), [&](Value* x) {
    Window window = window_of(op, x, filter);
    Attributes attributes = attributes_of(op, window);
    if (window.knows_pads()) {
      pad_for_one_window(window, x);
      attributes.set("pads", window.pads);
    } else if (window.covers_strides()) {
      attributes.set("auto_pad", std::string("SAME_UPPER"));
    } else {
      x = pad_spatial(b, x, window.pads_for(b, x));
    }
    return b.op("Conv", {x, filter}, attributes);
  });
}

/// The sizes of a transposed convolution's result. Paddle's SAME is the padding that a convolution of the input has.
Value* transposed_sizes(Builder& b, Value* x, const Window& window, const Values& pads) {
  Values sizes;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    Value* last = b.sub(b.size(x, axis + 2), 1.0);
    Value* span = b.integer(window.span(axis));
    Value* whole = b.add(b.mul(last, b.integer(window.strides[axis])), span);
    sizes.push_back(b.sub(whole, b.add(pads[axis], pads[axis + window.rank()])));
  }
  return b.int_list(sizes);
}

Value* conv_transpose(Op& op, Builder& b, Value* x) {
  Value* filter = op.input("filter");
  const Window window = window_of(op, x, filter);
  Attributes attributes = attributes_of(op, window);
  const Values pads = window.pads_for(b, x);
  Value* least = transposed_sizes(b, x, window, pads);
  Value* wanted = op.int_list("output_size");
  Ints extra = op.ints("output_padding");
  if (extra.empty()) extra.resize(window.rank());
  if (std::ssize(extra) != window.rank()) fail("its output_padding does not fit its kernel");
  const bool has_size = fixed_size(wanted, 0) != 0;
  const std::optional<Ints> known_extra = has_size ? constant_ints(b.sub(wanted, least)) : extra;
  if (window.knows_pads() && known_extra) {
    attributes.set("pads", window.pads);
    if (known_extra != Ints(window.rank())) attributes.set("output_padding", *known_extra);
    return b.op("ConvTranspose", {x, filter}, attributes);
  }
  // The largest result that there can be, cut to size.
  Ints most = window.strides;
  for (std::int64_t& each : most) --each;
  attributes.set("output_padding", most);
  Value* starts = b.int_list({pads.begin(), pads.begin() + std::ssize(most)});
  Value* ends = b.add(starts, has_size ? wanted : b.add(least, b.ints(extra)));
  Value* axes = b.add(b.ints(iota(std::ssize(most))), 2.0);
  return b.op("Slice", {b.op("ConvTranspose", {x, filter}, attributes), starts, ends, axes});
}

Results convert_conv_transpose(Op& op, Builder& b) {
  return with_channels_first(op, b, op.input("x"), [&](Value* x) { return conv_transpose(op, b, x); });
}

Results convert_deformable_conv(Op& op, Builder& b) {
  op.ignore({"im2col_step"});
  Value* x = input_of_rank(op, "x", 4);
  const Window window = window_of(op, x, op.input("filter"));
  if (!window.knows_pads()) fail("it has SAME padding");
  Attributes attributes = attributes_of(op, window);
  attributes.set("pads", window.pads);
  attributes.set("offset_group", positive_integer(op, "deformable_groups", 1));
  return b.op("DeformConv", {x, op.input("filter"), op.input("offset"), nullptr, op.optional_input("mask")},
              attributes);
}

}  // namespace

void add_convolution_ops(Converters& r) {
  for (const std::string_view name : {"conv2d", "depthwise_conv2d", "conv3d"})
    r.add(fmt::format("{}: x filter -> out | =: Input Filter -> Output", name), convert_conv);
  for (const std::string_view name : {"conv2d_transpose", "depthwise_conv2d_transpose"}) {
    r.add(fmt::format("{}: x filter output_size! -> out | =: Input Filter @output_size -> Output", name),
          convert_conv_transpose);
  }
  r.add("conv3d_transpose: x filter -> out | =: Input Filter -> Output", convert_conv_transpose);
  r.add(
      "deformable_conv: x offset filter mask? -> out | =: Input Offset Filter Mask -> Output"
      " | deformable_conv_v1: Input Offset Filter - -> Output",
      convert_deformable_conv);
}

}  // namespace nnferry::paddle

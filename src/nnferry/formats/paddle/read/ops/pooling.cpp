#include <algorithm>
#include <limits>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/ops/shared/spatial.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// The pooled values and, if they were asked for, their positions within a channel.
struct Pooled {
  Value* values = nullptr;
  Value* positions = nullptr;
};

struct Method {
  bool is_max = true;
  bool counts_pads = false;
  bool counts_all = false;  ///< Also the part of a window that overhangs the padding.
  bool rounds_up = false;
  bool wants_positions = false;
};

Value* plane_size(Builder& b, Value* x) { return b.reduce("ReduceProd", b.shape(x, 2), {0}); }

/// Whether ONNX has the same windows. Paddle also keeps those that hold no input.
bool fits_onnx(const Window& window, const Value* x, const Method& method) {
  if (!window.knows_pads()) return window.covers_strides() && !method.rounds_up && !method.counts_pads;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const std::int64_t kernel = window.kernel[axis];
    const std::int64_t stride = window.strides[axis];
    const std::int64_t start = window.pads[axis];
    const std::int64_t end = window.pads[axis + window.rank()];
    // An average that counts the padding takes that of the start for both ends.
    if (start >= kernel || end >= kernel || (method.counts_pads && start != end)) return false;
    if (const std::optional<std::int64_t> size = fixed_size(x, axis + 2)) {
      const std::int64_t room = *size + start + end - kernel;
      if (room < 0 || (method.rounds_up && (room + stride - 1) / stride * stride >= *size + start)) return false;
    } else {
      // ONNX leaves open what an average counts in a window that is larger than the padded input.
      const bool may_overhang = method.counts_pads && start > 0 && stride > 1 && kernel > start + end + 1;
      if (may_overhang || (method.rounds_up && end + stride > kernel)) return false;
    }
  }
  return true;
}

Pooled pool_as_onnx(Builder& b, Value* x, const Window& window, const Method& method) {
  Attributes attributes = window.attributes();
  if (method.rounds_up) attributes.set("ceil_mode", 1);
  if (method.counts_pads && window.pads != Ints(2 * window.rank())) attributes.set("count_include_pad", 1);
  if (!method.wants_positions) return {b.op(method.is_max ? "MaxPool" : "AveragePool", {x}, attributes)};
  const Values results = b.ops("MaxPool", {x}, attributes, 2);
  return {results[0], b.op("Mod", {results[1], plane_size(b, x)})};
}

double lowest_value(DType dtype) {
  constexpr double kLowestHalf = -65504;
  return dtype == DType::Float16 ? kLowestHalf : std::numeric_limits<float>::lowest();
}

/// Pads the input so that every window is whole, and then corrects each average for what Paddle counts.
Value* pool_padded(Builder& b, Value* x, const Window& window, const Method& method) {
  Values pads = window.pads_for(b, x);
  Values shares;
  for (std::int64_t i = 0; i < window.rank(); ++i) {
    const auto axis = i + 2;
    Value* kernel = b.integer(window.kernel[i]);
    Value* stride = b.integer(window.strides[i]);
    Value* size = b.size(x, axis);
    Value*& end = pads[i + window.rank()];
    Value* room = b.sub(b.add(b.add(size, pads[i]), end), kernel);
    if (method.rounds_up) room = b.add(room, b.sub(stride, 1.0));
    Value* last = b.div(b.op("Max", {room, b.integer(0)}), stride);
    end = b.op("Max", {b.sub(b.add(b.mul(last, stride), kernel), b.add(size, pads[i])), b.integer(0)});
    if (method.is_max || method.counts_all) continue;
    Value* from = b.sub(b.mul(b.range(b.add(last, 1.0)), stride), pads[i]);
    Value* to = b.op("Min", {b.add(from, kernel), method.counts_pads ? b.add(size, pads[i]) : size});
    Value* count = b.sub(to, method.counts_pads ? from : b.op("Max", {from, b.integer(0)}));
    Value* share = b.div(b.cast(count, dtype_of(x)), static_cast<double>(window.kernel[i]));
    shares.push_back(b.along_axis(share, axis, rank_of(x)));
  }
  Value* padded = pad_spatial(b, x, pads, method.is_max ? lowest_value(dtype_of(x)) : 0);
  Value* y = b.op(method.is_max ? "MaxPool" : "AveragePool", {padded}, window.unpadded_attributes());
  for (Value* share : shares) y = b.div(y, share);
  return y;
}

/// The plain window that adaptive pooling comes to, if all its cells are alike.
std::optional<Window> even_window(const Value* x, const Ints& cells) {
  constexpr std::int64_t kMostChecked = 1 << 16;
  Window window{{}, {}, Ints(cells.size(), 1), Ints(2 * cells.size())};
  for (std::int64_t axis = 2; const std::int64_t count : cells) {
    const std::optional<std::int64_t> size = fixed_size(x, axis++);
    if (!size || count < 1 || *size < count || *size > kMostChecked) return std::nullopt;
    const std::int64_t stride = *size / count;
    const std::int64_t kernel = *size - ((count - 1) * stride);
    for (std::int64_t i = 0; i < count; ++i) {
      if (i * *size / count != i * stride || (((i + 1) * *size) + count - 1) / count != (i * stride) + kernel)
        return std::nullopt;
    }
    window.kernel.push_back(kernel);
    window.strides.push_back(stride);
  }
  return window;
}

/// Cell i covers floor(i * size / count) up to ceil((i + 1) * size / count). A short cell repeats its last element.
Pooled pool_cells(Builder& b, const Pooled& x, std::int64_t axis, Value* count, bool is_max) {
  Value* size = b.size(x.values, axis);
  const auto divide_up = [&](Value* number) { return b.div(b.add(number, b.sub(count, 1.0)), count); };
  Value* scaled = b.unsqueeze(b.mul(b.range(count), size), {1});
  Value* from = b.div(scaled, count);
  Value* to = divide_up(b.add(scaled, size));
  Value* reach = b.add(from, b.range(divide_up(b.add(size, b.sub(count, 1.0)))));
  Value* indices = b.op("Min", {reach, b.sub(to, 1.0)});
  Value* cells = b.gather(x.values, indices, axis);
  if (is_max) {
    Value* largest = b.reduce("ReduceMax", cells, {axis + 1});
    if (x.positions == nullptr) return {largest};
    Value* best = b.op("ArgMax", {cells}, {{"axis", axis + 1}});
    Value* chosen = b.op("GatherElements", {b.gather(x.positions, indices, axis), best}, {{"axis", axis + 1}});
    return {largest, b.squeeze(chosen, {axis + 1})};
  }
  Ints after = iota(rank_of(x.values) - axis + 1);
  after.erase(after.begin(), after.begin() + 2);
  Value* inside = b.unsqueeze(b.op("Less", {reach, to}), after);
  Value* sums = b.reduce("ReduceSum", b.where(inside, cells, b.scalar_like(cells, 0)), {axis + 1});
  Value* lengths = b.cast(b.squeeze(b.sub(to, from), {1}), dtype_of(sums));
  return {b.div(sums, b.along_axis(lengths, axis, rank_of(sums)))};
}

Pooled pool_adaptive(Builder& b, Value* x, Value* cells, const Method& method) {
  const std::int64_t rank = rank_of(x) - 2;
  if (fixed_size(cells, 0) != rank) fail("its output size does not fit its input's {} spatial axes", rank);
  const std::optional<Ints> known = constant_ints(cells);
  if (known && std::ranges::min(*known) < 1) fail("its output size is {}", std::ranges::min(*known));
  if (known == Ints(rank, 1) && !method.wants_positions)
    return {b.op(method.is_max ? "GlobalMaxPool" : "GlobalAveragePool", {x})};
  if (const std::optional<Window> window = known ? even_window(x, *known) : std::nullopt)
    return pool_as_onnx(b, x, *window, method);
  Pooled y{x};
  if (method.wants_positions)
    y.positions = b.op("Expand", {b.reshape_exactly(b.range(plane_size(b, x)), b.shape(x, 2)), b.shape(x)});
  // The last axis first, so that of equal values the first in row-major order wins.
  for (std::int64_t axis = rank + 1; axis >= 2; --axis) {
    if (known && (*known)[axis - 2] == 1 && !method.wants_positions) {
      y.values = b.reduce(method.is_max ? "ReduceMax" : "ReduceMean", y.values, {axis}, true);
    } else if (!known || dims_of(x)[axis] != (*known)[axis - 2]) {
      y = pool_cells(b, y, axis, b.gather(cells, b.integer(axis - 2)), method.is_max);
    }
  }
  return y;
}

Pooled pool(Op& op, Builder& b, Value* x, Method method) {
  const std::int64_t rank = rank_of(x) - 2;
  if (rank < 1) fail("its input has no spatial axes");
  method.rounds_up = op.flag("ceil_mode");
  const bool is_adaptive = op.flag("adaptive");
  const bool is_global = op.flag("global_pooling");
  if (is_adaptive || is_global) {
    op.ignore({"kernel_size", "strides", "paddings", "padding_algorithm", "dilations"});
    if (is_adaptive && is_global && !method.wants_positions) return {x};  // The kernel becomes the output's size.
    Value* cells = !is_adaptive ? b.ints(Ints(rank, 1)) : is_global ? b.shape(x, 2) : op.int_list("kernel_size");
    return pool_adaptive(b, x, cells, {.is_max = method.is_max, .wants_positions = method.wants_positions});
  }
  const Window window = window_over(op, x, positive_ints(op, "kernel_size", rank));
  if (window.dilations != Ints(rank, 1)) fail("its window is dilated");
  if (fits_onnx(window, x, method)) return pool_as_onnx(b, x, window, method);
  return {pool_padded(b, x, window, method)};
}

Results convert_pool(Op& op, Builder& b) {
  const std::string type = op.text("pooling_type");
  if (type != "max" && type != "avg") fail("its pooling_type '{}' is unknown", printable(type));
  if (type == "max" && op.flag("adaptive"))
    fail("it is an adaptive maximum, for which Paddle's kernel takes other windows");
  const Method method{.is_max = type == "max", .counts_pads = !op.flag("exclusive", true) && type == "avg"};
  return with_channels_first(op, b, op.input("x"), [&](Value* x) { return pool(op, b, x, method).values; });
}

Results convert_max_pool_with_index(Op& op, Builder& b) {
  const Pooled y = pool(op, b, op.input("x"), {.wants_positions = op.wants("mask")});
  return {y.values, y.positions != nullptr ? b.cast(y.positions, DType::Int32) : nullptr};
}

/// The root of the sum of powers, with no absolute values. Padding adds nothing to it.
Results convert_lp_pool(Op& op, Builder& b) {
  op.ignore({"pooling_type", "exclusive"});
  if (op.flag("adaptive") || op.flag("global_pooling")) fail("it is adaptive or global");
  const double power = op.real("norm_type");
  return with_channels_first(op, b, op.input("x"), [&](Value* x) {
    const Window window = window_over(op, x, positive_ints(op, "kernel_size", 2));
    Value* powers = b.op("Pow", {x, b.scalar_like(x, power)});
    Value* means =
        pool_padded(b, powers, window, {.is_max = false, .counts_all = true, .rounds_up = op.flag("ceil_mode")});
    Value* sums = b.mul(means, static_cast<double>(window.kernel[0] * window.kernel[1]));
    return b.op("Pow", {sums, b.scalar_like(x, 1 / power)});
  });
}

Results convert_unpool(Op& op, Builder& b) {
  op.ignore({"ksize", "strides", "paddings", "padding", "unpooling_type"});
  if (has_channels_last(op)) fail("its channels come last");
  Value* x = op.input("x");
  Value* sizes = op.int_list("output_size");
  if (fixed_size(sizes, 0) != rank_of(x) - 2) fail("it has no output size");
  Value* planes = b.int_list({b.shape(x, 0, 2), b.reduce("ReduceProd", sizes, {0})});
  Value* indices = b.flatten(b.cast(op.input("indices"), DType::Int64), 2);
  Value* y = b.op("ScatterElements", {b.full(planes, b.scalar_like(x, 0)), indices, b.flatten(x, 2)}, {{"axis", 2}});
  return b.reshape_exactly(y, b.int_list({b.shape(x, 0, 2), sizes}));
}

}  // namespace

void add_pooling_ops(Converters& r) {
  r.add("pool2d: x kernel_size! -> out | =: X @ksize -> Out", convert_pool);
  r.add("pool3d: x -> out | =: X -> Out {kernel_size=ksize}", convert_pool);
  r.add("max_pool2d_with_index: x -> out mask | =: X -> Out Mask {kernel_size=ksize}", convert_max_pool_with_index);
  r.add("max_pool3d_with_index: x -> out mask | =: X -> Out Mask {kernel_size=ksize}", convert_max_pool_with_index);
  r.add("lp_pool2d: x kernel_size! -> out", convert_lp_pool);
  r.add("unpool: x indices output_size! -> out | =: X Indices @output_size -> Out", convert_unpool);
  r.add("unpool3d: x indices -> out | =: X Indices -> Out", convert_unpool);
}

}  // namespace nnferry::paddle

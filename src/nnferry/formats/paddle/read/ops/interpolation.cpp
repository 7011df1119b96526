#include <algorithm>
#include <cmath>

#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/paddle/read/ops/shared/spatial.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

/// What happens to one spatial axis. All are 0-D.
struct Axis {
  std::int64_t index;
  Value* from;
  Value* to;
  Value* scale;  ///< In float64. Null unless the step between samples comes from it, rather than from the sizes.

  [[nodiscard]] Dim result() const { return elements_of(to).value_or(Shape{Dim::size()}).front(); }
  [[nodiscard]] std::optional<double> known_scale() const {
    const std::optional<Floats> known = scale != nullptr ? constant_floats(scale) : std::nullopt;
    return known ? std::optional(known->front()) : std::nullopt;
  }
  /// By how much it grows, if that is provably a whole number.
  [[nodiscard]] std::optional<std::int64_t> factor() const {
    if (scale != nullptr && known_scale().value_or(0.5) != std::floor(known_scale().value_or(0.5))) return std::nullopt;
    const std::optional<Shape> before = elements_of(from);
    const std::optional<Dim> quotient =
        before && before->front() != 0 ? result().divided_by(before->front()) : std::nullopt;
    return quotient ? quotient->value() : std::nullopt;
  }
};

using Axes = std::vector<Axis>;

/// One scale for each axis, or null.
Value* read_scales(Op& op, Builder& b, std::int64_t rank, bool is_old) {
  Floats listed = op.reals("scale");
  if (Value* given = op.optional_input("scale_tensor"))
    return b.op("Expand", {b.flatten(b.cast(given, DType::Float64)), b.ints({rank})});
  if (is_old && listed.size() == 1) listed.resize(rank, listed.front());
  if (std::ssize(listed) < rank || !(listed.front() > 0)) return nullptr;
  listed.resize(rank);
  return b.constant(Tensor::from_floats(DType::Float64, {rank}, listed));
}

/// Whether its product with a size is the same in any precision.
bool is_round(double scale) { return std::fmod(scale, 0x1p-6) == 0; }

Value* as_float32(Builder& b, Value* number) {
  const std::optional<Floats> known = constant_floats(number);
  return known ? b.scalar(DType::Float32, known->front()) : b.cast(number, DType::Float32);
}

/// Paddle 2 multiplies in float32, and Paddle 3 in float64.
Value* scaled_size(const Op& op, Builder& b, Value* size, Value* scale) {
  constexpr double kLargest = 1 << 24;
  const double known = constant_floats(scale).value_or(Floats{0.1}).front();
  if (!(known > 0 && known < kLargest)) fail("a scale is {}", known);
  if (known == std::floor(known)) return b.mul(size, known);
  if (op.is_legacy() || is_round(known)) scale = as_float32(b, scale);
  return b.cast(b.mul(b.cast(size, dtype_of(scale)), scale), DType::Int64);
}

/// Whether Resize gives the axis its size, however a runtime rounds the product with its scale.
bool has_sure_size(const Axis& axis) {
  if (axis.scale == nullptr || is_round(axis.known_scale().value_or(0.1))) return true;
  const std::optional<Ints> from = constant_ints(axis.from);
  if (!from || !axis.known_scale()) return false;
  const double product = static_cast<double>(from->front()) * static_cast<float>(axis.known_scale().value_or(0));
  return std::abs(product) < 0x1p62 && axis.result() == static_cast<std::int64_t>(product) &&
         axis.result() == static_cast<std::int64_t>(static_cast<float>(product));
}

/// The operators before `_v2` use a scale only to find the sizes.
Axes read_axes(Op& op, Builder& b, Value* x) {
  const std::int64_t rank = rank_of(x) - 2;
  if (rank < 1 || rank > 3) fail("its input has {} axes", rank_of(x));
  const bool is_old = op.is_legacy() && !op.type().ends_with("_v2");
  Ints fixed{op.integer("out_d", 0), op.integer("out_h", 0), op.integer("out_w", 0)};
  fixed.erase(fixed.begin(), fixed.end() - rank);
  Value* scales = read_scales(op, b, rank, is_old);
  Value* sizes = op.has("out_size") ? op.int_list("out_size") : nullptr;
  if (const Values listed = op.inputs("size_tensor"); !listed.empty()) {
    sizes = b.int_list(listed);
  } else if (sizes != nullptr && scales != nullptr && !is_old) {
    fail("it has both a size and a scale, with which Paddle may read past its input");
  }
  if (sizes == nullptr && scales == nullptr) sizes = b.ints(fixed);
  if (sizes != nullptr && fixed_size(sizes, 0).value_or(rank) != rank) fail("its size does not fit its input");
  Axes axes;
  for (std::int64_t i = 0; i < rank; ++i) {
    Value* from = b.size(x, i + 2);
    Value* scale = sizes == nullptr ? b.gather(scales, b.integer(i)) : nullptr;
    Value* to = scale != nullptr ? scaled_size(op, b, from, scale) : b.gather(sizes, b.integer(i));
    axes.push_back({i + 2, from, to, is_old ? nullptr : scale});
    if (axes.back().result().value().value_or(1) < 1) fail("a size is {}", axes.back().result().to_string());
  }
  return axes;
}

Value* resize(Builder& b, Value* x, const Axes& axes, Attributes attributes) {
  const bool are_whole = std::ranges::all_of(axes, [](const Axis& axis) { return axis.factor() >= 1; });
  Values amounts;
  if (!are_whole && axes.front().scale == nullptr) {
    amounts.push_back(b.shape(x, 0, 2));
    for (const Axis& axis : axes) amounts.push_back(axis.to);
    return b.op("Resize", {x, nullptr, nullptr, b.int_list(amounts)}, std::move(attributes));
  }
  // Where the size is in doubt, a scale that is larger by a rounding error gives enough, and the rest is cut off.
  constexpr double kNudge = 1 + 0x1p-22;
  amounts.assign(2, b.scalar(DType::Float32, 1));
  for (const Axis& axis : axes) {
    amounts.push_back(are_whole ? b.scalar(DType::Float32, static_cast<double>(axis.factor().value_or(1)))
                                : as_float32(b, b.mul(axis.scale, has_sure_size(axis) ? 1 : kNudge)));
  }
  Value* y = b.op("Resize", {x, nullptr, b.stack(amounts)}, std::move(attributes));
  for (const Axis& axis : axes) y = has_sure_size(axis) ? y : b.slice(y, axis.index, b.integer(0), axis.to);
  return y;
}

/// Paddle multiplies a position by the step, and ONNX divides it by the scale. In float32 the two can fall on either
/// side of a whole number, and so pick other elements.
bool picks_like_onnx(const Axis& axis) {
  constexpr std::int64_t kLargestSafeFactor = 40;
  if (axis.factor() >= 1 && axis.factor() <= kLargestSafeFactor) return true;
  if (int exponent = 0; axis.known_scale() && std::frexp(axis.known_scale().value_or(0), &exponent) == 0.5) return true;
  constexpr std::int64_t kMostChecked = 1 << 14;
  const std::optional<Ints> from = constant_ints(axis.from);
  const std::int64_t to = axis.result().value().value_or(kMostChecked);
  if (!from || from->front() == 0 || to >= kMostChecked || !has_sure_size(axis)) return false;
  const auto before = static_cast<float>(from->front());
  const auto scale = static_cast<float>(axis.known_scale().value_or(static_cast<float>(to) / before));
  const float step =
      axis.scale != nullptr ? static_cast<float>(1 / axis.known_scale().value_or(1)) : before / static_cast<float>(to);
  return std::ranges::all_of(iota(to), [&](std::int64_t index) {
    const auto position = static_cast<float>(index);
    return std::floor(position * step) == std::floor(position / scale);
  });
}

Value* pick_nearest(Builder& b, Value* x, const Axis& axis, bool aligns_corners) {
  Value* from = b.cast(axis.from, DType::Float32);
  Value* to = b.cast(axis.to, DType::Float32);
  Value* step =
      axis.scale != nullptr ? as_float32(b, b.div(b.scalar_like(axis.scale, 1), axis.scale)) : b.div(from, to);
  if (aligns_corners) step = b.div(b.sub(from, 1.0), b.op("Max", {b.sub(to, 1.0), b.scalar_like(to, 1)}));
  Value* positions = b.mul(b.cast(b.range(axis.to), DType::Float32), step);
  // Rounds halves up. Doubling is exact, where adding a half is not.
  if (aligns_corners) positions = b.div(b.add(b.op("Floor", {b.mul(positions, 2.0)}), 1.0), 2.0);
  return b.gather(x, b.cast(b.op("Min", {positions, b.sub(from, 1.0)}), DType::Int64), axis.index);
}

Value* nearest(Builder& b, Value* x, const Axes& axes, bool aligns_corners) {
  if (!aligns_corners && std::ranges::all_of(axes, picks_like_onnx)) {
    return resize(b, x, axes,
                  {{"mode", std::string("nearest")},
                   {"coordinate_transformation_mode", std::string("asymmetric")},
                   {"nearest_mode", std::string("floor")}});
  }
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) x = pick_nearest(b, x, *axis, aligns_corners);
  return x;
}

bool may_collapse(const Axis& axis) { return !axis.factor() && !axis.result().at_least(2); }

/// Where a single sample is taken, the cubic kernel takes it half an element before the first. Putting that value all
/// along the axis makes it the result.
Value* with_lone_cubic_sample(Builder& b, Value* x, const Axis& axis) {
  constexpr double kOuterWeight = -0.09375;
  Value* first = b.slice(x, axis.index, 0, 1);
  Value* second = b.gather(x, b.op("Min", {b.ints({1}), b.sub(axis.from, 1.0)}), axis.index);
  Value* sample = b.add(b.mul(first, 1 - kOuterWeight), b.mul(second, kOuterWeight));
  return b.where(b.op("Equal", {axis.to, b.integer(1)}), sample, x);
}

Value* blend(Builder& b, Value* x, const Axes& axes, bool is_cubic, std::string transformation) {
  for (const Axis& axis : axes) {
    if (!transformation.ends_with("half_pixel") || !may_collapse(axis)) continue;
    if (is_cubic) x = with_lone_cubic_sample(b, x, axis);
    if (!is_cubic) transformation = "pytorch_half_pixel";
  }
  return resize(
      b, x, axes,
      {{"mode", std::string(is_cubic ? "cubic" : "linear")}, {"coordinate_transformation_mode", transformation}});
}

/// Paddle copies an input whose sizes do not change, whatever the scales. Those just above 1 may leave them unchanged.
Value* unless_unchanged(Builder& b, Value* x, const Axes& axes, const std::function<Value*()>& compute) {
  const auto is_unchanged = [&](const Axis& axis) { return axis.result() == dims_of(x)[axis.index]; };
  if (std::ranges::all_of(axes, is_unchanged)) return x;
  const auto may_stay = [&](const Axis& axis) {
    const double scale = axis.known_scale().value_or(1);
    return axis.scale != nullptr && scale >= 1 && scale < 1.5 && (is_unchanged(axis) || !axis.result().is_static());
  };
  if (!std::ranges::all_of(axes, may_stay)) return compute();
  Value* stays = b.scalar(DType::Bool, 1);
  for (const Axis& axis : axes) stays = b.op("And", {stays, b.op("Equal", {axis.from, axis.to})});
  return b.branch(stays, [&] { return Values{x}; }, [&] { return Values{compute()}; }).front();
}

Results convert_interpolation(Op& op, Builder& b) {
  const std::string method = op.text("interp_method", "bilinear");
  if (method != "nearest" && method != "bicubic" && !method.ends_with("linear"))
    fail("its interp_method '{}' is unknown", printable(method));
  const bool aligns_corners = op.flag("align_corners", true);
  const bool is_asymmetric = op.integer("align_mode", 1) != 0 && method != "bicubic";
  return with_channels_first(op, b, op.input("x"), [&](Value* x) {
    Axes axes = read_axes(op, b, x);
    for (Axis& axis : axes) axis.scale = aligns_corners ? nullptr : axis.scale;
    return unless_unchanged(b, x, axes, [&] {
      if (method == "nearest") return nearest(b, x, axes, aligns_corners);
      const char* unaligned = is_asymmetric ? "asymmetric" : "half_pixel";
      return blend(b, x, axes, method == "bicubic", aligns_corners ? "align_corners" : unaligned);
    });
  });
}

}  // namespace

void add_interpolation_ops(Converters& r) {
  constexpr std::string_view kSlots = "X OutSize SizeTensor Scale -> Out {data_format=data_layout}";
  for (const std::string_view method : {"nearest", "linear", "bilinear", "trilinear", "bicubic"}) {
    r.add(fmt::format("{0}_interp: x out_size? size_tensor*? scale_tensor? -> output | {0}_interp_v2: {1} | =: {1}",
                      method, kSlots),
          convert_interpolation);
  }
}

}  // namespace nnferry::paddle

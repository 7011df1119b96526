#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "nnferry/analysis/resize_shape.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

struct Resize {
  explicit Resize(Op& op)
      : mode(op.choice("mode", {"nearest", "linear", "cubic"})),
        transform(op.choice("coordinate_transformation_mode",
                            {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                             "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        rounding(op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy(op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        cubic_a(op.real("cubic_coeff_a", -0.75F)),
        fill(op.real("extrapolation_value", 0)),
        antialias(op.flag("antialias") && mode != "nearest"),
        exclude_outside(op.flag("exclude_outside") && (mode == "cubic" || antialias)) {}

  [[nodiscard]] bool crops() const { return transform == "tf_crop_and_resize"; }
  [[nodiscard]] bool is_half_pixel() const { return transform.find("half_pixel") != std::string::npos && !is_tf(); }
  [[nodiscard]] bool is_tf() const { return transform == "tf_half_pixel_for_nn"; }

  std::string mode;
  std::string transform;
  std::string rounding;
  std::string policy;
  double cubic_a;
  double fill;
  bool antialias;
  bool exclude_outside;
};

/// What happens to one axis.
struct Axis {
  Dim from;
  Dim to;
  std::optional<double> scale;       ///< If the node gives scales rather than sizes.
  std::optional<std::size_t> entry;  ///< Its place among them, unless the node leaves this axis out.

  [[nodiscard]] bool is_unchanged() const { return scale ? *scale == 1 : from == to; }
  /// The scale, if it is a whole number.
  [[nodiscard]] std::optional<std::int64_t> factor() const {
    if (scale && *scale != std::floor(*scale)) return std::nullopt;
    const std::optional<Dim> quotient = from == 0 ? std::nullopt : to.divided_by(from);
    return quotient ? quotient->value() : std::nullopt;
  }
};

using Axes = std::vector<Axis>;

/// The shortest decimal that stands for this float32, as Python will read it.
double shortest(double scale) {
  const std::string text = fmt::format("{}", static_cast<float>(scale));
  std::from_chars(text.data(), text.data() + text.size(), scale);
  return scale;
}

/// Empty unless each axis is resized as a whole, on its own, and by a scale that is known or follows from its size.
Axes describe_axes(Op& op, const Resize& resize) {
  const std::optional<Shape>& from = op.type().shape;
  const std::optional<Shape>& to = op.result_type().shape;
  const std::optional<Floats> scales = op.constant_floats(2);
  if (!from || !to || from->size() != to->size() || (op.has(2) && !scales)) return {};
  if (resize.crops() || resize.policy != "stretch") return {};
  const Ints listed = resize_axes(op.node(), op.known_rank());
  const std::optional<Shape> sizes = elements_of(op.node().input(3));
  if ((scales ? scales->size() : sizes.value_or(Shape{}).size()) != listed.size()) return {};
  Axes axes;
  for (std::size_t axis = 0; axis < from->size(); ++axis) {
    axes.push_back({(*from)[axis], (*to)[axis], scales ? std::optional(1.0) : std::nullopt, std::nullopt});
  }
  for (std::size_t i = 0; i < listed.size(); ++i) {
    axes[listed[i]].entry = i;
    if (scales) axes[listed[i]].scale = shortest((*scales)[i]);
  }
  return axes;
}

/// Whether PyTorch gets the same size from the scale. It multiplies in float64 rather than float32.
bool sizes_like_torch(const Axis& axis) {
  if (!axis.scale) return true;
  if (const std::optional<std::int64_t> from = axis.from.value()) {
    const double to = static_cast<double>(*from) * *axis.scale;
    return std::abs(to) < 0x1p62 && axis.to == static_cast<std::int64_t>(to);
  }
  constexpr double kFinestExactStep = 1.0 / 64;
  return std::fmod(*axis.scale, kFinestExactStep) == 0;
}

/// Whether PyTorch's `nearest` picks the same elements. It multiplies by the scale's reciprocal where ONNX divides,
/// which can round to the other side of an integer.
bool picks_like_torch(const Resize& resize, const Axis& axis) {
  // The first integer that falls short of 1 when multiplied by its reciprocal is 41.
  constexpr std::int64_t kLargestSafeFactor = 40;
  const bool floors = resize.rounding == "floor";
  if (const std::optional<std::int64_t> factor = axis.factor(); factor >= 1 && factor <= kLargestSafeFactor) {
    if (resize.is_half_pixel()) return resize.rounding.starts_with("round");
    if (resize.transform == "asymmetric" && factor == 2 && resize.rounding == "round_prefer_floor") return true;
    return floors && resize.transform != "align_corners";
  }
  constexpr std::int64_t kMostChecked = 1 << 14;
  const std::int64_t from = axis.from.value().value_or(0);
  const std::int64_t to = axis.to.value().value_or(0);
  if (!floors || resize.transform != "asymmetric" || from == 0 || to == 0 || to > kMostChecked) return false;
  if (to == from || to == 2 * from) return false;  // Some of PyTorch's kernels then ignore the scale.
  const auto scale = static_cast<float>(axis.scale.value_or(static_cast<double>(to) / static_cast<double>(from)));
  const double step = axis.scale ? 1 / *axis.scale : static_cast<double>(from) / static_cast<double>(to);
  return std::ranges::all_of(iota(to), [&](std::int64_t index) {
    const auto i = static_cast<float>(index);
    const float wanted = std::floor(i / scale);
    return wanted == std::floor(i * static_cast<float>(step)) && wanted == std::floor(i * step);
  });
}

/// Whether PyTorch's linear and cubic modes read the same places.
bool blends_like_torch(const Resize& resize, const Axis& axis) {
  if (resize.transform == "align_corners") return true;
  if (!resize.is_half_pixel()) return false;
  if (!axis.scale || axis.factor()) return true;
  if (resize.transform == "half_pixel_symmetric") return false;
  if (resize.transform == "pytorch_half_pixel" && *axis.scale < 2 && !axis.to.at_least(2)) return false;
  // PyTorch ignores a scale that is too close to 1 to change the size.
  return *axis.scale < 1 || *axis.scale >= 1.5 || (axis.to - axis.from).at_least(1);
}

bool is_native(const Op& op, const Resize& resize, const Axes& axes) {
  if (!is_trainable(op.dtype()) || axes.size() < 3 || axes.size() > 5) return false;
  if (!axes[0].is_unchanged() || !axes[1].is_unchanged() || resize.antialias || resize.exclude_outside) return false;
  if (resize.mode == "cubic" && (axes.size() != 4 || resize.cubic_a != -0.75)) return false;
  if (std::any_of(axes.begin() + 1, axes.end(), [](const Axis& axis) { return axis.to == 0; })) return false;
  return std::all_of(axes.begin() + 2, axes.end(), [&](const Axis& axis) {
    if (axis.is_unchanged()) return true;
    if (!sizes_like_torch(axis)) return false;
    return resize.mode == "nearest" ? picks_like_torch(resize, axis) : blends_like_torch(resize, axis);
  });
}

/// The scale or the size of each of the `chosen` axes.
Exprs amounts(Op& op, const Axes& axes, const Ints& chosen) {
  const Exprs sizes = op.items(3).value_or(Exprs{});
  Exprs all;
  for (const std::int64_t index : chosen) {
    const Axis& axis = axes[index];
    if (axis.scale) {
      all.push_back(axis.factor() ? Expr(axis.factor().value_or(1)) : Expr(*axis.scale));
    } else {
      all.push_back(axis.entry ? sizes.at(*axis.entry) : op.size(0, index));
    }
  }
  return all;
}

Expr interpolate(Op& op, const Resize& resize, const Axes& axes) {
  Ints spatial = iota(std::ssize(axes));
  spatial.erase(spatial.begin(), spatial.begin() + 2);
  const Exprs each = amounts(op, axes, spatial);
  const bool is_uniform = op.has(2) && std::all_of(axes.begin() + 2, axes.end(),
                                                   [&](const Axis& axis) { return axis.scale == axes[2].scale; });
  const Expr amount = kw(op.has(2) ? "scale_factor" : "size", is_uniform ? each[0] : py::tuple(each));
  if (resize.mode == "nearest") return functional("interpolate", {op.input(), amount, kw("mode", py::str("nearest"))});

  static constexpr std::array kPrefixes{"", "bi", "tri"};
  const Expr mode = kw("mode", py::str(kPrefixes.at(spatial.size() - 1) + resize.mode));
  const bool may_collapse = std::any_of(axes.begin() + 2, axes.end(), [](const Axis& axis) {
    return !axis.scale && !axis.is_unchanged() && !axis.to.at_least(2);
  });
  if (resize.transform == "pytorch_half_pixel" && may_collapse)
    return helper("interpolate_half_pixel", {op.input(), amount, mode});
  return functional("interpolate",
                    {op.input(), amount, mode, kw("align_corners", resize.transform == "align_corners")});
}

/// The helper's arguments that say which axes change, and by how much.
Exprs extent_arguments(Op& op, const Axes& axes) {
  const std::string_view name = op.has(2) ? "scales" : "sizes";
  if (axes.empty()) {
    const Ints listed = op.ints("axes");
    return {kw_unless(listed.empty(), "axes", py::ints(listed)), kw(name, op.list(op.has(2) ? 2 : 3))};
  }
  Ints changed = iota(std::ssize(axes));
  std::erase_if(changed, [&](std::int64_t axis) { return axes[axis].is_unchanged(); });
  return {kw("axes", py::ints(changed)), kw(name, py::tuple(amounts(op, axes, changed)))};
}

Expr general_resize(Op& op, const Resize& resize, const Axes& axes) {
  const Exprs extent = extent_arguments(op, axes);
  const auto text = [](std::string_view name, const std::string& value, std::string_view fallback) {
    return kw_unless(value == fallback, name, py::str(value));
  };
  return helper(
      "resize",
      {op.input(), extent[0], extent[1], text("policy", resize.policy, "stretch"),
       kw("mode", py::str(resize.mode == "nearest" ? resize.rounding : resize.mode)),
       text("transform", resize.transform, "half_pixel"),
       kw_unless(!resize.crops() || !op.has(1), "roi", resize.crops() ? op.list(1) : Expr()),
       kw_unless(!resize.crops() || resize.fill == 0, "outside", py::float32(resize.fill)),
       kw_unless(resize.mode != "cubic" || resize.cubic_a == -0.75, "cubic_a", py::float32(resize.cubic_a)),
       kw_unless(!resize.exclude_outside, "exclude_outside", true), kw_unless(!resize.antialias, "antialias", true)});
}

void check_operands(Op& op, const Resize& resize) {
  if (op.has(2) == op.has(3)) fail("it needs either scales or sizes");
  const DType dtype = op.type().dtype;
  if (resize.mode != "nearest" && (dtype == DType::String || dtype == DType::Bool || dtype == DType::UInt64))
    fail("{} cannot be interpolated", name_of(dtype));
  if (resize.crops() && dtype == DType::String) fail("strings cannot be extrapolated");
  if (!resize.crops() || !op.has(1) || !op.rank()) return;
  const std::optional<Ints> roi = op.type(1).static_dims();
  const std::int64_t count = 2 * std::ssize(resize_axes(op.node(), op.known_rank()));
  if (roi && element_count(*roi) != count) fail("roi has {} entries, but needs {}", element_count(*roi), count);
}

void convert_resize(Op& op) {
  const Resize resize(op);
  op.ignore({"axes"});
  check_operands(op, resize);
  const Axes axes = describe_axes(op, resize);
  if (!axes.empty() && std::ranges::all_of(axes, &Axis::is_unchanged)) {
    op.result(op.input());
  } else {
    op.result(is_native(op, resize, axes) ? interpolate(op, resize, axes) : general_resize(op, resize, axes));
  }
}

}  // namespace

void add_resize_ops(Converters& registry) { registry.add("Resize", convert_resize, Elements::Moved); }

}  // namespace nnferry::pytorch

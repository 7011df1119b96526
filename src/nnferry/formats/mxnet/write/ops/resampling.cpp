// Resize, GridSample and DeformConv: each result is a weighted sum of a few elements along each axis.

#include <algorithm>
#include <cmath>

#include "nnferry/analysis/resize_shape.h"
#include "nnferry/formats/mxnet/write/window.h"

namespace nnferry::mxnet::writing {
namespace {

/// For each position, the index of one element near it, as a float, and that element's share.
struct Tap {
  Sym index;
  Sym weight;
};

/// Linear if `cubic_a` is empty. `stretch` widens the filter.
std::vector<Tap> filter_taps(const Sym& at, std::optional<double> cubic_a, double stretch = 1) {
  constexpr double kWidest = 512;
  const double reach = std::ceil(stretch * (cubic_a ? 2 : 1));
  if (!(reach <= kWidest)) fail("its filter is too wide for MXNet's form of it");
  const Sym below = unary("floor", at);
  std::vector<Tap> taps;
  for (int step = 1 - static_cast<int>(reach); step <= reach; ++step) {
    const Sym d = absolute(step - (at - below)) / stretch;
    Sym weight = maximum(1 - d, 0);
    if (cubic_a) {
      const Sym near = ((((*cubic_a + 2) * d) - (*cubic_a + 3)) * d * d) + 1;
      const Sym far = *cubic_a * (d - 1) * (d - 2) * (d - 2);
      weight = where(less_or_equal(d, 1), near, where(less(d, 2), far, 0));
    }
    taps.push_back({below + step, weight});
  }
  return taps;
}

Sym size_as(Net& net, const Dim& size, DType dtype) { return cast(size_value(net, size), dtype); }

class Resize {
 public:
  explicit Resize(Op& op)
      : op_(&op),
        mode_(op.choice("mode", {"nearest", "linear", "cubic"})),
        transform_(op.choice("coordinate_transformation_mode",
                             {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric",
                              "tf_crop_and_resize", "tf_half_pixel_for_nn"})),
        rounding_(op.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        policy_(op.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"})),
        cubic_a_(op.real("cubic_coeff_a", -0.75F)),
        outside_(op.real("extrapolation_value", 0)),
        antialias_(op.flag("antialias") && mode_ != "nearest"),
        excludes_outside_(op.flag("exclude_outside") && (mode_ == "cubic" || antialias_)) {
    op.ignore({"axes"});
  }

  void convert() {
    Sym x = op_->input();
    if (mode_ != "nearest" && !is_float(x.dtype)) fail("MXNet interpolates only floats");
    const Ints axes = resize_axes(op_->node(), x.rank());
    const std::vector<Axis> plans = plan(x, axes);
    Syms masks;
    for (const Axis& each : plans) {
      if (each.scale == 1 && each.length == each.size && !crops()) continue;
      x = resize_axis(x, each);
      if (!crops()) continue;
      const Sym at = source_positions(each, DType::Float32);
      masks.push_back(
          along(unequal(clamp(at, 0, size_as(op_->net(), each.size, at.dtype) - 1), at), each.axis, x.rank()));
    }
    for (const Sym& mask : masks) x = where(mask, cast(op_->net().scalar(DType::Float32, outside_), x.dtype), x);
    op_->result(x);
  }

 private:
  struct Axis {
    std::int64_t axis;
    Dim size;
    Dim length;
    std::optional<double> scale;  ///< Empty if it is a ratio of free sizes.
    Sym start = 0;
    Sym end = 1;
  };

  [[nodiscard]] bool crops() const { return transform_ == "tf_crop_and_resize"; }

  [[nodiscard]] std::vector<Axis> plan(const Sym& x, const Ints& axes) const {
    const Floats scales = op_->known_floats(2, "scales");
    const Shape sizes = scales.empty() ? op_->sizes(3, "sizes") : Shape{};
    if (scales.size() + sizes.size() != axes.size()) fail("its scales or sizes do not fit its axes");
    std::vector<Axis> plans;
    for (std::int64_t i = 0; i < std::ssize(axes); ++i) {
      Axis each{axes[i], x.size(axes[i]), op_->result_shape().at(axes[i])};
      if (!scales.empty()) {
        each.scale = scales[i];
        if (scales[i] == std::floor(scales[i])) each.length = each.size * static_cast<std::int64_t>(scales[i]);
      } else if (policy_ != "stretch" || (each.size.is_static() && sizes[i].is_static())) {
        each.scale = static_cast<double>(fixed(sizes[i])) / static_cast<double>(fixed(each.size));
      } else {
        each.length = sizes[i];
        if (const std::optional<Dim> ratio = sizes[i].divided_by(each.size); ratio && ratio->is_static())
          each.scale = static_cast<double>(fixed(*ratio));
      }
      if (crops() && op_->has(1)) {
        each.start = pick(op_->input(1), 0, i);
        each.end = pick(op_->input(1), 0, i + std::ssize(axes));
      }
      plans.push_back(std::move(each));
    }
    if (scales.empty() && policy_ != "stretch") {
      const auto [least, most] = std::ranges::minmax(plans, {}, &Axis::scale);
      for (Axis& each : plans) each.scale = policy_ == "not_larger" ? least.scale : most.scale;
    }
    return plans;
  }

  /// Where on the input's axis each index of the result lies.
  [[nodiscard]] Sym source_positions(const Axis& each, DType dtype) const {
    Net& net = op_->net();
    const Sym index = cast(positions(net, each.length), dtype);
    const Sym size = size_as(net, each.size, dtype);
    const Sym length = size_as(net, each.length, dtype);
    const Sym scale = each.scale ? net.scalar(dtype, *each.scale) : length / size;
    const Sym gaps = maximum(length - 1, 1);
    if (crops()) {
      const Sym start = cast(as_tensor(each.start, index), dtype);
      const Sym end = cast(as_tensor(each.end, index), dtype);
      const Sym spread = (start * (size - 1)) + (index * (end - start) * (size - 1) / gaps);
      return where(greater(length, 1), spread, (start + end) / 2 * (size - 1));
    }
    if (transform_ == "align_corners") return index * (size - 1) / gaps;
    if (transform_ == "asymmetric") return index / scale;
    if (transform_ == "half_pixel_symmetric") {
      const Sym shift = size / 2 * (1 - (length / (scale * size)));
      const Sym centres = (cast(index, DType::Float64) + 0.5) / cast(scale, DType::Float64);
      return cast(cast(shift, DType::Float64) + centres - 0.5, dtype);
    }
    Sym centres = (index + 0.5) / scale;
    if (transform_ == "tf_half_pixel_for_nn") return centres;
    return transform_ == "pytorch_half_pixel" ? where(greater(length, 1), centres - 0.5, 0) : centres - 0.5;
  }

  [[nodiscard]] bool repeats(const Axis& each) const {
    constexpr double kMostExact = 64;
    if (!each.scale || *each.scale != std::floor(*each.scale) || *each.scale > kMostExact) return false;
    if (each.length != each.size * static_cast<std::int64_t>(*each.scale)) return false;
    if (transform_ == "asymmetric" || transform_ == "tf_half_pixel_for_nn") return rounding_ == "floor";
    return transform_.ends_with("half_pixel") && rounding_.starts_with("round");
  }

  /// Which element is nearest is decided in float32.
  [[nodiscard]] Sym nearest(const Axis& each) const {
    constexpr double kTie = 1e-6;  // This close to a half, ONNX Runtime counts a position as one.
    const Sym at = source_positions(each, DType::Float32);
    Sym below = unary("floor", at);
    if (rounding_ == "floor") return below;
    const Sym rest = at - below;
    if (rounding_ == "ceil") return below + cast(greater(rest, 0), at.dtype);
    const bool prefers_ceil = rounding_ == "round_prefer_ceil";
    return below + cast(prefers_ceil ? greater_or_equal(rest - 0.5, -kTie) : greater(rest - 0.5, kTie), at.dtype);
  }

  [[nodiscard]] Sym resize_axis(const Sym& x, const Axis& each) const {
    Net& net = op_->net();
    const auto inside = [&](const Sym& at) { return clamp(at, 0, size_as(net, each.size, at.dtype) - 1); };
    const auto read = [&](const Sym& index) { return take(x, cast(inside(index), DType::Int64), each.axis); };
    if (mode_ == "nearest" && repeats(each)) {
      Shape shape = x.shape;
      shape[each.axis] = each.length;
      const Settings settings{{"repeats", static_cast<std::int64_t>(*each.scale)}, {"axis", each.axis}};
      return net.apply("repeat", {x}, settings, x.dtype, shape);
    }
    if (mode_ == "nearest") return read(nearest(each));

    if (antialias_ && !each.scale) throw UnknownSize("the width of its filter depends on a free size");
    const Sym at = source_positions(each, x.dtype);
    std::vector<Tap> taps =
        filter_taps(crops() ? inside(at) : at, mode_ == "cubic" ? std::optional(cubic_a_) : std::nullopt,
                    antialias_ ? std::max(1 / *each.scale, 1.0) : 1);
    Sym total = 0;
    for (Tap& tap : taps) {
      if (excludes_outside_) tap.weight = where(equal(inside(tap.index), tap.index), tap.weight, 0);
      total = total + tap.weight;
    }
    Sym y;
    for (const Tap& tap : taps) {
      const Sym term = read(tap.index) * along(tap.weight / total, each.axis, x.rank());
      y = y.net == nullptr ? term : y + term;
    }
    return y;
  }

  Op* op_;
  std::string mode_;
  std::string transform_;
  std::string rounding_;
  std::string policy_;
  double cubic_a_;
  double outside_;
  bool antialias_;
  bool excludes_outside_;
};

/// The element that an index stands for, which may lie beyond either end.
Sym fold_into_axis(const Sym& index, const Sym& size, bool reflects, bool is_aligned) {
  Sym folded = index;
  if (reflects) {  // The mirrors stand on the outermost elements if the corners are aligned, and else just beyond them.
    const Sym period = maximum((size * 2) - (is_aligned ? 2 : 0), 1);
    const Sym phase = floored_mod(index, period);
    folded = minimum(phase, period - (is_aligned ? 0 : 1) - phase);
  }
  return cast(clamp(where(equal(folded, folded), folded, 0), 0, size - 1), DType::Int64);
}

/// The values of `x` at points, which have a coordinate for each spatial axis and the batch as their first axis.
Sym sample(const Sym& x, const Syms& coordinates, std::string_view mode, std::string_view padding, bool is_aligned) {
  constexpr std::size_t kMostCorners = 256;
  Net& net = *x.net;
  struct Corner {
    Sym row;
    Sym weight;
    Sym is_read;
  };
  std::vector<Corner> corners{
      {along(positions(net, x.size(0)), 0, coordinates.front().rank()), 1, net.scalar(DType::UInt8, 1)}};
  for (std::int64_t axis = 2; axis < x.rank(); ++axis) {
    const Sym& at = coordinates[axis - 2];
    const Sym size = size_as(net, x.size(axis), at.dtype);
    const std::vector<Tap> taps = mode == "nearest"
                                      ? std::vector<Tap>{{round_to_even(at), as_tensor(1, at)}}
                                      : filter_taps(at, mode == "cubic" ? std::optional(-0.75) : std::nullopt);
    if (corners.size() * taps.size() > kMostCorners) fail("it has too many axes for MXNet's form of it");
    std::vector<Corner> next;
    for (const Tap& tap : taps) {
      const Sym index = fold_into_axis(tap.index, size, padding == "reflection", is_aligned);
      const Sym is_inside = equal(cast(index, at.dtype), tap.index);
      for (const Corner& corner : corners)
        next.push_back({(corner.row * size_value(net, x.size(axis))) + index, tap.weight * corner.weight,
                        is_inside * corner.is_read});
    }
    corners = std::move(next);
  }
  const Sym pixels = reshape(move_axis(x, 1, -1), {-1, x.size(1)});
  Sym y;
  for (const Corner& corner : corners) {
    Sym term = take(pixels, corner.row, 0);
    if (padding == "zeros") term = where(unsqueeze(corner.is_read, -1), term, 0);
    if (mode != "nearest") term = term * unsqueeze(cast(corner.weight, x.dtype), -1);
    y = y.net == nullptr ? term : y + term;
  }
  return move_axis(y, -1, 1);
}

void convert_grid_sample(Op& op) {
  const std::string mode = op.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const bool is_aligned = op.flag("align_corners");
  const Sym x = op.input(0);
  const Sym grid = op.input(1);
  if (mode != "nearest" && !is_float(x.dtype)) fail("MXNet interpolates only floats");
  if (x.rank() < 3 || grid.rank() != x.rank() || fixed(grid.size(-1)) != x.rank() - 2)
    fail("its grid does not fit its input");
  Syms coordinates;
  for (std::int64_t axis = 2; axis < x.rank(); ++axis) {
    const Sym size = size_as(op.net(), x.size(axis), grid.dtype);
    const Sym point = pick(grid, -1, x.rank() - 1 - axis) + 1;
    coordinates.push_back(is_aligned ? point / 2 * (size - 1) : ((point * size) - 1) / 2);
  }
  op.result(sample(x, coordinates, mode, padding, is_aligned));
}

/// Samples each group of channels at its own places, as [kernel, result], and multiplies that by the weight.
void convert_deform_conv(Op& op) {
  Net& net = op.net();
  const Sym x = op.input(0);
  const Sym weight = op.input(1);
  const Sym offsets = op.input(2);
  if (x.rank() < 3 || weight.rank() != x.rank() || offsets.rank() != x.rank()) fail("its inputs differ in rank");
  op.ignore({"kernel_shape"});
  const Shape kernel(weight.shape.begin() + 2, weight.shape.end());
  const Shape image(offsets.shape.begin() + 2, offsets.shape.end());
  const Window window = read_explicit_window(op, fixed(kernel));
  const std::int64_t groups = op.integer("group", 1);
  const std::int64_t parts = op.integer("offset_group", 1);
  const std::int64_t filters = fixed(weight.size(0));
  if (groups < 1 || filters % groups != 0 || parts < 1 || fixed(weight.size(1) * groups) % parts != 0)
    fail("its groups do not fit its weight");
  Shape split = x.shape;
  split[0] = x.size(0) * parts;
  split[1] = fixed(weight.size(1) * groups) / parts;
  const Sym shifts = reshape(offsets, {offsets.size(0) * parts, product(kernel), window.rank(), product(image)});
  Syms coordinates;
  for (std::int64_t axis = 0; axis < window.rank(); ++axis) {
    const auto places = [&](const Shape& shape, std::int64_t start, std::int64_t step) {
      return flatten(expand(along(positions(net, shape[axis], start, step), axis, window.rank()), shape));
    };
    const Sym within = unsqueeze(places(kernel, -window.pads[axis], window.dilations[axis]), 1);
    const Sym regular = cast(within + places(image, 0, window.strides[axis]), x.dtype);
    coordinates.push_back(pick(shifts, 2, axis) + regular);
  }
  Sym columns = sample(reshape(x, split), coordinates, "linear", "zeros", false);
  if (op.has(4))
    columns = columns * reshape(op.input(4), {op.input(4).size(0) * parts, 1, product(kernel), product(image)});
  columns = reshape(columns, {x.size(0), groups, weight.size(1) * product(kernel), product(image)});
  Shape shape = offsets.shape;
  shape[0] = x.size(0);
  shape[1] = filters;
  const Sym y = reshape(matmul(reshape(weight, {groups, filters / groups, -1}), columns), shape);
  op.result(op.has(3) ? y + along(op.input(3), 1, y.rank()) : y);
}

void convert_affine_grid(Op& op) {
  Net& net = op.net();
  const Sym theta = op.input(0);
  const Shape size = op.sizes(1, "size");
  const std::int64_t rank = std::ssize(size) - 2;
  if (rank < 1 || theta.rank() != 3 || theta.size(1).value().value_or(rank) != rank)
    fail("its size does not fit its matrices");
  const bool is_aligned = op.flag("align_corners");
  Sym matrices = theta;
  for (std::int64_t axis = 0; axis < rank; ++axis) matrices = unsqueeze(matrices, 1);
  Sym grid = pick(matrices, -1, rank);
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    const Sym index = cast(positions(net, size[axis + 2]), theta.dtype);
    const Sym count = size_as(net, size[axis + 2], theta.dtype);
    // An axis of one element has no two corners to align. ONNX Runtime puts it at 1.
    const Sym at =
        is_aligned ? where(greater(count, 1), (index * 2 / (count - 1)) - 1, 1) : (((index * 2) + 1) / count) - 1;
    grid = grid + (pick(matrices, -1, rank - 1 - axis) * along(at, axis + 1, rank + 2));
  }
  op.result(grid);
}

}  // namespace

void add_resampling_ops(Converters& registry) {
  registry.add("Resize", [](Op& op) { Resize(op).convert(); });
  registry.add("GridSample", convert_grid_sample);
  registry.add("DeformConv", convert_deform_conv);
  registry.add("AffineGrid", convert_affine_grid);
}

}  // namespace nnferry::mxnet::writing

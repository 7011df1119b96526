// Pooling.

#include <algorithm>
#include <limits>

#include "nnferry/formats/mxnet/write/window.h"

namespace nnferry::mxnet::writing {
namespace {

constexpr std::int64_t kMostTaps = 4096;  ///< Of one axis, where each is a node.

/// A window whose `pads` take in what `ceil_mode` adds, so that its size is always rounded down.
struct Pool : Window {
  Ints stated_pads;

  Pool(Op& op, const Sym& x) : Window(window_over(op, op.ints("kernel_shape"), x)), stated_pads(pads) {
    // SAME padding fixes the result's size by itself.
    if (!op.flag("ceil_mode") || op.node().attributes.text("auto_pad", "").starts_with("SAME")) return;
    for (std::int64_t axis = 0; axis < rank(); ++axis) {
      const std::int64_t stated = pads[axis + rank()];
      // No window may start in the padding at the end.
      std::int64_t end = std::max(stated, std::min(stated + strides[axis] - 1, span(axis) - 1));
      if (const std::optional<std::int64_t> size = x.size(axis + 2).value())
        end =
            std::max(stated, end - (std::max<std::int64_t>(*size + pads[axis] + end - span(axis), 0) % strides[axis]));
      pads[axis + rank()] = end;
    }
  }

  [[nodiscard]] bool has_layer() const { return rank() <= 3 && !is_dilated(); }

  /// Whether MXNet's layer can do the padding too.
  [[nodiscard]] bool is_native() const {
    return has_layer() && even_pads() && std::ranges::equal(starts(), kernel, std::less());
  }

  [[nodiscard]] Sym layer(const Sym& x, const char* type, bool pads_itself, Settings settings = {}) const {
    Window window = *this;
    if (!pads_itself) std::ranges::fill(window.pads, 0);
    settings.insert(settings.end(),
                    {{"pool_type", type}, {"kernel", kernel}, {"stride", strides}, {"pad", shared_pads(window)}});
    return x.net->apply("Pooling", {x}, std::move(settings), x.dtype, shape_after(window, x, x.size(1)));
  }

  /// The element at position `index` of each window along one axis of a padded tensor.
  [[nodiscard]] Sym tap(const Sym& x, std::int64_t axis, std::int64_t index) const {
    if (kernel[axis] > kMostTaps) fail("its kernel is too large for MXNet's form of it");
    const std::int64_t front = index * dilations[axis];
    return slice(crop(x, axis + 2, front, span(axis) - 1 - front), axis + 2, 0, kEnd, strides[axis]);
  }

  /// The sum or the maximum of each window of a padded tensor.
  [[nodiscard]] Sym combine(Sym x, bool sums) const {
    if (has_layer()) return layer(x, sums ? "sum" : "max", false);
    for (std::int64_t axis = 0; axis < rank(); ++axis) {
      Sym y = tap(x, axis, 0);
      for (std::int64_t index = 1; index < kernel[axis]; ++index)
        y = sums ? y + tap(x, axis, index) : maximum(y, tap(x, axis, index));
      x = y;
    }
    return x;
  }
};

/// The place of each element in the flattened tensor, with the spatial axes in either order.
Sym flat_places(const Sym& x, bool is_column_major) {
  Ints order = iota(x.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  Sym place = size_value(*x.net, 0);
  for (const std::int64_t axis : order)
    place = (place * size_value(*x.net, x.size(axis))) + along(positions(*x.net, x.size(axis)), axis, x.rank());
  return place;
}

/// The last axis goes first, so that of equal elements the first in row-major order wins.
Sym places_of_maxima(const Pool& pool, Sym values, Sym places) {
  for (std::int64_t axis = pool.rank() - 1; axis >= 0; --axis) {
    Sym best = pool.tap(values, axis, 0);
    Sym place = pool.tap(places, axis, 0);
    for (std::int64_t index = 1; index < pool.kernel[axis]; ++index) {
      const Sym other = pool.tap(values, axis, index);
      const Sym is_better = maximum(greater(other, best), less(place, 0));
      best = where(is_better, other, best);
      place = where(is_better, pool.tap(places, axis, index), place);
    }
    values = best;
    places = place;
  }
  return places;
}

void convert_max_pool(Op& op) {
  const Sym x = is_float(op.dtype()) ? op.input() : cast(op.input(), DType::Float32);
  const Pool pool(op, x);
  const bool is_column_major = op.flag("storage_order");
  const Sym padded = pad(x, pool.pads, -std::numeric_limits<double>::infinity());
  op.result(pool.is_native() ? pool.layer(x, "max", true) : pool.combine(padded, false));
  if (op.wants(1)) op.result(1, places_of_maxima(pool, padded, pad(flat_places(x, is_column_major), pool.pads, -1)));
}

void convert_average_pool(Op& op) {
  const Sym x = op.input();
  const Pool pool(op, x);
  const bool counts_pads = op.flag("count_include_pad");
  if (pool.is_native() && (!counts_pads || pool.pads == pool.stated_pads))
    return op.result(pool.layer(x, "avg", true, {{"count_include_pad", counts_pads}}));
  // What `ceil_mode` adds does not count, except in a dilated window.
  const Ints& counted = std::ranges::max(pool.dilations) > 1 ? pool.pads : pool.stated_pads;
  Ints beyond = pool.pads;
  std::ranges::transform(beyond, counted, beyond.begin(), std::minus());
  Shape image = x.shape;
  image[0] = image[1] = 1;
  const Sym marks = pad(pad(expand(as_tensor(1, x), image), counted, counts_pads ? 1 : 0), beyond, 0);
  const Sym counts = maximum(pool.combine(marks, true), 1);
  op.result(pool.combine(pad(x, pool.pads, 0), true) / counts);
}

double exponent_of(Op& op) {
  const std::int64_t p = op.integer("p", 2);
  if (p < 1) fail("p is {}", p);
  return static_cast<double>(p);
}

void convert_lp_pool(Op& op) {
  const Sym x = op.input();
  const Pool pool(op, x);
  const double p = exponent_of(op);
  op.result(power(pool.combine(pad(power(absolute(x), p), pool.pads, 0), true), 1 / p));
}

Sym over_image(std::string_view name, const Sym& x) { return reduce(name, x, axes_from(2, x.rank()), true); }

void convert_max_roi_pool(Op& op) {
  const Syms inputs{op.input(0), op.input(1)};
  const Ints size = op.ints("pooled_shape");
  const double scale = op.real("spatial_scale", 1);
  if (inputs[0].rank() != 4 || size.size() != 2) fail("it pools only images");
  // MXNet would parse the scale inexactly, and takes none above 1.
  const Sym factors = op.net().constant(Tensor::from_floats(inputs[1].dtype, {5}, {1, scale, scale, scale, scale}));
  op.result(op.net().apply("ROIPooling", {inputs[0], inputs[1] * factors},
                           {{"pooled_size", size}, {"spatial_scale", 1}}, inputs[0].dtype,
                           {inputs[1].size(0), inputs[0].size(1), size[0], size[1]}));
}

void convert_roi_align(Op& op) {
  op.choice("mode", {"avg"});
  const Sym x = op.input(0);
  const Ints size{op.integer("output_height", 1), op.integer("output_width", 1)};
  const std::int64_t samples = op.integer("sampling_ratio", 0);
  const bool is_aligned =
      op.choice("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"}) == "half_pixel";
  if (x.rank() != 4 || samples < 0 || samples >= (1 << 15)) fail("its input or its sampling_ratio is out of range");
  const Sym boxes = op.input(1) * op.real("spatial_scale", 1);
  const Sym starts = narrow(boxes, 1, 0, 2);
  const Sym ends = narrow(boxes, 1, 2, 2);
  // An aligned box without a positive size kills MXNet's process. It is turned round, and widened by a rounding error.
  const Sym low = minimum(starts, ends);
  const Sym sliver = (absolute(low) + 1) * (x.dtype == DType::Float64 ? 0x1p-50 : 0x1p-21);
  const Sym proper = is_aligned ? concat({low, maximum(maximum(starts, ends), low + sliver)}, 1) : boxes;
  const Sym regions = concat({unsqueeze(cast(op.input(2), x.dtype), 1), proper}, 1);
  const Settings settings{{"pooled_size", size},
                          {"spatial_scale", 1},
                          {"sample_ratio", samples == 0 ? -1 : samples},
                          {"aligned", is_aligned}};
  Sym y = op.net().apply("_contrib_ROIAlign", {x, regions}, settings, x.dtype,
                         {regions.size(0), x.size(1), size[0], size[1]});
  for (std::int64_t side = 0; is_aligned && side < 2; ++side) {
    const Sym extent = along(pick(ends - starts, 1, side), 0, 4);
    y = samples == 0 ? where(greater(extent, 0), y, 0) : where(less(extent, 0), flip(y, 3 - side), y);
  }
  op.result(y);
}

}  // namespace

void add_pooling_ops(Converters& registry) {
  registry.add("MaxPool", convert_max_pool);
  registry.add("AveragePool", convert_average_pool);
  registry.add("LpPool", convert_lp_pool);
  registry.add_unary("GlobalAveragePool", [](const Sym& x) { return over_image("mean", x); });
  registry.add_unary("GlobalMaxPool", [](const Sym& x) { return over_image("max", x); });
  registry.add("GlobalLpPool", [](Op& op) {
    const double p = exponent_of(op);
    op.result(power(over_image("sum", power(absolute(op.input()), p)), 1 / p));
  });
  registry.add("MaxRoiPool", convert_max_roi_pool);
  registry.add("RoiAlign", convert_roi_align);
}

}  // namespace nnferry::mxnet::writing

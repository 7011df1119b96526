#include <algorithm>
#include <bit>

#include "nnferry/analysis/symbols.h"
#include "nnferry/build/arithmetic.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

struct Manner {
  bool aligns_corners;
  bool half_pixel;

  explicit Manner(Op& op) : aligns_corners(op.flag("aligns_corners")), half_pixel(op.flag("half_pixel")) {}

  /// So many of the input's pixels stand for so many of the result's. Both have the type of `like`.
  [[nodiscard]] std::pair<Term, Term> ratio(const Size& from, const Size& to, const Term& like) const {
    Builder& b = like.builder();
    const Size gap = aligns_corners ? smaller(to - 1, 1) : 0;
    return {(from - gap).term(b).cast(like.dtype()), (to - gap).term(b).cast(like.dtype())};
  }
};

Sizes wanted_sizes(Op& op) {
  op.ignore({"height", "width"});
  Sizes sizes = op.sizes(1);
  if (sizes.size() != 2 || op.dims(0).size() != 4) fail("it needs an image, a height and a width");
  return sizes;
}

/// By a factor where that is whole, so that the batch need not be named.
Term resized(const Term& x, const Sizes& wanted, const Attributes& attributes) {
  Floats factors{1, 1};
  for (const std::int64_t axis : {0, 1}) {
    const Dim to = elements_of(wanted[axis].term(x.builder()).value()).value().at(0);
    const std::optional<Dim> factor = to.divided_by(dims_of(x.value())[axis + 2]);
    if (factor && factor->value() > 0) factors.push_back(static_cast<double>(factor->value().value()));
  }
  if (factors.size() == 4)
    return call("Resize", {x, {}, numbers_of(x.builder(), DType::Float32, {4}, factors)}, attributes);
  return call("Resize", {x, {}, {}, list_of(x.builder(), joined(x.sizes(0, 2), wanted))}, attributes);
}

Term take(const Term& x, const Term& places, std::int64_t axis) {
  const Term last = (x.size(axis) - 1).term(x.builder());
  return call("Gather", {x, minimum(maximum(places.cast(DType::Int64), last.scalar(0)), last)}, {{"axis", axis}});
}

/// The kernel for signed levels steps through its input in 1024ths of a pixel.
Term blend_in_fixed_point(const Term& x, std::int64_t axis, const Size& wanted, const Manner& manner) {
  constexpr double kOne = 1024;
  const Term index = range_of(x.builder(), wanted);
  const auto [from, to] = manner.ratio(x.size(axis), wanted, index);
  const Term step = (from * kOne + to / 2) / to;
  const Term whole = index * step;
  const Term place = (manner.half_pixel ? whole + step / 2 - (kOne / 2) : whole).cast(x.dtype()).apply("Relu") / kOne;
  const Term before = take(x, place.apply("Floor"), axis);
  const Term share = (place - place.apply("Floor")).with_trailing_axes(3 - axis);
  return before + (take(x, place.apply("Ceil"), axis) - before) * share;
}

void convert_bilinear(Op& op) {
  const Manner manner(op);
  const Sizes wanted = wanted_sizes(op);
  const Term x = op.input();
  const auto steps_exactly = [&](std::int64_t axis) {
    const std::int64_t gap = manner.aligns_corners && wanted[axis].known() > 1 ? 1 : 0;
    const std::optional<std::int64_t> from = (x.size(axis + 2) - gap).known();
    return from && wanted[axis].known() > gap && *from * 512 % (*wanted[axis].known() - gap) == 0;
  };
  const bool is_signed =
      op.info(0).is_quantized() && !is_unsigned(op.info(0).dtype) && !op.frame().translator().options().dequantize;
  if (is_signed && !(steps_exactly(0) && steps_exactly(1)))
    return op.result(blend_in_fixed_point(blend_in_fixed_point(x, 2, wanted[0], manner), 3, wanted[1], manner));
  const char* places = manner.aligns_corners ? "align_corners" : manner.half_pixel ? "half_pixel" : "asymmetric";
  op.result(resized(x, wanted, {{"mode", "linear"}, {"coordinate_transformation_mode", places}}));
}

/// Unless each pixel is just repeated, which one is taken hangs on how float32 rounds, so that is computed as LiteRT
/// does.
void convert_nearest(Op& op) {
  const Manner manner(op);
  const Sizes wanted = wanted_sizes(op);
  Term x = op.input();
  const auto repeats = [&](std::int64_t axis) {
    const Dim to = elements_of(wanted[axis].term(op.builder()).value()).value().at(0);
    const std::optional<Dim> factor = to.divided_by(dims_of(x.value())[axis + 2]);
    return factor && factor->value() > 0 &&
           (manner.half_pixel || std::has_single_bit(static_cast<std::uint64_t>(*factor->value())));
  };
  if (!manner.aligns_corners && repeats(0) && repeats(1))
    return op.result(resized(x, wanted, {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}}));
  for (const std::int64_t axis : {2, 3}) {
    const Term index = range_of(op.builder(), wanted[axis - 2]).cast(DType::Float32);
    const auto [from, to] = manner.ratio(x.size(axis), wanted[axis - 2], index);
    const Term step = from / to;
    const Term place = (index + (manner.half_pixel ? 0.5 : 0)) * step;
    x = take(x, manner.aligns_corners ? rounded_away(place) : place.apply("Floor"), axis);
  }
  op.result(x);
}

}  // namespace

void add_resize_ops(Converters& r) {
  r.add("RESIZE_BILINEAR", convert_bilinear, Layout::First);
  r.add("RESIZE_NEAREST_NEIGHBOR", convert_nearest, Layout::First);
}

}  // namespace nnferry::tflite

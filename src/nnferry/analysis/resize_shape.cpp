#include "nnferry/analysis/resize_shape.h"

#include <algorithm>
#include <cmath>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

std::int64_t to_size(double size) {
  constexpr double kLargest = 0x1p62;
  if (std::isnan(size) || size > kLargest) fail("its result is too large");
  return static_cast<std::int64_t>(size);
}

std::optional<Shape> scaled(const Shape& from, const Value* scales, Symbols& symbols) {
  if (!scales->constant || !small_dims(scales, limits::kRank)) return std::nullopt;
  Shape shape;
  for (const double scale : scales->constant->floats()) {
    if (!std::isfinite(scale) || scale <= 0) fail("a scale is {}", scale);
    if (shape.size() == from.size()) fail("it has too many scales");
    const Dim& size = from[shape.size()];
    if (scale == std::floor(scale)) {
      shape.push_back(size * to_size(scale));
    } else if (const std::optional<std::int64_t> known = size.value()) {
      // In float32, so that 10 elements scaled by 0.7 give 7. ONNX's own inference makes that 6.
      shape.emplace_back(to_size(static_cast<float>(*known) * static_cast<float>(scale)));
    } else {
      shape.push_back(symbols.apply(fmt::format("scale by {}", scale), {size}, true));
    }
  }
  return shape;
}

/// In float32, which decides the sizes that fall halfway between two integers.
std::optional<Shape> keep_aspect_ratio(const Shape& from, const Shape& bounds, bool not_larger) {
  const std::optional<Ints> sizes = static_values(from);
  const std::optional<Ints> wanted = static_values(bounds);
  if (!sizes || !wanted || sizes->empty() || sizes->size() != wanted->size()) return std::nullopt;
  std::vector<float> scales;
  for (std::size_t i = 0; i < sizes->size(); ++i) {
    scales.push_back((*sizes)[i] == 0 ? 1 : static_cast<float>((*wanted)[i]) / static_cast<float>((*sizes)[i]));
  }
  const float scale = not_larger ? std::ranges::min(scales) : std::ranges::max(scales);
  Shape shape;
  for (const std::int64_t size : *sizes) shape.emplace_back(to_size(std::round(scale * static_cast<float>(size))));
  return shape;
}

std::optional<Shape> sized(const Shape& from, Node& node, Symbols& symbols) {
  std::optional<Shape> sizes = elements_of(node.input(3));
  if (!sizes) return std::nullopt;
  for (Dim& size : *sizes) {
    if (size.value().value_or(0) < 0) fail("a size is {}", size.to_string());
    if (!size.at_least(0)) size = symbols.apply("size", {size}, true);
  }
  const std::string policy = node.attributes.text("keep_aspect_ratio_policy", "stretch");
  return policy == "stretch" ? sizes : keep_aspect_ratio(from, *sizes, policy == "not_larger");
}

}  // namespace

Ints resize_axes(const Node& node, std::int64_t rank) {
  Ints axes = node.attributes.get<Ints>("axes").value_or(Ints{});
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  return axes.empty() ? iota(rank) : axes;
}

std::optional<Shape> resize_shape(Node& node, Symbols& symbols) {
  std::optional<Shape> shape = node.required_input(0).type.shape;
  if (!shape) {
    const Value* list = node.input(2) != nullptr ? node.input(2) : node.input(3);
    const std::optional<Ints> dims = small_dims(list, limits::kRank);
    if (!dims || node.attributes.has("axes")) return std::nullopt;
    shape = unknown_shape(element_count(*dims));
  }
  const Ints axes = resize_axes(node, std::ssize(*shape));
  Shape from;
  for (const std::int64_t axis : axes) from.push_back((*shape)[axis]);
  const std::optional<Shape> known =
      node.input(2) != nullptr ? scaled(from, node.input(2), symbols) : sized(from, node, symbols);
  if (known && known->size() != axes.size()) fail("it has {} scales or sizes for {} axes", known->size(), axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) (*shape)[axes[i]] = known ? (*known)[i] : Dim::size();
  return shape;
}

}  // namespace nnferry

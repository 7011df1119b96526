#include "nnferry/analysis/rearrange.h"

#include <algorithm>

namespace nnferry {
namespace {

/// For each axis of the result, the distances from the source's first element that its positions stand for.
using Offsets = std::vector<Ints>;

Ints strides_of(const Ints& dims) {
  Ints strides(dims.size(), 1);
  for (std::size_t axis = dims.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  return strides;
}

Ints steps(const SliceRange& range, std::int64_t stride) {
  Ints offsets = iota(range.count);
  for (std::int64_t& offset : offsets) offset = (range.first + (offset * range.step)) * stride;
  return offsets;
}

Ints combine(const Offsets& offsets) {
  Ints indices{0};
  for (const Ints& axis : offsets) {
    Ints longer;
    for (const std::int64_t base : indices) {
      for (const std::int64_t offset : axis) longer.push_back(base + offset);
    }
    indices = std::move(longer);
  }
  return indices;
}

std::optional<Ints> picked_indices(const Node& node, std::size_t slot, const Ints& from, const Ints& to) {
  if (keeps_element_order(node)) return iota(element_count(to));
  if (node.is("Expand") || node.is("Tile")) return broadcast_indices(from, to);

  const Ints strides = strides_of(from);
  std::vector<SliceRange> ranges;
  for (const std::int64_t size : from) ranges.push_back({0, size, 1});
  std::optional<Ints> gathered;
  std::int64_t axis = 0;
  if (node.is("Slice")) {
    std::optional<std::vector<SliceRange>> sliced = slice_ranges(node, from);
    if (!sliced) return std::nullopt;
    ranges = *std::move(sliced);
  } else if (node.is("Split")) {
    axis = normalize_axis(node.attributes.integer("axis", 0), std::ssize(from));
    for (std::size_t earlier = 0; earlier < slot; ++earlier) {
      const std::optional<Ints> dims =
          node.output(earlier) != nullptr ? node.output(earlier)->type.static_dims() : std::nullopt;
      if (!dims) return std::nullopt;
      ranges[axis].first += (*dims)[axis];
    }
    ranges[axis].count = to[axis];
  } else if (node.is("Gather")) {
    axis = normalize_axis(node.attributes.integer("axis", 0), std::ssize(from));
    gathered = constant_ints(node.input(1));
    if (!gathered) return std::nullopt;
    for (std::int64_t& index : *gathered) {
      if (index < -from[axis] || index >= from[axis]) return std::nullopt;  // Fails when it runs, if it ever does.
      index = (index < 0 ? index + from[axis] : index) * strides[axis];
    }
    ranges[axis].count = 0;
  }

  Offsets offsets;
  for (const std::int64_t each :
       node.is("Transpose") ? permutation_of(node, std::ssize(from)) : iota(std::ssize(from))) {
    offsets.push_back(steps(ranges[each], strides[each]));
  }
  if (gathered) offsets[axis] = *std::move(gathered);
  return combine(offsets);
}

std::optional<std::vector<ElementSource>> concatenated(const Node& node, const Ints& to) {
  const std::int64_t axis = normalize_axis(node.attributes.integer("axis", 0), std::ssize(to));
  const std::int64_t rows = element_count({to.begin(), to.begin() + axis});
  std::vector<ElementSource> sources;
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::size_t input = 0; input < node.inputs().size(); ++input) {
      const std::optional<Ints> dims = node.input(input)->type.static_dims();
      if (!dims) return std::nullopt;
      const std::int64_t run = element_count(*dims) / rows;
      for (std::int64_t i = 0; i < run; ++i) sources.push_back({input, (row * run) + i});
    }
  }
  return sources;
}

}  // namespace

bool keeps_element_order(const Node& node) {
  return node.is("Reshape") || node.is("Unsqueeze") || node.is("Squeeze") || node.is("Flatten") || node.is("Identity");
}

bool is_rearrangement(const Node& node) {
  return keeps_element_order(node) || node.is("Gather") || node.is("Concat") || node.is("Slice") ||
         node.is("Transpose") || node.is("Split") || node.is("Expand") || node.is("Tile");
}

bool picks_from_first_input(const Node& node) {
  return (is_rearrangement(node) && !node.is("Concat")) || node.is("GatherElements") || node.is("GatherND");
}

std::optional<std::vector<ElementSource>> element_sources(const Node& node, std::size_t slot, std::int64_t limit) {
  if (!is_rearrangement(node)) return std::nullopt;
  const std::optional<Ints> to = small_dims(node.output(slot), limit);
  const std::optional<Ints> from = node.input(0)->type.static_dims();
  if (!to || !from) return std::nullopt;
  if (element_count(*to) == 0) return std::vector<ElementSource>{};
  if (node.is("Concat")) return concatenated(node, *to);

  const std::int64_t available = element_count(*from);
  if (available == 0 || (keeps_element_order(node) && available != element_count(*to))) return std::nullopt;
  const std::optional<Ints> indices = picked_indices(node, slot, *from, *to);
  if (!indices || std::ssize(*indices) != element_count(*to)) return std::nullopt;
  std::vector<ElementSource> sources;
  for (const std::int64_t index : *indices) {
    if (index < 0 || index >= available) return std::nullopt;
    sources.push_back({0, index});
  }
  return sources;
}

Ints broadcast_indices(const Ints& from, const Ints& to) {
  if (element_count(to) == 0) return {};
  if (from.size() > to.size() || element_count(from) == 0) fail("shapes cannot be broadcast");
  Ints padded(to.size() - from.size(), 1);
  padded.insert(padded.end(), from.begin(), from.end());
  const Ints strides = strides_of(padded);
  Offsets offsets;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    for (std::int64_t& offset : offsets.emplace_back(iota(to[axis]))) offset = offset % padded[axis] * strides[axis];
  }
  return combine(offsets);
}

SliceRange SliceRange::clamp(std::int64_t start, std::int64_t end, std::int64_t step, std::int64_t size) {
  if (step == 0) fail("a step is zero");
  if (size == 0) return {0, 0, 1};
  step = std::clamp(step, -size, size);
  if (start < 0) start += size;
  if (end < 0) end += size;
  if (step > 0) {
    start = std::clamp<std::int64_t>(start, 0, size);
    end = std::clamp<std::int64_t>(end, 0, size);
    return {start, end > start ? ((end - start - 1) / step) + 1 : 0, step};
  }
  start = std::clamp<std::int64_t>(start, 0, size - 1);
  end = std::clamp<std::int64_t>(end, -1, size - 1);
  return {start, start > end ? ((start - end - 1) / -step) + 1 : 0, step};
}

std::optional<Ints> slice_axes(const Node& node) {
  if (node.input(3) != nullptr) return constant_ints(node.input(3));
  const std::optional<Ints> dims = small_dims(node.input(1), 64);
  return dims ? std::optional(iota(element_count(*dims))) : std::nullopt;
}

std::optional<std::vector<SliceRange>> slice_ranges(const Node& node, const Ints& dims) {
  const std::optional<Ints> starts = constant_ints(node.input(1));
  const std::optional<Ints> ends = constant_ints(node.input(2));
  const std::optional<Ints> axes = slice_axes(node);
  if (!starts || !ends || !axes) return std::nullopt;
  const std::optional<Ints> strides = node.input(4) != nullptr ? constant_ints(node.input(4)) : Ints(axes->size(), 1);
  if (!strides) return std::nullopt;
  if (starts->size() != axes->size() || ends->size() != axes->size() || strides->size() != axes->size()) {
    fail("its starts, ends, axes and steps differ in length");
  }
  std::vector<SliceRange> ranges;
  for (const std::int64_t size : dims) ranges.push_back({0, size, 1});
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i], std::ssize(dims));
    ranges[axis] = SliceRange::clamp((*starts)[i], (*ends)[i], (*strides)[i], dims[axis]);
  }
  return ranges;
}

Ints permutation_of(const Node& node, std::int64_t rank) {
  const Ints identity = iota(rank);
  Ints permutation = node.attributes.get<Ints>("perm").value_or(Ints(identity.rbegin(), identity.rend()));
  if (!std::ranges::is_permutation(permutation, identity)) fail("perm is not a permutation of {} axes", rank);
  return permutation;
}

}  // namespace nnferry

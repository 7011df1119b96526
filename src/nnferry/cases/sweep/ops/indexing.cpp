// Operators that read or write at indices.

#include <algorithm>

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

/// Indices into an axis, which count from either end since opset 11.
Fill indices_of(Draw& d, std::int64_t size) {
  return {d.opset() >= 11 && d.percent(50) ? static_cast<double>(-size) : 0, static_cast<double>(size - 1)};
}

std::int64_t slice_bound(Draw& d, std::int64_t size, bool is_wide) {
  if (!d.percent(20)) return d.between(-size - 2, size + 2);
  const std::int64_t most = is_wide && d.percent(70) ? INT64_MAX : INT32_MAX;
  return d.pick({most, -most, -most - 1});
}

void slice(Draw& d) {
  const Ints dims = d.shape(1);
  d.input(0, dims, kAnything);
  const bool has_axes = d.percent(70);
  const Ints axes = has_axes ? d.some_axes(std::ssize(dims)) : iota(std::ssize(dims));
  const bool has_steps = d.wants(4);
  const bool is_wide = d.dtype(1) != DType::Int32;
  Ints starts;
  Ints ends;
  Ints steps;
  for (const std::int64_t axis : axes) {
    steps.push_back(has_steps ? d.pick({1, 1, 2, 3, -1, -1, -2, 7}) : 1);
    // Bounds that ignore the size keep a second data set possible.
    starts.push_back(slice_bound(d, 3, is_wide));
    ends.push_back(slice_bound(d, 3, is_wide));
    const auto place = [&](std::int64_t bound) { return bound < 0 ? bound + dims[axis] : bound; };
    if (d.percent(85) && (place(starts.back()) > place(ends.back())) == (steps.back() > 0))
      std::swap(starts.back(), ends.back());
  }
  d.list_operand("starts", starts);
  d.list_operand("ends", ends);
  if (has_axes) d.list_operand("axes", d.either_end(axes, std::ssize(dims)));
  if (has_steps) d.list_operand("steps", steps);
}

void gather(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t size = dims[d.axis(std::ssize(dims))];
  d.require(size > 0);
  d.input(0, dims, kAnything);
  const Fill fill = indices_of(d, size);
  d.input(1, d.shape(0, 2), fill);
}

/// Up to `dims` along each axis.
Ints within(Draw& d, Ints dims) {
  for (std::int64_t& size : dims) size = d.percent(35) ? d.between(std::min<std::int64_t>(size, 1), size) : size;
  return dims;
}

void gather_elements(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t axis = d.axis(std::ssize(dims));
  d.require(dims[axis] > 0);
  d.input(0, dims, kAnything);
  const Fill fill = indices_of(d, dims[axis]);
  const Ints shape = within(d, dims);
  d.input(1, with(shape, axis, d.extent()), fill);
}

/// Returns whether the updates are combined, so that an index may come twice.
bool draw_reduction(Draw& d) {
  const bool orders = d.opset() >= 18;
  const std::string reduction = d.choice("reduction", {"none", "add", "mul", orders ? "max" : "add",
                                                       orders ? "min" : "none", d.opset() >= 29 ? "mean" : "none"});
  const bool combines = !reduction.empty() && reduction != "none";
  d.require(!combines || is_integer(d.dtype(0)) || is_trainable(d.dtype(0)));
  return combines;
}

void scatter_elements(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t axis = d.axis(std::ssize(dims));
  const std::int64_t size = dims[axis];
  const bool combines = draw_reduction(d);
  const Ints shape = within(d, dims);
  const std::int64_t inner = element_count(part(shape, axis + 1));
  const bool counts_back = d.opset() >= 11 && d.percent(40);
  Random random(d.next());
  Ints indices(element_count(shape));
  for (std::int64_t line = 0; !indices.empty() && line < std::ssize(indices) / shape[axis]; ++line) {
    const Ints places = combines ? random.list(shape[axis], 0, size - 1) : random.distinct(size, shape[axis]);
    for (std::int64_t i = 0; i < shape[axis]; ++i)
      indices[((((line / inner) * shape[axis]) + i) * inner) + (line % inner)] =
          places[i] - (counts_back && random.percent(50) ? size : 0);
  }
  d.input(0, dims);
  d.ints(1, shape, indices);
  d.input(2, shape);
}

/// The coordinates in `dims` of each flat position.
Ints coordinates(Random& random, const Ints& positions, const Ints& dims) {
  const bool counts_back = random.percent(40);
  Ints result;
  for (const std::int64_t position : positions) {
    for (std::int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      const std::int64_t index = position / element_count(part(dims, axis + 1)) % dims[axis];
      result.push_back(counts_back && random.percent(50) ? index - dims[axis] : index);
    }
  }
  return result;
}

void gather_nd(Draw& d) {
  const Ints dims = d.full_shape(1);
  const std::int64_t batch = d.number("batch_dims", 0, std::ssize(dims) - 1);
  const Ints indexed = part(dims, batch, d.between(batch + 1, std::ssize(dims)));
  const Ints outer = joined(part(dims, 0, batch), d.shape(0, 2));
  Random random(d.next());
  const Ints positions = random.list(element_count(outer), 0, element_count(indexed) - 1);
  d.input(0, dims, kAnything);
  d.ints(1, joined(outer, {std::ssize(indexed)}), coordinates(random, positions, indexed));
}

void scatter_nd(Draw& d) {
  const Ints dims = d.full_shape(1);
  const Ints indexed = part(dims, 0, d.between(1, std::ssize(dims)));
  const bool combines = draw_reduction(d);
  Ints outer = d.shape(0, 2);
  const std::int64_t places = element_count(indexed);
  if (!combines && element_count(outer) > places) outer = {places};
  Random random(d.next());
  const Ints positions =
      combines ? random.list(element_count(outer), 0, places - 1) : random.distinct(places, element_count(outer));
  d.input(0, dims);
  d.ints(1, joined(outer, {std::ssize(indexed)}), coordinates(random, positions, indexed));
  d.input(2, joined(outer, part(dims, std::ssize(indexed))));
}

void tensor_scatter(Draw& d) {
  const Ints dims = d.full_shape(2);
  const std::int64_t axis = d.axis(std::ssize(dims), 1);
  const bool is_circular = d.choice("mode", {"linear", "circular"}) == "circular";
  const std::int64_t length = d.between(1, dims[axis]);
  d.input(0, dims, kAnything);
  d.input(1, with(dims, axis, length), kAnything);
  d.maybe_input(2, {dims[0]}, below(is_circular ? 2 * dims[axis] : dims[axis] - length + 1));
}

void compress(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t size = d.percent(70) ? dims[d.axis(std::ssize(dims))] : element_count(dims);
  d.input(0, dims, kAnything);
  d.input(1, within(d, {size}));
}

void one_hot(Draw& d) {
  const Ints dims = d.shape(0, 3);
  const std::int64_t depth = d.between(1, 5);
  const auto reach = static_cast<double>(depth + 1);
  // ONNX Runtime has few combinations of the three types.
  if (d.percent(70)) {
    d.set_dtype(0, DType::Int64);
    d.set_dtype(1, DType::Int64);
  }
  d.axis(std::ssize(dims) + 1);
  d.input(0, dims, {d.opset() >= 11 ? -reach : 0, reach, true});
  d.ints(1, d.percent(75) ? Ints{} : Ints{1}, {depth});
  d.input(2, {2});
}

void reverse_sequence(Draw& d) {
  const Ints dims = d.full_shape(2);
  const std::int64_t time = d.between(0, 1);
  if (time == 1 || d.percent(50)) {
    d.set("time_axis", time);
    d.set("batch_axis", 1 - time);
  }
  d.input(0, dims, kAnything);
  d.input(1, {dims[1 - time]}, below(dims[time] + 1));
}

}  // namespace

void add_indexing_ops(Recipes& registry) {
  registry.add("Slice", slice);
  registry.add("Gather", gather);
  registry.add("GatherElements", gather_elements);
  registry.add("GatherND", gather_nd);
  registry.add("Scatter ScatterElements", scatter_elements);
  registry.add("ScatterND", scatter_nd);
  registry.add("TensorScatter", tensor_scatter);
  registry.add("Compress", compress);
  registry.add("NonZero", [](Draw& d) { d.input(0, d.shape(), {-1, 1, true, false, true}); });
  registry.add("OneHot", one_hot);
  registry.add("ReverseSequence", reverse_sequence);
}

}  // namespace nnferry::cases::sweep

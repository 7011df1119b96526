// The way back for operators that take shapes, axes and indices, and the definitions of those that old opsets lack.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/passes/opset/steps.h"

namespace nnferry::opset {
namespace {

/// The most elements of a table of indices that is stored rather than computed.
constexpr std::int64_t kStoredIndices = 1 << 20;

std::int64_t axis_from_front(std::int64_t axis, const Value& of, std::int64_t added_axes = 0) {
  return axis >= 0 ? axis : normalize_axis(axis, rank_of(&of) + added_axes);
}

Ints axes_from_front(Ints axes, const Value& of, std::int64_t added_axes = 0) {
  for (std::int64_t& axis : axes) axis = axis_from_front(axis, of, added_axes);
  return axes;
}

std::int64_t known_length(const Value& list) {
  const std::optional<Ints> dims = small_dims(&list, limits::kRank);
  if (!dims) fail("the older form needs the length of its shape to be known");
  return element_count(*dims);
}

/// 0, 1, ... for each position of `axis`, lined up with that axis in a tensor of `rank`.
Value* positions(Builder& b, Value* x, std::int64_t axis, std::int64_t rank) {
  return b.along_axis(b.range(b.size(x, axis)), axis, rank);
}

/// The indices as int64, with the scalar `size` added to the negative ones.
Value* from_front(Builder& b, Value* indices, Value* size) {
  Value* whole = b.cast(indices, DType::Int64);
  if (is_never_negative(indices)) return whole;
  // Every opset compares floats, and rounding keeps the sign.
  Value* is_negative = b.op("Less", {b.cast(whole, DType::Float32), b.scalar(DType::Float32, 0)});
  return b.add(whole, b.mul(b.cast(is_negative, DType::Int64), size));
}

Value* as_list(Builder& b, Value* scalar) { return b.op("Reshape", {scalar, b.ints({1})}); }

void positive_axes(Node& node) {
  const Value& x = node.required_input(0);
  if (const auto axis = node.attributes.get<std::int64_t>("axis"))
    node.attributes.set("axis", axis_from_front(*axis, x, node.is("OneHot") ? 1 : 0));
  if (const auto axes = node.attributes.get<Ints>("axes")) {
    Ints sorted = axes_from_front(*axes, x, node.is("Unsqueeze") ? std::ssize(*axes) : 0);
    std::ranges::sort(sorted);
    node.attributes.set("axes", sorted);
  }
}

void positive_indices(Node& node) {
  if (!node.is("Gather")) positive_axes(node);
  if (is_never_negative(&node.required_input(1))) return;
  Builder b(node);
  node.set_input(1, from_front(b, node.input(1), b.size(node.input(0), node.attributes.integer("axis", 0))));
}

void one_hot_11(Node& node) {
  positive_axes(node);
  Builder b(node);
  Value* depth = b.op("Reshape", {b.cast(&node.required_input(1), DType::Int64), b.ints({})});
  if (is_never_negative(&node.required_input(0))) return;
  // What is still negative gets no position, and nor does the depth itself.
  Value* indices = from_front(b, node.input(0), depth);
  node.set_input(0, b.where(b.op("Less", {indices, b.integer(0)}), depth, indices));
}

void scan_11(Node& node) {
  const auto count = node.attributes.require<std::int64_t>("num_scan_inputs");
  for (const auto& [name, values] :
       {std::pair("scan_input_axes", node.inputs()), std::pair("scan_output_axes", node.outputs())}) {
    std::optional<Ints> axes = node.attributes.get<Ints>(name);
    if (!axes) continue;
    for (auto slot = std::ssize(node.inputs()) - count; std::int64_t& axis : *axes) {
      if (slot < std::ssize(values) && values[slot] != nullptr) axis = axis_from_front(axis, *values[slot]);
      ++slot;
    }
    node.attributes.set(name, *axes);
  }
}

void top_k_11(Node& node) {
  positive_axes(node);
  node.attributes.erase("sorted");
  if (node.attributes.take<std::int64_t>("largest").value_or(1) != 0) return;
  if (!is_float(dtype_of(&node.required_input(0)))) fail("before opset 11, it finds only the largest integers");
  node.set_input(0, Builder(node).op("Neg", {node.input(0)}));
  postprocess(node, 0, [](Builder& b, Value* values) { return b.op("Neg", {values}); });
}

void top_k_10(Node& node) {
  const Ints k = known_ints(node, 1, "k");
  if (k.size() != 1) fail("its k has {} elements", k.size());
  node.attributes.set("k", k.front());
  node.set_inputs({node.input(0)});
}

void change_rank_13(Node& node) {
  if (node.input(1) == nullptr) return;
  const Ints axes = known_ints(node, 1, "axes");
  if (axes.empty() && node.is("Unsqueeze")) return replace_node(node, {node.input(0)});
  if (!axes.empty()) node.attributes.set("axes", axes);
  node.set_inputs({node.input(0)});
}

/// Whether a zero in the shape can only stand where the input's size is zero too.
bool zeros_copy_zeros(const Node& node) {
  const std::optional<Shape>& from = node.required_input(0).type.shape;
  if (from && product(*from).at_least(1)) return true;
  const std::optional<Shape> to = elements_of(node.input(1));
  if (!to) return false;
  if (std::ranges::count(*to, Dim(-1)) > 0) return true;  // No zero may stand beside it.
  for (std::size_t axis = 0; axis < to->size(); ++axis) {
    const Dim& size = (*to)[axis];
    if (!size.at_least(1) &&
        !(from && axis < from->size() && ((*from)[axis] == size || (*from)[axis].divided_by(size))))
      return false;
  }
  return true;
}

/// A zero meant the input's size there, so the input is first given a size of zero wherever the shape has one.
void reshape_14(Node& node) {
  if (node.attributes.take<std::int64_t>("allowzero").value_or(0) == 0 || zeros_copy_zeros(node)) return;
  Builder b(node);
  Value* shape = &node.required_input(1);
  Value* rest = b.op("Slice", {shape, b.ints({1}), b.ints({limits::kRank})});
  Value* ones = b.op("ConstantOfShape", {b.op("Shape", {rest})}, {{"value", Tensor::of({1})}});
  Value* column = b.op("Reshape", {node.input(0), b.concat({b.ints({-1}), ones})});
  node.set_input(0, b.op("Expand", {column, b.cast(b.cast(shape, DType::Bool), DType::Int64)}));
}

void shape_15(Node& node) {
  const std::int64_t start = node.attributes.take<std::int64_t>("start").value_or(0);
  const std::optional<std::int64_t> end = node.attributes.take<std::int64_t>("end");
  if (start == 0 && !end) return;
  postprocess(node, 0, [&](Builder& b, Value* shape) {
    return b.op("Slice", {shape, b.ints({start}), b.ints({end.value_or(limits::kRank)}), b.ints({0})});
  });
}

void split_18(Node& node) {
  if (!node.attributes.take<std::int64_t>("num_outputs")) return;
  const std::int64_t axis = node.attributes.integer("axis", 0);
  const std::int64_t count = std::ssize(node.outputs());
  const std::optional<Shape>& shape = node.required_input(0).type.shape;
  if (shape && (*shape)[normalize_axis(axis, std::ssize(*shape))].divided_by(count)) return;
  Builder b(node);
  Value* size = as_list(b, b.size(node.input(0), axis));
  Value* chunk = b.div(b.add(size, b.ints({count - 1})), b.ints({count}));
  Values sizes(node.outputs().size() - 1, chunk);
  sizes.push_back(b.sub(size, b.mul(chunk, b.ints({count - 1}))));
  node.set_input(1, b.concat(sizes));
}

void split_13(Node& node) {
  if (node.input(1) == nullptr) return;
  if (const std::optional<Ints> sizes = constant_ints(node.input(1))) {
    if (!sizes->empty()) node.attributes.set("split", *sizes);
    return node.set_inputs({node.input(0)});
  }
  Builder b(node);
  Values parts;
  for (Value* start = b.ints({0}); parts.size() < node.outputs().size();) {
    Value* end = b.add(start, b.op("Gather", {node.input(1), b.ints({std::ssize(parts)})}));
    parts.push_back(b.op("Slice", {node.input(0), start, end, b.ints({node.attributes.integer("axis", 0)})}));
    start = end;
  }
  replace_node(node, parts);
}

void slice_11(Node& node) {
  if (node.input(3) == nullptr || is_never_negative(node.input(3))) return;
  Builder b(node);
  Value* rank = b.op("Size", {b.op("Shape", {node.input(0)})});
  node.set_input(3, b.cast(from_front(b, node.input(3), rank), dtype_of(node.input(3))));
}

/// The positions that a Slice takes of the axis that its `index`th bounds are for.
Value* sliced_positions(Builder& b, const Node& node, std::int64_t index, std::int64_t axis, std::int64_t step) {
  Value* size = b.size(node.input(0), axis);
  const auto bound = [&](std::size_t slot, std::int64_t lowest) {
    Value* given = from_front(b, b.op("Gather", {node.input(slot), b.integer(index)}), size);
    Value* highest = step > 0 ? size : b.sub(size, b.integer(1));
    return b.op("Min", {b.op("Max", {given, b.integer(lowest)}), highest});
  };
  return b.op("Range", {bound(1, 0), bound(2, step > 0 ? 0 : -1), b.integer(step)});
}

void slice_10(Node& node) {
  const std::optional<Ints> axes = slice_axes(node);
  if (!axes) fail("before opset 10, axes must be constant");
  const Ints steps = node.input(4) != nullptr ? known_ints(node, 4, "steps") : Ints(axes->size(), 1);
  if (steps.size() != axes->size()) fail("its axes and steps differ in length");
  const std::optional<Ints> starts = constant_ints(node.input(1));
  const std::optional<Ints> ends = constant_ints(node.input(2));
  if (starts && ends && steps == Ints(steps.size(), 1)) {
    node.attributes = {{"starts", *starts}, {"ends", *ends}, {"axes", *axes}};
    return node.set_inputs({node.input(0)});
  }
  Builder b(node);
  Value* x = node.input(0);
  for (std::int64_t i = 0; i < std::ssize(*axes); ++i)
    x = b.op("Gather", {x, sliced_positions(b, node, i, (*axes)[i], steps[i])}, {{"axis", (*axes)[i]}});
  replace_node(node, {x});
}

void pad_19(Node& node) {
  if (node.attributes.text("mode", "") != "wrap") return;
  Value* x = &node.required_input(0);
  const Ints axes = node.input(3) != nullptr ? known_ints(node, 3, "axes") : iota(rank_of(x));
  const std::optional<Ints> pads = constant_ints(node.input(1));
  Builder b(node);
  const auto pad = [&](std::int64_t index) { return b.op("Gather", {node.input(1), b.integer(index)}); };
  if (!is_never_negative(&node.required_input(1))) fail("before opset 19, wrapping needs pads that are never negative");
  for (std::int64_t i = 0, count = std::ssize(axes); i < count; ++i) {
    if (pads && std::ssize(*pads) == 2 * count && (*pads)[i] == 0 && (*pads)[i + count] == 0) continue;
    Value* size = b.size(node.input(0), axes[i]);
    Value* range = b.op("Range", {b.op("Neg", {pad(i)}), b.add(size, pad(i + count)), b.integer(1)});
    x = b.op("Gather", {x, b.op("Mod", {range, size})}, {{"axis", axes[i]}});
  }
  replace_node(node, {x});
}

void pad_18(Node& node) {
  if (node.input(3) == nullptr) return;
  const std::int64_t rank = rank_of(&node.required_input(0));
  const Ints axes = known_ints(node, 3, "axes");
  const std::int64_t count = std::ssize(axes);
  Ints sources(static_cast<std::size_t>(2 * rank), 2 * count);
  for (std::int64_t i = 0; i < count; ++i) {
    sources[normalize_axis(axes[i], rank)] = i;
    sources[normalize_axis(axes[i], rank) + rank] = i + count;
  }
  Builder b(node);
  Value* pads = b.op("Gather", {b.concat({node.input(1), b.ints({0})}), b.ints(sources)});
  node.set_inputs({node.input(0), pads, node.input(2)});
}

void pad_11(Node& node) {
  node.attributes.set("pads", known_ints(node, 1, "pads"));
  if (const Value* fill = node.input(2); fill != nullptr && node.attributes.text("mode", "constant") == "constant") {
    if (!fill->constant || fill->constant->size() != 1 || !fits_float32(fill->constant->floats().front()))
      fail("before opset 11, its value must be a constant that float32 holds");
    node.attributes.set("value", fill->constant->floats().front());
  }
  node.set_inputs({node.input(0)});
}

/// Makes one axis of those that are indexed, and one index of each tuple.
void gather_nd(Node& node) {
  Builder b(node);
  Value* x = &node.required_input(0);
  Value* tuples = &node.required_input(1);
  const std::int64_t last = rank_of(tuples) - 1;
  const std::optional<std::int64_t> length = fixed_size(tuples, -1);
  if (!length) fail("the older form needs the length of its index tuples to be known");
  const std::int64_t batch = node.attributes.integer("batch_dims", 0);
  if (batch < 0 || *length < 1 || batch > rank_of(x) - *length) fail("its indices do not fit its data");
  Value* index = nullptr;
  for (std::int64_t axis = 0; axis < batch + *length; ++axis) {
    Value* size = b.size(x, axis);
    Value* own = axis < batch
                     ? positions(b, x, axis, last)
                     : from_front(b, b.op("Gather", {tuples, b.integer(axis - batch)}, {{"axis", last}}), size);
    index = index == nullptr ? own : b.add(b.mul(index, size), own);
  }
  Value* rows = b.op("Gather", {b.op("Flatten", {x}, {{"axis", batch + *length}}), index});
  Value* shape = b.concat({b.op("Shape", {index}), b.op("Shape", {x}, {{"start", batch + *length}})});
  replace_node(node, {b.op("Reshape", {rows, shape}, {{"allowzero", 1}})});
}

void gather_elements(Node& node) {
  Builder b(node);
  Value* x = &node.required_input(0);
  Value* indices = &node.required_input(1);
  const std::int64_t rank = rank_of(x);
  const std::int64_t gathered = normalize_axis(node.attributes.integer("axis", 0), rank);
  Value* index = nullptr;
  for (std::int64_t axis = 0; axis < rank; ++axis) {
    Value* size = b.size(x, axis);
    Value* own = axis == gathered ? from_front(b, indices, size) : positions(b, indices, axis, rank);
    index = index == nullptr ? own : b.add(b.mul(index, size), own);
  }
  replace_node(node, {b.op("Gather", {b.op("Reshape", {x, b.ints({-1})}), index})});
}

void scatter_elements_11(Node& node) {
  positive_indices(node);
  node.op = "Scatter";
}

Value* range_length(Builder& b, Value* start, Value* limit, Value* step, bool is_whole) {
  if (!is_whole) {  // In float64, as ONNX Runtime counts.
    for (Value** each : {&start, &limit, &step}) *each = b.cast(*each, DType::Float64);
  }
  Value* distance = b.sub(limit, start);
  if (!is_whole) return b.cast(b.op("Ceil", {b.div(distance, step)}), DType::Int64);
  Value* slack = b.sub(step, b.div(step, b.op("Abs", {step})));
  return b.div(b.add(distance, slack), step);
}

void range(Node& node) {
  Builder b(node);
  const DType dtype = dtype_of(&node.required_input(0));
  const DType wide = is_integer(dtype) ? DType::Int64 : (dtype == DType::Float64 ? dtype : DType::Float32);
  const auto operand = [&](std::size_t slot) { return b.op("Reshape", {b.cast(node.input(slot), wide), b.ints({})}); };
  Value* start = operand(0);
  Value* step = operand(2);
  Value* counter = nullptr;
  if (const std::optional<Ints> dims = small_dims(node.output(), kStoredIndices)) {
    counter = b.ints(iota(element_count(*dims)));
  } else {
    Value* length = b.op("Max", {range_length(b, start, operand(1), step, is_integer(dtype)), b.integer(0)});
    Value* ones = b.op("ConstantOfShape", {as_list(b, length)}, {{"value", Tensor::from_ints(DType::Bool, {1}, {1})}});
    counter = b.squeeze(b.op("NonZero", {ones}), {0});
  }
  Value* result = b.cast(counter, wide);
  if (constant_ints(node.input(2)) != Ints{1}) result = b.mul(result, step);
  if (constant_ints(node.input(0)) != Ints{0}) result = b.add(result, start);
  replace_node(node, {b.cast(result, dtype)});
}

void trilu(Node& node) {
  Builder b(node);
  Value* x = &node.required_input(0);
  Value* rows = positions(b, x, -2, 2);
  if (node.input(1) != nullptr) rows = b.add(rows, b.op("Reshape", {node.input(1), b.ints({})}));
  const bool is_upper = node.attributes.integer("upper", 1) != 0;
  Value* is_cleared = b.op(is_upper ? "Less" : "Greater", {positions(b, x, -1, 2), rows});
  if (dtype_of(x) == DType::Bool) return replace_node(node, {b.op("And", {b.op("Not", {is_cleared}), x})});
  replace_node(node, {b.where(is_cleared, b.scalar_like(x, 0), x)});
}

void constant_of_shape(Node& node) {
  Builder b(node);
  const Tensor value = node.attributes.get<Tensor>("value").value_or(Tensor::from_floats(DType::Float32, {1}, {0}));
  replace_node(node, {b.op("Expand", {b.constant(value.reshaped({})), node.input(0)})});
}

/// Tiles the axes of size 1.
void expand_by_tiling(Node& node) {
  Builder b(node);
  Value* x = &node.required_input(0);
  Value* shape = &node.required_input(1);
  const std::int64_t missing = known_length(*shape) - rank_of(x);
  if (known_length(*shape) == 0) return replace_node(node, {x});
  if (missing > 0) x = b.op("Unsqueeze", {x, b.ints(iota(missing))});
  if (missing < 0) shape = b.concat({b.ints(Ints(static_cast<std::size_t>(-missing), 1)), shape});
  Value* one = b.integer(1);
  replace_node(node, {b.op("Tile", {x, b.where(b.op("Equal", {b.op("Shape", {x}), one}), shape, one)})});
}

/// Arithmetic would spread an infinity or a NaN from the side that is not chosen, so floats are gathered.
void where(Node& node) {
  Builder b(node);
  Value* condition = &node.required_input(0);
  Value* yes = &node.required_input(1);
  Value* no = &node.required_input(2);
  const DType dtype = dtype_of(yes);
  if (dtype == DType::Bool) {
    return replace_node(node,
                        {b.op("Or", {b.op("And", {condition, yes}), b.op("And", {b.op("Not", {condition}), no})})});
  }
  if (is_integer(dtype)) {
    const auto where_true = [&](Value* flag, Value* x) { return b.mul(b.cast(flag, dtype), x); };
    return replace_node(node, {b.add(where_true(condition, yes), where_true(b.op("Not", {condition}), no))});
  }
  Values flat;
  Values indices;
  for (std::int64_t offset = 0; Value* side : {yes, no}) {
    const std::optional<Ints> dims = small_dims(side, kStoredIndices);
    if (!dims) fail("before opset 9, choosing between floats needs small and fixed sizes");
    Ints numbers = iota(element_count(*dims));
    for (std::int64_t& number : numbers) number = offset++;
    indices.push_back(b.constant(Tensor::of(numbers).reshaped(*dims)));
    flat.push_back(b.op("Reshape", {side, b.ints({-1})}));
  }
  replace_node(node, {b.op("Gather", {b.concat(flat), b.where(condition, indices[0], indices[1])})});
}

}  // namespace

void add_down_indexing(StepTable& table) {
  table.down({"ArgMax",     "ArgMin",    "Compress",        "Concat",          "Flatten",   "Hardmax",    "LogSoftmax",
              "ReduceL1",   "ReduceL2",  "ReduceLogSum",    "ReduceLogSumExp", "ReduceMax", "ReduceMean", "ReduceMin",
              "ReduceProd", "ReduceSum", "ReduceSumSquare", "Softmax",         "Split",     "Squeeze",    "Unsqueeze"},
             11, positive_axes);
  table.down({"Gather", "Scatter"}, 11, positive_indices);
  table.down({"GatherND"}, 12, [](Node& node) {
    if (node.attributes.has("batch_dims")) gather_nd(node);
  });
  table.down({"OneHot"}, 11, one_hot_11);
  table.down({"Pad"}, 11, pad_11);
  table.down({"Pad"}, 18, pad_18);
  table.down({"Pad"}, 19, pad_19);
  table.down({"Reshape"}, 14, reshape_14);
  table.down({"Scan"}, 11, scan_11);
  table.down({"ScatterElements"}, 11, scatter_elements_11);
  table.down({"Shape"}, 15, shape_15);
  table.down({"Slice"}, 10, slice_10);
  table.down({"Slice"}, 11, slice_11);
  table.down({"Split"}, 13, split_13);
  table.down({"Split"}, 18, split_18);
  table.down({"Squeeze", "Unsqueeze"}, 13, change_rank_13);
  table.down({"TopK"}, 10, top_k_10);
  table.down({"TopK"}, 11, top_k_11);

  table.define("ConstantOfShape", constant_of_shape);
  table.define("Expand", expand_by_tiling);
  table.define("GatherElements", gather_elements);
  table.define("GatherND", gather_nd);
  table.define("Range", range);
  table.define("Trilu", trilu);
  table.define("Where", where);
}

}  // namespace nnferry::opset

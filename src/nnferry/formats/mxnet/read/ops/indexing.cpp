#include <algorithm>
#include <limits>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

/// Gathers the bounds for one Slice of several axes.
struct Slicing {
  Sizes begins;
  Sizes ends;
  Ints axes;
  Ints steps;

  void add(std::int64_t axis, const Size& begin, const Size& end, std::int64_t step = 1) {
    begins.push_back(begin);
    ends.push_back(end);
    axes.push_back(axis);
    steps.push_back(step);
  }

  [[nodiscard]] Term of(const Term& x) const {
    if (axes.empty()) return x;
    Builder& b = x.builder();
    const Term strides = steps == Ints(steps.size(), 1) ? Term() : ints_of(b, steps);
    return call("Slice", {x, list_of(b, begins), list_of(b, ends), ints_of(b, axes), strides});
  }
};

void convert_slice(Op& op) {
  const auto begins = op.optional_ints("begin");
  const auto ends = op.optional_ints("end");
  auto steps = op.optional_ints("step");
  if (steps.empty()) steps.resize(begins.size());
  if (ends.size() != begins.size() || steps.size() != begins.size()) fail("begin, end and step differ in length");
  Slicing slicing;
  for (const std::int64_t axis : iota(std::ssize(begins))) {
    const std::int64_t step = steps[axis].value_or(1);
    if (step == 0) fail("a step is 0");
    if (step == 1 && begins[axis].value_or(0) == 0 && !ends[axis]) continue;
    slicing.add(axis, begins[axis].value_or(step > 0 ? 0 : -1), ends[axis].value_or(step > 0 ? kEnd : -kEnd), step);
  }
  op.result(slicing.of(op.input()));
}

void convert_slice_axis(Op& op) {
  op.result(op.input().slice(op.integer("axis"), op.integer("begin"), op.integer("end", kEnd)));
}

void convert_slice_like(Op& op) {
  const Term x = op.input(0);
  const Term like = op.input(1);
  Ints axes = op.ints("axes");
  if (axes.empty()) axes = iota(x.rank());
  Slicing slicing;
  for (const std::int64_t axis : axes) slicing.add(x.axis(axis), 0, like.size(x.axis(axis)));
  op.result(slicing.of(x));
}

void convert_reverse(Op& op) {
  Slicing slicing;
  for (const std::int64_t axis : op.ints("axis")) slicing.add(axis, -1, -kEnd, -1);
  op.result(slicing.of(op.input()));
}

/// Makes a matrix of a list, and otherwise takes a diagonal as the last axis.
void convert_diag(Op& op) {
  Builder& b = op.builder();
  const Term x = op.input();
  const std::int64_t k = op.integer("k", 0);
  if (std::abs(k) > std::numeric_limits<std::int32_t>::max()) fail("k is {}", k);
  const std::int64_t row = std::max<std::int64_t>(-k, 0);
  const std::int64_t column = std::max<std::int64_t>(k, 0);
  const Ints axes{op.integer("axis1", 0), op.integer("axis2", 1)};
  if (x.rank() == 1) {
    const Term rows = call("Pad", {x, ints_of(b, {row, column})}).unsqueeze({1});
    const Term places = range_of(b, rows.size(0));
    return op.result(where(equal(places.unsqueeze({1}) + static_cast<double>(k), places), rows, x.scalar(0)));
  }
  Ints order = iota(x.rank());
  for (const std::int64_t axis : axes) {
    if (x.rank() > 2) std::erase(order, x.axis(axis));
  }
  if (x.rank() > 2) order.insert(order.end(), {x.axis(axes[0]), x.axis(axes[1])});
  const Term matrices = x.transpose(order);
  const Size width = matrices.size(-1);
  const Term places = range_of(b, smaller(matrices.size(-2) - row, width - column));
  const Term flat(b, b.flatten(matrices.value(), x.rank() - 2));
  op.result(call("Gather", {flat, places * (width + 1).term(b) + ((width * row) + column).term(b)}, {{"axis", -1}}));
}

/// Indices of any type as int64 ones below `size`. ONNX's negative indices do what `raise` allows.
Term in_range(const Term& given, const Size& size, std::string_view mode) {
  const Term indices = given.cast(DType::Int64);
  if (mode == "raise") return indices;
  if (mode == "wrap") return call("Mod", {indices, size.scalar_like(indices)});
  return indices.clip(indices.scalar(0), (size - 1).scalar_like(indices));
}

void convert_take(Op& op) {
  const Term x = op.input(0);
  const std::int64_t axis = op.integer("axis", 0);
  const Term indices = in_range(op.input(1), x.size(axis), op.choice("mode", {"clip", "wrap", "raise"}));
  op.result(call("Gather", {x, indices}, {{"axis", axis}}));
}

void convert_embedding(Op& op) {
  op.ignore({"sparse_grad", "dtype"});
  const std::int64_t rows = op.count("input_dim");
  const Term table = op.weight(1, {rows, op.count("output_dim")}, op.input(1).dtype());
  op.result(call("Gather", {table, in_range(op.input(0), rows, "clip")}, {{"axis", 0}}));
}

void relate_embedding(Relations& node) {
  node.rank_differs(0, kResult, 1);
  node.same_type(1, kResult);
  node.likely_has_dims(0, {-1, -1});
}

Term picked(const Term& x, const Term& given, std::int64_t axis, std::string_view mode) {
  const Term indices = in_range(given, x.size(axis), mode);
  return call("GatherElements", {x, indices.rank() < x.rank() ? indices.unsqueeze({axis}) : indices}, {{"axis", axis}});
}

void convert_pick(Op& op) {
  const std::int64_t axis = op.input().axis(op.integer("axis", -1));
  const Term y = picked(op.input(0), op.input(1), axis, op.choice("mode", {"clip", "wrap"}));
  op.result(op.flag("keepdims") ? y : y.squeeze({axis}).at_least_1d());
}

/// The indices, whose first axis holds the coordinates, in ONNX's layout.
Term coordinates(Op& op) {
  if (op.input(1).known_size(0) < 1) fail("its indices hold no coordinates");
  return op.input(1).cast(DType::Int64).move_axis(0, -1);
}

void convert_gather_nd(Op& op) { op.result(call("GatherND", {op.input(0), coordinates(op)}).at_least_1d()); }

/// `reduction` is for several values for one place. Without it, MXNet keeps any of them.
void convert_scatter_nd(Op& op, const char* reduction) {
  const Ints shape = op.ints("shape");
  if (element_count(shape) == 0) fail("its shape is not given in full");
  op.result(call("ScatterND", {op.input(0).filled(sizes_of(shape), 0), coordinates(op), op.input(0)},
                 {{"reduction", reduction}}));
}

/// An index outside the depth, or below 0, sets nothing.
void convert_one_hot(Op& op) {
  const DType dtype = op.dtype_setting("dtype", DType::Float32);
  const Term is_hot = equal(op.input().cast(DType::Int64).unsqueeze({-1}), range_of(op.builder(), op.count("depth")));
  const double on = op.real("on_value", 1);
  const double off = op.real("off_value", 0);
  if (on == 1 && off == 0) return op.result(is_hot.cast(dtype));
  const Term on_value = numbers_of(op.builder(), dtype, {}, {on});
  op.result(where(is_hot, on_value, on_value.scalar(off)));
}

}  // namespace

void add_indexing_ops(Converters& registry) {
  registry.add("slice crop", convert_slice, same_rank);
  registry.add("slice_axis", convert_slice_axis, same_rank);
  registry.add("slice_like", convert_slice_like, [](Relations& node) {
    same_rank(node);
    node.likely_same_rank(1, kResult);
  });
  registry.add("diag", convert_diag);
  registry.add("reverse flip", convert_reverse, same_shape);
  registry.add("take", convert_take, same_type);
  registry.add("Embedding", convert_embedding, relate_embedding, "dw");
  registry.add("pick choose_element_0index", convert_pick, same_type);
  registry.add(
      "batch_take", [](Op& op) { op.result(picked(op.input(0), op.input(1), 1, "clip").squeeze({1})); }, same_type);
  registry.add("gather_nd", convert_gather_nd, same_type);
  registry.add("scatter_nd", [](Op& op) { convert_scatter_nd(op, "none"); }, same_type);
  registry.add("_backward_gather_nd", [](Op& op) { convert_scatter_nd(op, "add"); }, same_type);
  registry.add("one_hot", convert_one_hot, [](Relations& node) { node.rank_differs(0, kResult, 1); });
}

}  // namespace nnferry::mxnet::reading

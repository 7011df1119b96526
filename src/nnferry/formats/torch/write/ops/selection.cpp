#include <algorithm>
#include <limits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/ops/shared/indexing.h"
#include "nnferry/formats/torch/write/ops/shared/quantized_layers.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/idioms/facts.h"

namespace nnferry::pytorch {
namespace {

using enum Elements;

/// The axis in the form that makes the shortest subscript, if that also has `others`.
std::int64_t short_axis(const Op& op, std::int64_t axis, const Ints& others = {}) {
  if (!op.rank()) return axis;
  axis = normalize_axis(axis, op.known_rank());
  const bool follows = std::ranges::any_of(
      others, [&](std::int64_t other) { return normalize_axis(other, op.known_rank()) == axis - 1; });
  return axis >= 2 && axis == op.known_rank() - 1 && !follows ? -1 : axis;
}

/// `start:end:step` along `axis`, for a positive step. Empty if that takes the whole axis.
std::optional<Expr> slice_along(const Op& op, std::int64_t axis, const Expr& start, const Expr& end,
                                std::int64_t step) {
  constexpr std::int64_t kFar = std::int64_t{1} << 62;  // PyTorch cannot take bounds beyond it.
  const bool from_start = start.as_int() == 0 || start.as_int().value_or(0) < -kFar;
  const bool to_end = end.as_int() >= op.dim(0, axis).value().value_or(kFar);
  if (from_start && to_end && step == 1) return std::nullopt;
  return py::slice(from_start ? Expr() : start, to_end ? Expr() : end, step == 1 ? Expr() : Expr(std::min(step, kFar)));
}

/// Slices and, where the step is 0, single indices.
void convert_index(Op& op) {
  const Ints axes = op.ints("axes");
  const Ints starts = op.ints("starts");
  const Ints ends = op.ints("ends");
  const Ints steps = op.ints("steps");
  if (starts.size() != axes.size() || ends.size() != axes.size() || steps.size() != axes.size())
    fail("its starts, ends, axes and steps differ in length");
  std::map<std::int64_t, Expr> indices;
  for (std::size_t i = 0; i < axes.size(); ++i) {
    const std::optional<Expr> index =
        steps[i] == 0 ? starts[i] : slice_along(op, axes[i], starts[i], ends[i], steps[i]);
    if (index) indices[short_axis(op, axes[i], axes)] = *index;
  }
  op.result(subscript(op.input(), indices));
}

/// The axes, if it only reverses them whole.
std::optional<Ints> reversed_axes(const Op& op) {
  const auto all_are = [&](std::size_t slot, const auto& test) {
    const std::optional<Ints> numbers = op.constant_ints(slot);
    return numbers && !numbers->empty() && std::ranges::all_of(*numbers, test);
  };
  const bool reverses = all_are(4, [](std::int64_t step) { return step == -1; }) &&
                        all_are(1, [](std::int64_t start) { return start == -1 || start >= limits::kAxis - 1; }) &&
                        all_are(2, [](std::int64_t end) { return end <= -limits::kAxis; });
  return reverses && is_trainable(op.dtype()) ? slice_axes(op.node()) : std::nullopt;
}

void convert_slice(Op& op) {
  if (const std::optional<Ints> reversed = reversed_axes(op))
    return op.result(op.input().method("flip", py::literals(*reversed)));
  const std::optional<Ints> axes = slice_axes(op.node());
  const std::optional<Ints> steps = op.has(4) || !axes ? op.constant_ints(4) : Ints(axes->size(), 1);
  // PyTorch's slices cannot go backwards.
  const bool is_plain = axes && steps && std::ranges::all_of(*steps, [](std::int64_t step) { return step > 0; });
  const std::optional<Exprs> starts = is_plain ? op.items(1) : std::nullopt;
  const std::optional<Exprs> ends = is_plain ? op.items(2) : std::nullopt;
  if (!axes || !steps || !starts || !ends || starts->size() != axes->size() || ends->size() != axes->size() ||
      steps->size() != axes->size()) {
    op.result(helper("slice_axes", {op.input(), op.list(1), op.list(2), op.list(3), op.list(4)}));
    return;
  }
  std::map<std::int64_t, Expr> indices;
  for (std::size_t i = 0; i < axes->size(); ++i) {
    if (const std::optional<Expr> index = slice_along(op, (*axes)[i], (*starts)[i], (*ends)[i], (*steps)[i]))
      indices[short_axis(op, (*axes)[i], *axes)] = *index;
  }
  op.result(subscript(op.input(), indices));
}

/// Indices that may count from the back, as an int64 tensor that does not.
Expr wrapped_indices(Op& op, std::size_t slot, const Expr& size) {
  Expr indices = op.dtype(slot) == DType::Int64 ? op.input(slot) : op.input(slot).method("long");
  const std::optional<Ints> known = small_dims(op.node().input(slot), 1 << 16) ? op.constant_ints(slot) : std::nullopt;
  if (known && std::ranges::all_of(*known, [](std::int64_t index) { return index >= 0; })) return indices;
  return idioms::is_never_negative(*op.node().input(slot)) ? indices : helper("wrap", {indices, size});
}

void convert_gather(Op& op) {
  const std::int64_t axis = short_axis(op, op.integer("axis", 0));
  if (op.is_weight(0) && op.rank() == 2 && axis == 0) {
    const Ints& dims = op.constant(0)->dims();
    const Expr constructor = py::nn("Embedding", {dims[0], dims[1], op.layer_dtype(0)});
    std::optional<Expr> layer = quantized_layer(op, "embedding", "Embedding", {dims[0], dims[1]}, false);
    if (!layer) layer = op.layer("embedding", constructor, {{"weight", op.node().input(0)}});
    if (layer) {
      op.result(layer->call({wrapped_indices(op, 1, dims[0])}));
      return;
    }
  }
  if (op.rank(1) == 0 && !op.number(1)) {  // PyTorch would read such an index back to the host.
    op.result(subscript(op.input(), {{axis, op.input(1)[Expr()]}}).method("squeeze", {axis}));
  } else {
    op.result(subscript(op.input(), {{axis, op.rank(1) == 0 ? op.scalar(1) : op.input(1)}}));
  }
}

void convert_gather_elements(Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  op.result(op.input().method("gather", {axis, wrapped_indices(op, 1, op.size(0, axis))}));
}

/// Scatters with the node's reduction. `call` gets the data, the updates and the `reduction` argument.
Expr scatter(Op& op, const std::function<Expr(const Expr&, const Expr&, const Expr&)>& call) {
  const std::string name = op.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  const DType dtype = op.type().dtype;
  const bool compares = name == "max" || name == "min";
  const bool is_complex = dtype == DType::Complex64 || dtype == DType::Complex128;
  if ((dtype == DType::String && name != "none") || (is_complex && compares) ||
      (name == "mean" && (is_complex || dtype == DType::Bool || dtype == DType::UInt64))) {
    fail("the reduction {} is not supported on {}", name, name_of(dtype));
  }
  const auto ordered = [&](const Expr& x) { return compares && dtype == DType::UInt64 ? flip_top_bit(x) : x; };
  return ordered(
      call(ordered(op.input(0)), ordered(op.input(2)), kw_unless(name == "none", "reduction", py::str(name))));
}

void convert_scatter_elements(Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  const Expr indices = wrapped_indices(op, 1, op.size(0, axis));
  op.result(scatter(op, [&](const Expr& x, const Expr& updates, const Expr& reduction) {
    // Under autocast, two floats may differ in type.
    const bool is_plain = reduction.children().empty();
    return is_plain ? x.method("scatter",
                               {axis, indices, is_trainable(op.dtype()) ? updates.method("type_as", {x}) : updates})
                    : helper("scatter", {x, axis, indices, updates, reduction});
  }));
}

void convert_scatter_nd(Op& op) {
  op.result(scatter(op, [&](const Expr& x, const Expr& updates, const Expr& reduction) {
    return helper("scatter_nd", {x, op.input(1), updates, reduction});
  }));
}

Expr optional_axis(Op& op) {
  const std::optional<std::int64_t> axis = op.attribute<std::int64_t>("axis");
  return axis ? Expr(*axis) : Expr();
}

void convert_tensor_scatter(Op& op) {
  const bool is_circular = op.choice("mode", {"linear", "circular"}) == "circular";
  op.result(helper("write_cache", {op.input(0), op.input(1), op.input(2), op.integer("axis", -2), is_circular}));
}

void convert_unique(Op& op) {
  const Exprs options{optional_axis(op), op.flag("sorted", true)};
  const DType dtype = op.dtype();
  if (dtype == DType::Complex64 || dtype == DType::Complex128) fail("complex numbers have no order");
  op.results(dtype == DType::String ? helper("unique_strings", {op.input(), options[0], options[1], op.device()})
                                    : helper("unique", {op.input(), options[0], options[1]}),
             4);
}

}  // namespace

void add_selection_ops(Converters& registry) {
  registry.add("Slice", convert_slice, Moved);
  registry.add("nnferry::Index", convert_index);
  registry.add("nnferry::Roll", [](Op& op) {
    const auto listed = [](const Ints& all) { return all.size() == 1 ? Expr(all[0]) : py::ints(all); };
    op.result(op.input().method("roll", {listed(op.ints("shifts")), listed(op.ints("axes"))}));
  });
  registry.add("nnferry::Stack", [](Op& op) {
    const std::int64_t axis = op.integer("axis", 0);
    op.result(torch("stack", {py::list(op.inputs()), kw_unless(axis == 0, "dim", axis)}));
  });
  registry.add("Gather", convert_gather, Moved);
  registry.add("GatherElements", convert_gather_elements, Moved);
  registry.add(
      "GatherND",
      [](Op& op) { op.result(helper("gather_nd", {op.input(0), op.input(1), op.integer("batch_dims", 0)})); }, Moved);
  registry.add("ScatterElements", convert_scatter_elements, Moved);
  registry.add("ScatterND", convert_scatter_nd, Moved);
  registry.add("TensorScatter", convert_tensor_scatter, Moved);
  registry.add(
      "Compress", [](Op& op) { op.result(helper("compress", {op.input(0), op.input(1), optional_axis(op)})); }, Moved);
  registry.add("NonZero", [](Op& op) { op.result(op.input().method("nonzero").attr("T")); }, Moved);
  registry.add(
      "OneHot",
      [](Op& op) { op.result(helper("one_hot", {op.input(0), op.scalar(1), op.input(2), op.integer("axis", -1)})); },
      Moved);
  registry.add(
      "ReverseSequence",
      [](Op& op) {
        op.result(helper("reverse_sequence",
                         {op.input(0), op.input(1), op.integer("batch_axis", 1), op.integer("time_axis", 0)}));
      },
      Moved);
  registry.add("Unique", convert_unique);
}

}  // namespace nnferry::pytorch

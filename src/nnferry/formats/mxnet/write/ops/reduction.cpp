// Reductions, running sums and sorting.

#include <algorithm>
#include <limits>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

using Reduce = std::function<Sym(std::string_view op, const Sym& x)>;

Sym real(const Sym& x) { return is_float(x.dtype) ? x : cast(x, DType::Float64); }

/// `formula` gets the input, and a function that reduces over the node's axes and keeps them.
Converter reduction(Sym (*formula)(const Sym& x, const Reduce& over)) {
  return [=](Op& op) {
    const Sym x = op.input();
    Ints axes = op.known_ints(1, "axes");
    if (!op.flag("noop_with_empty_axes") && axes.empty()) axes = iota(x.rank());
    for (std::int64_t& axis : axes) axis = normalize_axis(axis, x.rank());
    Sym y = formula(x, [&](std::string_view name, const Sym& terms) { return reduce(name, terms, axes, true); });
    const bool keeps_axes = op.flag("keepdims", true);
    for (std::int64_t axis = x.rank() - 1; !keeps_axes && axis >= 0; --axis) {
      if (std::ranges::count(axes, axis) > 0) y = squeeze(y, axis);
    }
    op.result(y);
  };
}

Sym log_sum_exp(const Sym& given, const Reduce& over) {
  const Sym x = real(given);
  const Sym largest = over("max", x);
  const Sym shift = where(equal(absolute(largest), std::numeric_limits<double>::infinity()), 0, largest);
  return unary("log", over("sum", unary("exp", x - shift))) + shift;
}

/// In float64, where no square of a float32 overflows.
Sym euclidean_norm(const Sym& x, const Reduce& over) {
  const Sym wide = cast(x, DType::Float64);
  return unary("sqrt", over("sum", wide * wide));
}

Converter position_of_extreme(bool largest) {
  return [=](Op& op) {
    const Sym x = op.input();
    const std::int64_t axis = op.integer("axis", 0);
    const bool takes_last = op.flag("select_last_index");
    Sym index = arg_extreme(takes_last ? flip(x, axis) : x, axis, largest);
    if (takes_last) index = size_value(op.net(), x.size(axis)) - 1 - index;
    op.result(op.flag("keepdims", true) ? index : squeeze(index, axis));
  };
}

/// Moves the elements towards the end of the axis.
Sym shifted(const Sym& x, std::int64_t axis, std::int64_t distance, double filling) {
  Ints pads(2 * x.rank());
  pads[axis] = distance;
  pads[axis + x.rank()] = -distance;
  return pad(x, pads, filling);
}

Sym cumulative_product(const Sym& x, std::int64_t axis) {
  Sym y = x;
  for (std::int64_t distance = 1; distance < fixed(x.size(axis)); distance *= 2) y = y * shifted(y, axis, distance, 1);
  return y;
}

Converter cumulative(Sym (*accumulate)(const Sym&, std::int64_t), double identity) {
  return [=](Op& op) {
    const bool is_reversed = op.flag("reverse");
    Sym x = op.input();
    const std::int64_t axis = normalize_axis(op.known_int(1, "axis"), x.rank());
    if (is_reversed) x = flip(x, axis);
    x = accumulate(op.flag("exclusive") ? shifted(x, axis, 1, identity) : x, axis);
    op.result(is_reversed ? flip(x, axis) : x);
  };
}

/// The positions that sort the last axis, as int64. MXNet leaves equal elements in any order.
Sym sorting_order(const Sym& x, bool ascends) {
  const Settings settings{{"axis", -1}, {"is_ascend", ascends}, {"dtype", DType::Int64}};
  return x.net->apply("argsort", {x}, settings, DType::Int64, x.shape);
}

/// ONNX wants equal elements in their own order, so it sorts again, by the rank of each value and its position.
void convert_top_k(Op& op) {
  op.ignore({"sorted"});  // Without it, any order will do.
  const std::int64_t axis = op.integer("axis", -1);
  const bool ascends = !op.flag("largest", true);
  const Sym x = move_axis(op.input(), axis, -1);
  // A NaN would upset the sort. It counts as the largest.
  const Sym keys =
      is_float(x.dtype) ? where(equal(x, x), x, std::numeric_limits<double>::infinity()) : cast(x, DType::Int64);
  const Sym order = sorting_order(keys, ascends);
  const Sym sorted = take_along(keys, order, -1);
  const Sym ranks = cumulative_sum(cast(unequal(sorted, shifted(sorted, x.rank() - 1, 1, 0)), DType::Int64), -1);
  const Sym stable = sorting_order((ranks * size_value(op.net(), x.size(-1))) + order, true);
  const Sym indices = take_along(order, narrow(stable, -1, 0, op.known_int(1, "k")), -1);
  op.result(0, move_axis(take_along(x, indices, -1), -1, axis));
  op.result(1, move_axis(indices, -1, axis));
}

}  // namespace

void add_reduction_ops(Converters& registry) {
  using X = const Sym&;
  using R = const Reduce&;
  registry.add("ReduceSum", reduction([](X x, R over) { return over("sum", x); }));
  registry.add("ReduceProd", reduction([](X x, R over) { return over("prod", x); }));
  registry.add("ReduceMax", reduction([](X x, R over) { return over("max", x); }));
  registry.add("ReduceMin", reduction([](X x, R over) { return over("min", x); }));
  registry.add("ReduceMean", reduction([](X x, R over) { return over("mean", real(x)); }));
  registry.add("ReduceSumSquare", reduction([](X x, R over) { return over("sum", x * x); }));
  registry.add("ReduceL1", reduction([](X x, R over) { return over("sum", absolute(x)); }));
  registry.add("ReduceL2", reduction(euclidean_norm));
  registry.add("ReduceLogSum", reduction([](X x, R over) { return unary("log", over("sum", real(x))); }));
  registry.add("ReduceLogSumExp", reduction(log_sum_exp));
  registry.add("ArgMax", position_of_extreme(true));
  registry.add("ArgMin", position_of_extreme(false));
  registry.add("CumSum", cumulative(cumulative_sum, 0));
  registry.add("CumProd", cumulative(cumulative_product, 1));
  registry.add("TopK", convert_top_k);
}

}  // namespace nnferry::mxnet::writing

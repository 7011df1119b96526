#include <algorithm>

#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// TFLite's axes, in order and each once.
Ints axes_of(Op& op, std::int64_t rank) {
  Ints axes = rank == 0 ? Ints() : op.known(1, "axes");
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  return axes;
}

/// `y` lacks TFLite's `axes` of the operand. Gives the rest the order that they have in TFLite.
Term in_plain_order(Op& op, const Term& y, const Ints& axes) {
  Ints rest = op.arranged(iota(y.rank() + std::ssize(axes)));
  std::erase_if(rest, [&](std::int64_t axis) { return std::ranges::count(axes, axis) > 0; });
  Ints order = iota(y.rank());
  std::ranges::sort(order, {}, [&](std::int64_t place) { return rest[place]; });
  return axes.empty() ? y : y.transpose(order);
}

void reduce(Op& op, std::string_view name) {
  const Term x = op.input();
  const Ints axes = axes_of(op, x.rank());
  const bool keeps_axes = op.flag("keeps_axes");
  Ints own = axes;
  for (std::int64_t& axis : own) axis = op.axis(axis);
  std::ranges::sort(own);
  const Term y = (x.dtype() == DType::Bool ? x.cast(DType::Int32) : x).reduce(name, own, keeps_axes);
  op.result(keeps_axes ? y : in_plain_order(op, y, axes));
}

/// Levels have the order of their real numbers.
void find_extreme(Op& op, std::string_view name) {
  Term x = op.stored(0);
  if (!is_float(x.dtype()) && bit_width(x.dtype()) < 32) x = x.cast(DType::Int32);
  const Ints axes = axes_of(op, x.rank());
  if (axes.size() != 1) fail("it needs one axis");
  op.result(in_plain_order(op, x.apply(name, {{"axis", op.axis(axes[0])}, {"keepdims", 0}}), axes));
}

void convert_cumsum(Op& op) {
  const Ints axis = op.known(1, "axis");
  if (axis.size() != 1) fail("it needs one axis");
  const Attributes attributes{{"exclusive", op.integer("exclusive", 0)}, {"reverse", op.integer("reverse", 0)}};
  op.result(call("CumSum", {op.input(), {op.builder(), op.builder().integer(op.axis(axis[0]))}}, attributes));
}

void convert_top_k(Op& op) {
  const Term x = op.input();
  op.results(call_many("TopK", {x, op.one_size(1).term(op.builder())}, {}, 2));
}

}  // namespace

void add_reduction_ops(Converters& r) {
  using Pairs = std::initializer_list<std::pair<const char*, const char*>>;
  for (const auto& [names, onnx] : Pairs{{"MEAN", "ReduceMean"},
                                         {"SUM", "ReduceSum"},
                                         {"REDUCE_PROD", "ReduceProd"},
                                         {"REDUCE_MAX REDUCE_ANY", "ReduceMax"},
                                         {"REDUCE_MIN REDUCE_ALL", "ReduceMin"}})
    r.add(names, [name = onnx](Op& op) { reduce(op, name); }, Layout::Any);
  r.add("ARG_MAX", [](Op& op) { find_extreme(op, "ArgMax"); }, Layout::Any);
  r.add("ARG_MIN", [](Op& op) { find_extreme(op, "ArgMin"); }, Layout::Any);
  r.add("CUMSUM", convert_cumsum, Layout::Any);
  r.add("TOPK_V2", convert_top_k);
}

}  // namespace nnferry::tflite

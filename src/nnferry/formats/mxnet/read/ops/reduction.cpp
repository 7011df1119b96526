#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

/// No axes mean all of them, even with `exclude`.
Ints reduced_axes(Op& op, bool excludes) {
  const Term x = op.input();
  Ints listed = op.ints("axis");
  for (std::int64_t& axis : listed) axis = x.axis(axis);
  Ints axes = iota(x.rank());
  if (!listed.empty())
    std::erase_if(axes, [&](std::int64_t axis) { return (std::ranges::count(listed, axis) > 0) == excludes; });
  return axes;
}

Term reduced(Op& op, std::string_view function, const Term& x) {
  return x.reduce(function, reduced_axes(op, op.flag("exclude")), op.flag("keepdims")).at_least_1d();
}

void convert_mean(Op& op) {
  const Term x = op.input();
  if (is_float(x.dtype())) return op.result(reduced(op, "ReduceMean", x));
  Size count = 1;
  for (const std::int64_t axis : reduced_axes(op, op.flag("exclude"))) count = count * x.size(axis);
  op.result(reduced(op, "ReduceSum", x) / count.scalar_like(x));
}

void convert_skipping_nan(Op& op, std::string_view function, double neutral) {
  const Term x = op.input();
  op.result(reduced(op, function, is_float(x.dtype()) ? where(x.apply("IsNaN"), x.scalar(neutral), x) : x));
}

void convert_norm(Op& op) {
  const DType dtype = op.dtype_setting("out_dtype", op.input().dtype());
  const Term x = bit_width(dtype) > bit_width(op.input().dtype()) ? op.input().cast(dtype) : op.input();
  if (!is_float(x.dtype())) fail("it is given {}", name_of(x.dtype()));
  const std::string_view function = op.choice("ord", {"2", "1"}) == "2" ? "ReduceL2" : "ReduceL1";
  op.result(x.reduce(function, reduced_axes(op, false), op.flag("keepdims")).at_least_1d().cast(dtype));
}

/// The index has the type of the elements.
void convert_arg_extreme(Op& op, std::string_view function) {
  const Term x = op.input();
  const bool keeps = op.flag("keepdims");
  if (const std::optional<std::int64_t> axis = op.optional_integer("axis")) {
    return op.result(
        x.apply(function, {{"axis", *axis}, {"keepdims", std::int64_t{keeps}}}).at_least_1d().cast(x.dtype()));
  }
  op.result(x.reshape({-1}).apply(function).reshape(Sizes(keeps ? x.rank() : 1, 1)).cast(x.dtype()));
}

void convert_argmax_channel(Op& op) {
  const Term x = op.input();
  op.result(x.apply("ArgMax", {{"axis", -1}, {"keepdims", 0}}).at_least_1d().cast(x.dtype()));
}

struct Ranking {
  Term x;  ///< Flat, if the axis is None.
  std::int64_t axis;
  Term values;
  Term indices;
};

/// The first `count` in order, or all of them if that is below 1.
Ranking ranked(Op& op, std::int64_t count, bool ascends_by_default) {
  const bool is_flat = op.is_none("axis");
  const Term x = is_flat ? op.input().reshape({-1}) : op.input();
  const std::int64_t axis = op.integer("axis", -1);
  const Size k = count < 1 ? x.size(axis) : count;
  const Terms top =
      call_many("TopK", {x, k.term(op.builder())},
                {{"axis", axis}, {"largest", std::int64_t{!op.flag("is_ascend", ascends_by_default)}}}, 2);
  return {x, axis, top[0], top[1]};
}

void convert_top_k(Op& op) {
  const Ranking top = ranked(op, op.integer("k", 1), false);
  const DType index_type = op.dtype_setting("dtype", DType::Float32);
  const std::string_view wanted = op.choice("ret_typ", {"indices", "value", "both", "mask"});
  if (wanted == "mask") {
    const Terms inputs{top.x.filled(top.x.sizes(), 0), top.indices, top.x.filled(top.indices.sizes(), 1)};
    return op.result(call("ScatterElements", inputs, {{"axis", top.axis}}).reshape(op.input().sizes()));
  }
  // MXNet numbers the output wherever the operator has a second one, be it hidden.
  if (wanted != "indices") op.result(top.values, "output0");
  if (wanted != "value") op.result(top.indices.cast(index_type));
}

void relate_reduction(Relations& node) {
  same_type(node);
  const Ints axes = node.ints("axis");
  if (node.flag("keepdims")) {
    same_rank(node);
  } else if (!axes.empty() && !node.flag("exclude")) {
    node.rank_differs(kResult, 0, std::ssize(axes));
  }
}

void relate_ranking(Relations& node) {
  if (!node.is_none("axis")) node.rank_differs(0, kResult, 0);
}

}  // namespace

void add_reduction_ops(Converters& registry) {
  using Pair = std::pair<std::string_view, std::string_view>;
  for (const Pair& pair : {Pair{"sum sum_axis", "ReduceSum"},
                           {"prod", "ReduceProd"},
                           {"max max_axis", "ReduceMax"},
                           {"min min_axis", "ReduceMin"}}) {
    registry.add(
        pair.first, [onnx = pair.second](Op& op) { op.result(reduced(op, onnx, op.input())); }, relate_reduction);
  }
  registry.add("mean", convert_mean, relate_reduction);
  registry.add("nansum", [](Op& op) { convert_skipping_nan(op, "ReduceSum", 0); }, relate_reduction);
  registry.add("nanprod", [](Op& op) { convert_skipping_nan(op, "ReduceProd", 1); }, relate_reduction);
  registry.add("norm", convert_norm, relate_reduction);
  registry.add("argmax", [](Op& op) { convert_arg_extreme(op, "ArgMax"); }, relate_reduction);
  registry.add("argmin", [](Op& op) { convert_arg_extreme(op, "ArgMin"); }, relate_reduction);
  registry.add("argmax_channel", convert_argmax_channel, same_type);
  registry.add("topk", convert_top_k, relate_ranking);
  registry.add("sort", [](Op& op) { op.result(ranked(op, 0, true).values, "output0"); }, relate_ranking);
  registry.add(
      "argsort", [](Op& op) { op.result(ranked(op, 0, true).indices.cast(op.dtype_setting("dtype", DType::Float32))); },
      relate_ranking);
}

}  // namespace nnferry::mxnet::reading

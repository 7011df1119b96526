// Operators that work along axes: reductions, running totals, rankings and losses.

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

void reduce(Draw& d, const Fill& fill) {
  const Ints dims = d.shape();
  const std::int64_t rank = std::ssize(dims);
  d.input(0, dims, fill);
  d.flag("keepdims");
  if (d.percent(40)) d.flag("noop_with_empty_axes");
  const Ints axes = d.some_axes(rank, d.has("axes") || d.percent(85) ? 1 : 0);
  if (d.percent(80) && !(axes.empty() && d.has("axes"))) d.list_operand("axes", d.either_end(axes, rank));
}

void arg_extreme(Draw& d) {
  const Ints dims = d.shape(1);
  d.require(dims[d.axis(std::ssize(dims))] > 0);
  d.flag("keepdims");
  d.flag("select_last_index");
  d.input(0, dims, {-3, 3, d.percent(50)});
}

void running_total(Draw& d) {
  const Ints dims = d.shape(1);
  d.input(0, dims, {-2, 2});
  d.ints(1, {}, {d.either_end(d.between(0, std::ssize(dims) - 1), std::ssize(dims))});
  d.flag("exclusive");
  d.flag("reverse");
}

void along_axis(Draw& d) {
  const Ints dims = d.shape(1);
  d.axis(std::ssize(dims));
  d.number("p", 1, 2);
  const double most = d.pick({2.0, 4.0, 4.0, 100.0});
  d.input(0, dims, {-most, most, d.percent(20)});
}

void top_k(Draw& d) {
  const Ints dims = d.shape(1);
  const std::int64_t size = dims[d.axis(std::ssize(dims))];
  const std::int64_t k = d.percent(5) || size == 0 ? 0 : d.between(1, size);
  d.input(0, dims, {-4, 4, d.percent(30)});
  d.set("k", k);
  d.ints(1, {1}, {k});
  d.flag("largest");
  d.maybe("sorted", 1);  // Unsorted results may come in any order.
}

void unique(Draw& d) {
  const Ints dims = d.shape(1, 3);
  if (d.percent(50)) d.axis(std::ssize(dims));
  d.flag("sorted");
  d.input(0, dims, {-1, d.pick({0.0, 1.0, 5.0}), true});
}

void loss(Draw& d) {
  const std::int64_t batch = d.size();
  const std::int64_t classes = d.size(2, 5);
  const Ints rest = d.full_shape(0, 2);
  d.input(0, joined({batch, classes}, rest));
  Fill labels = below(classes);
  const std::int64_t ignored = d.between(-1, 1);
  if (d.maybe("ignore_index", ignored, 45) && ignored < 0) labels.low = -1;
  d.input(1, joined({batch}, rest), labels);
  d.maybe_input(2, {classes}, kPositive);
  d.choice("reduction", {"none", "sum", "mean"});
}

}  // namespace

void add_reduction_ops(Recipes& registry) {
  registry.add("ReduceL1 ReduceL2 ReduceLogSumExp ReduceMean ReduceSum ReduceSumSquare",
               [](Draw& d) { reduce(d, {.extremes = is_float(d.dtype(0)) && d.percent(30)}); });
  registry.add("ReduceMax ReduceMin", [](Draw& d) { reduce(d, kAnything); });
  registry.add("ReduceLogSum", [](Draw& d) { reduce(d, kPositive); });
  registry.add("ReduceProd", [](Draw& d) { reduce(d, {-2, 2}); });
  registry.add("ArgMax ArgMin", arg_extreme);
  registry.add("CumProd CumSum", running_total);
  registry.add("Hardmax LogCumSumExp LogSoftmax LpNormalization Softmax", along_axis);
  registry.add("TopK", top_k);
  registry.add("Unique", unique);
  registry.add("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss", loss);
}

}  // namespace nnferry::cases::sweep

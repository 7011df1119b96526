// Products of matrices, normalisations, and recurrent layers.

#include <algorithm>

#include "nnferry/cases/sweep/ops/products.h"

namespace nnferry::cases::sweep {
namespace {

void matmul(Draw& d) {
  const auto [a, b] = matrix_shapes(d, 1);
  d.input(0, a);
  d.input(1, b);
}

void gemm(Draw& d) {
  const Ints sizes{d.extent(), d.extent(), d.extent()};
  const Ints result{sizes[0], sizes[2]};
  d.coefficients(is_float(d.dtype(0)) ? Floats{0, 0.5, 1, -1, 2} : Floats{1, 2});
  d.input(0, d.flag("transA") ? Ints{sizes[1], sizes[0]} : Ints{sizes[0], sizes[1]});
  d.input(1, d.flag("transB") ? Ints{sizes[2], sizes[1]} : Ints{sizes[1], sizes[2]});
  if (d.has("broadcast")) return d.input(2, d.flag("broadcast") ? part(result, 1) : result);
  d.maybe_input(2, d.broadcastable(result));
}

void grouped_matmul(Draw& d) {
  const Ints sizes{d.extent(), d.size(), d.size(), d.size()};
  const std::int64_t groups = sizes[3];
  d.input(0, {sizes[0], sizes[1]});
  d.input(1, d.flag("transB") ? Ints{groups, sizes[2], sizes[1]} : Ints{groups, sizes[1], sizes[2]});
  d.input(2, {sizes[0], d.size(1, 3)}, below(groups));
  d.maybe_input(3, {groups, sizes[2]});
}

void einsum(Draw& d) {
  const std::string letters = "ijkl";
  const Ints sizes{d.extent(3), d.extent(3), d.size(1, 3), d.size(1, 3)};
  const bool has_batch = d.percent(25);
  const Ints batch = has_batch ? d.full_shape(0, 2) : Ints{};
  const std::string dots = has_batch ? "..." : "";
  const std::int64_t count = d.pick({1, 2, 2, 2, 3});
  std::string equation;
  for (std::int64_t slot = 0; slot < count; ++slot) {
    Ints axes = d.distinct(4, d.between(d.percent(10) ? 0 : 1, 3));
    if (!axes.empty() && d.percent(12)) axes.push_back(axes[0]);
    Ints dims = batch;
    equation += slot == 0 ? dots : "," + dots;
    for (const std::int64_t axis : axes) {
      equation += letters[axis];
      dims.push_back(sizes[axis]);
    }
    d.input(slot, dims, {-2, 2});
  }
  std::string result;
  for (const std::int64_t axis : d.distinct(4, 4)) {
    if (d.percent(60) && equation.find(letters[axis]) != std::string::npos) result += letters[axis];
  }
  if (d.percent(80)) equation += d.pick({"->", " -> "}) + dots + result;
  d.set("equation", equation);
}

void det(Draw& d) {
  const std::int64_t size = d.size();
  d.input(0, joined(d.shape(0, 2), {size, size}), kUnit);
}

/// Most models have one type throughout.
void mostly_one_type(Draw& d, std::initializer_list<std::size_t> slots) {
  if (!d.percent(92)) return;
  for (const std::size_t slot : slots) d.set_dtype(slot, d.dtype(0));
}

void draw_epsilon(Draw& d) {
  d.real("epsilon", {1e-5, 1e-3, 0.5});
  d.maybe("stash_type", 1, 20);
}

void batch_norm(Draw& d) {
  const Ints dims{d.size(), d.size()};
  const Ints all = joined(dims, d.full_shape(0, 3));
  mostly_one_type(d, {1, 3});
  draw_epsilon(d);
  d.real("momentum", {0.5, 0.9});
  d.set("is_test", 1);
  d.maybe("spatial", 1, 30);
  d.input(0, all);
  for (const std::size_t slot : {1, 2, 3}) d.input(slot, {dims[1]});
  d.input(4, {dims[1]}, kPositive);
  d.outputs(d.percent(35) && d.flag("training_mode") ? 3 : 1);
}

void channel_norm(Draw& d) {
  const std::int64_t groups = std::max<std::int64_t>(d.number("num_groups", 1, 3), 1);
  const Ints front{d.extent(3), groups * d.size(1, 3)};
  draw_epsilon(d);
  d.input(0, joined(front, d.full_shape(1, 3)));
  d.input(1, {front[1]});
  d.input(2, {front[1]});
}

void layer_norm(Draw& d) {
  const Ints dims = d.shape(1);
  const Ints inner = part(dims, d.axis(std::ssize(dims)));
  d.require(element_count(inner) > 0);
  mostly_one_type(d, {1});
  draw_epsilon(d);
  d.input(0, dims);
  d.input(1, d.percent(75) ? inner : d.broadcastable(inner));
  d.maybe_input(2, d.percent(75) ? inner : d.broadcastable(inner));
}

void lrn(Draw& d) {
  d.set("size", d.pick({1, 2, 3, 3, 3, 4, 5, 5}));
  d.coefficients({0.25, 0.75, 1, 2});
  d.input(0, d.percent(80) ? d.full_shape(4, 4) : d.full_shape(3, 5));
}

void mean_variance_norm(Draw& d) {
  const bool has_axes = d.percent(70);
  Ints dims = has_axes ? d.full_shape(1) : d.full_shape(4, 4);
  const Ints axes = has_axes ? d.some_axes(std::ssize(dims)) : Ints{0, 2, 3};
  if (has_axes) d.set("axes", d.either_end(axes, std::ssize(dims)));
  dims[axes[0]] += 3;  // The variance of a few values is lost in rounding.
  draw_epsilon(d);
  d.input(0, dims);
}

void draw_activations(Draw& d, std::int64_t count) {
  Strings names;
  Floats alphas;
  Floats betas;
  const bool takes_parameters = d.percent(40);
  for (std::int64_t i = 0; i < count; ++i) {
    names.emplace_back(takes_parameters ? d.pick({"HardSigmoid", "ScaledTanh", "Affine"})
                                        : d.pick({"Sigmoid", "Tanh", "Tanh", "Relu", "Softsign", "Softplus"}));
    alphas.push_back(d.pick({0.25, 0.5}));
    betas.push_back(d.pick({0.5, 1.0}));
  }
  d.set("activations", names);
  if (!takes_parameters) return;
  d.set("activation_alpha", alphas);
  d.set("activation_beta", betas);
}

/// The reference evaluator ignores most of what is drawn rarely here, so those cases have only one judge.
void recurrent(Draw& d) {
  const std::int64_t gates = d.is("LSTM") ? 4 : d.is("GRU") ? 3 : 1;
  const std::int64_t hidden = d.between(1, 3);
  const std::int64_t width = d.between(1, 3);
  const std::int64_t steps = d.size();
  const std::int64_t batch = d.size(1, 3);
  const bool is_two_way = d.choice("direction", {"forward", "forward", "reverse", "bidirectional"}) == "bidirectional";
  const std::int64_t ways = is_two_way ? 2 : 1;
  const bool is_batch_first = d.percent(20) && d.flag("layout");
  d.set("hidden_size", hidden);
  d.flag("linear_before_reset");
  d.set("output_sequence", 1);
  if (d.percent(15)) d.flag("input_forget");
  if (d.percent(15)) d.real("clip", {0.5, 3});
  if (d.percent(15)) draw_activations(d, ways * (gates == 1 ? 1 : gates - 1));
  d.input(0, is_batch_first ? Ints{batch, steps, width} : Ints{steps, batch, width}, {-2, 2});
  d.input(1, {ways, gates * hidden, width}, kUnit);
  d.input(2, {ways, gates * hidden, hidden}, kUnit);
  d.maybe_input(3, {ways, 2 * gates * hidden}, kUnit);
  if (d.wants(4, 25)) d.input(4, {batch}, {static_cast<double>(d.percent(50) ? 1 : steps), static_cast<double>(steps)});
  const Ints state = is_batch_first ? Ints{batch, ways, hidden} : Ints{ways, batch, hidden};
  d.maybe_input(5, state, kUnit);
  d.maybe_input(6, state, kUnit);
  if (d.wants(7, 25)) d.input(7, {ways, 3 * hidden}, kUnit);
}

}  // namespace

std::pair<Ints, Ints> matrix_shapes(Draw& d, std::int64_t least_rank) {
  const Ints batch = d.shape(0, 2);
  const std::int64_t inner = d.extent();
  const auto side = [&](bool is_left) {
    if (least_rank < 2 && d.percent(12)) return Ints{inner};
    const std::int64_t outer = d.extent();
    return joined(d.broadcastable(batch), is_left ? Ints{outer, inner} : Ints{inner, outer});
  };
  return {side(true), side(false)};
}

void add_layers_ops(Recipes& registry) {
  registry.add("MatMul", matmul);
  registry.add("Gemm", gemm);
  registry.add("GroupedMatMul", grouped_matmul);
  registry.add("Einsum", einsum);
  registry.add("Det", det);
  registry.add("BatchNormalization", batch_norm);
  registry.add("GroupNormalization InstanceNormalization", channel_norm);
  registry.add("LayerNormalization RMSNormalization", layer_norm);
  registry.add("LRN", lrn);
  registry.add("MeanVarianceNormalization", mean_variance_norm);
  registry.add("GRU LSTM RNN", recurrent);
}

}  // namespace nnferry::cases::sweep

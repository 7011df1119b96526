// Normalizations.

#include <algorithm>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

struct Moments {
  Sym mean;
  Sym centred;
  Sym variance;

  Moments(const Sym& x, const Ints& axes)
      : mean(reduce("mean", x, axes, true)),
        centred(x - mean),
        variance(reduce("mean", centred * centred, axes, true)) {}

  [[nodiscard]] Sym standardized(double epsilon) const { return centred / unary("sqrt", variance + epsilon); }
};

double epsilon_of(Op& op) { return op.real("epsilon", 1e-5F); }

/// An input with a number for each channel of `x`, in its type.
Sym per_channel(const Op& op, std::size_t slot, const Sym& x) {
  return along(cast(op.input(slot), x.dtype), std::min<std::int64_t>(1, x.rank() - 1), x.rank());
}

Sym scaled_per_channel(const Op& op, const Sym& x) {
  const Sym scaled = x * per_channel(op, 1, x);
  return scaled + per_channel(op, 2, x);
}

void convert_training_batch_normalization(Op& op, double momentum) {
  const Sym x = op.input();
  Ints axes = axes_from(2, x.rank());
  axes.push_back(0);
  const Moments moments(x, axes);
  op.result(scaled_per_channel(op, moments.standardized(epsilon_of(op))));
  for (const std::size_t slot : {1, 2}) {
    const Sym running = op.input(slot + 2) * momentum;
    op.result(slot,
              running + (cast(flatten(slot == 1 ? moments.mean : moments.variance), running.dtype) * (1 - momentum)));
  }
}

void convert_batch_normalization(Op& op) {
  const double momentum = op.real("momentum", 0.9F);
  if (op.flag("training_mode")) return convert_training_batch_normalization(op, momentum);
  Syms inputs = op.inputs();
  const Sym x = inputs.at(0);
  const double epsilon = epsilon_of(op);
  const auto is_stored = [&](const Sym& list) {
    return list.constant && list.dtype == x.dtype && list.shape == Shape{x.size(1)};
  };
  if (x.rank() >= 2 && x.rank() <= 5 && x.dtype == DType::Float32 && epsilon > 0 && is_spellable(epsilon, x.dtype) &&
      inputs.size() == 5 && std::all_of(inputs.begin() + 1, inputs.end(), is_stored)) {
    for (const std::size_t slot : {3, 4}) inputs[slot] = op.net().auxiliary(inputs[slot]);
    const Settings settings{{"eps", epsilon}, {"fix_gamma", false}, {"use_global_stats", true}};
    return op.result(op.net().apply("BatchNorm", inputs, settings, x.dtype, x.shape));
  }
  const Sym centred = x - per_channel(op, 3, x);
  op.result(scaled_per_channel(op, centred / unary("sqrt", per_channel(op, 4, x) + epsilon)));
}

void convert_instance_normalization(Op& op) {
  const Sym x = op.input();
  op.result(scaled_per_channel(op, Moments(x, axes_from(2, x.rank())).standardized(epsilon_of(op))));
}

void convert_group_normalization(Op& op) {
  op.ignore({"stash_type"});  // It computes in float32 at least.
  const Sym x = op.input();
  const std::int64_t groups = op.integer("num_groups", 1);
  if (groups < 1 || fixed(x.size(1)) % groups != 0) fail("its {} groups do not fit its input", groups);
  const Sym y = Moments(reshape(x, {x.size(0), groups, -1}), {2}).standardized(epsilon_of(op));
  op.result(scaled_per_channel(op, op.net().apply("reshape_like", {y, x}, {}, x.dtype, x.shape)));
}

void convert_layer_normalization(Op& op) {
  op.ignore({"stash_type"});
  const Sym x = op.input(0);
  const Sym scale = op.input(1);
  const Sym bias = op.has(2) ? op.input(2) : expand(as_tensor(0, x), scale.shape);
  const std::int64_t axis = normalize_axis(op.integer("axis", -1), x.rank());
  const double epsilon = epsilon_of(op);
  const Moments moments(x, axes_from(axis, x.rank()));
  const Shape width{x.size(-1)};
  if (axis == x.rank() - 1 && scale.shape == width && bias.shape == width && is_spellable(epsilon, DType::Float32)) {
    op.result(op.net().apply("LayerNorm", {x, scale, bias}, {{"axis", -1}, {"eps", epsilon}}, x.dtype, x.shape));
  } else {
    op.result((moments.standardized(epsilon) * scale) + bias);
  }
  op.result(1, moments.mean);
  op.result(2, 1 / unary("sqrt", moments.variance + epsilon));
}

void convert_mean_variance_normalization(Op& op) {
  const Sym x = op.input();
  Ints axes = op.ints("axes", {0, 2, 3});
  const Moments moments(x, axes.empty() ? iota(x.rank()) : axes);
  op.result(moments.centred / (unary("sqrt", moments.variance) + op.real("epsilon", 1e-9F)));
}

void convert_lp_normalization(Op& op) {
  const Sym x = op.input();
  const std::int64_t p = op.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}", p);
  const Sym sum = reduce("sum", p == 1 ? absolute(x) : x * x, {op.integer("axis", -1)}, true);
  op.result(x / where(equal(sum, 0), 1, p == 1 ? sum : unary("sqrt", sum)));
}

void convert_lrn(Op& op) {
  constexpr std::int64_t kMostChannels = 4096;
  const Sym x = op.input();
  const std::int64_t size = op.integer("size", 1);
  if (size < 1 || size > kMostChannels || x.rank() < 2) fail("its size or its input is out of range");
  Ints pads(2 * x.rank());
  pads[1] = (size - 1) / 2;
  pads[1 + x.rank()] = size / 2;
  const Sym squares = pad(x * x, pads, 0);
  Sym sum = crop(squares, 1, 0, size - 1);
  for (std::int64_t i = 1; i < size; ++i) sum = sum + crop(squares, 1, i, size - 1 - i);
  const Sym base = (sum * (op.real("alpha", 1e-4F) / static_cast<double>(size))) + op.real("bias", 1);
  op.result(x / power(base, op.real("beta", 0.75F)));
}

}  // namespace

void add_normalization_ops(Converters& registry) {
  registry.add("BatchNormalization", convert_batch_normalization);
  registry.add("InstanceNormalization", convert_instance_normalization);
  registry.add("GroupNormalization", convert_group_normalization);
  registry.add("LayerNormalization", convert_layer_normalization);
  registry.add("MeanVarianceNormalization", convert_mean_variance_normalization);
  registry.add("LpNormalization", convert_lp_normalization);
  registry.add("LRN", convert_lrn);
}

}  // namespace nnferry::mxnet::writing

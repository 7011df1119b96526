#include <algorithm>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/ops/shared/spatial.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

constexpr double kEpsilon = 1e-5F;

/// The scale or the bias in the type of `like`, or else one of these sizes that changes nothing.
Value* affine(Op& op, Builder& b, std::string_view name, Value* like, Value* sizes) {
  Value* given = op.optional_input(name);
  if (given == nullptr) return b.full(sizes, b.scalar_like(like, name == "scale" ? 1 : 0));
  return b.cast(given, dtype_of(like));
}

Value* normalize_by_batch(Builder& b, Value* x, Value* scale, Value* bias, double epsilon) {
  Ints axes = iota(rank_of(x));
  axes.erase(axes.begin() + 1);
  const auto per_channel = [&](Value* list) { return b.along_axis(b.cast(list, dtype_of(x)), 1, rank_of(x)); };
  Value* centred = b.sub(x, b.reduce("ReduceMean", x, axes, true));
  Value* variance = b.reduce("ReduceMean", b.mul(centred, centred), axes, true);
  return b.add(b.mul(b.div(centred, b.op("Sqrt", {b.add(variance, epsilon)})), per_channel(scale)), per_channel(bias));
}

Results convert_batch_norm(Op& op, Builder& b) {
  Value* mean = op.input("mean");
  Value* variance = op.input("variance");
  Value* scale = affine(op, b, "scale", mean, b.shape(mean));
  Value* bias = affine(op, b, "bias", mean, b.shape(mean));
  const double epsilon = op.real("epsilon", kEpsilon);
  const Attributes attributes{{"epsilon", epsilon}, {"momentum", op.real("momentum", 0.9F)}};
  const bool is_test = !op.flag("trainable_statistics") && op.flag("is_test", true);
  const bool is_frozen = op.flag("use_global_stats") || is_test;
  op.ignore({"MomentumTensor"});
  Value* y = with_channels_first(op, b, op.input("x"), [&](Value* x) {
    return is_frozen ? b.op("BatchNormalization", {x, scale, bias, mean, variance}, attributes)
                     : normalize_by_batch(b, x, scale, bias, epsilon);
  });
  // The running statistics of a layer that uses its batch's own bear on no result.
  return {y, mean, variance};
}

/// The scale and the bias are flat, even over several axes.
Results convert_layer_norm(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t axis = op.axis("begin_norm_axis", x, 1);
  const auto shaped = [&](std::string_view name) {
    Value* flat = affine(op, b, name, x, b.shape(x, axis));
    return rank_of(flat) == rank_of(x) - axis ? flat : b.reshape_exactly(flat, b.shape(x, axis));
  };
  Value* scale = shaped("scale");
  return b.op("LayerNormalization", {x, scale, op.has("bias") ? shaped("bias") : nullptr},
              {{"axis", axis - rank_of(x)}, {"epsilon", op.real("epsilon", kEpsilon)}});
}

Results convert_rms_norm(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t count = std::max<std::int64_t>(std::ssize(op.ints("normalized_shape")), 1);
  Value* scale = affine(op, b, "scale", x, b.shape(x, normalize_axis(-count, rank_of(x))));
  return b.op("RMSNormalization", {x, scale}, {{"axis", -count}, {"epsilon", op.real("epsilon", kEpsilon)}});
}

Value* normalize_channels(Op& op, Builder& b, std::string_view name, Value* x, Attributes attributes) {
  attributes.set("epsilon", op.real("epsilon", kEpsilon));
  const Ints added = rank_of(x) == 2 ? Ints{2} : Ints{};
  Value* channels = b.shape(x, 1, 2);
  const Values inputs{b.unsqueeze(x, added), affine(op, b, "scale", x, channels), affine(op, b, "bias", x, channels)};
  return b.squeeze(b.op(name, inputs, std::move(attributes)), added);
}

Results convert_group_norm(Op& op, Builder& b) {
  return with_channels_first(op, b, op.input("x"), [&](Value* x) {
    return normalize_channels(op, b, "GroupNormalization", x, {{"num_groups", positive_integer(op, "groups")}});
  });
}

Results convert_instance_norm(Op& op, Builder& b) {
  op.ignore({"momentum", "data_format"});
  return normalize_channels(op, b, "InstanceNormalization", op.input("x"), {});
}

Results convert_affine_channel(Op& op, Builder& b) {
  Value* x = op.input("x");
  const std::int64_t axis = op.text("data_layout") == "NHWC" ? -1 : 1;
  Value* scaled = b.mul(x, b.along_axis(op.input("scale"), axis, rank_of(x)));
  return b.add(scaled, b.along_axis(op.input("bias"), axis, rank_of(x)));
}

/// ONNX divides alpha by the window's size.
Results convert_lrn(Op& op, Builder& b) {
  const std::int64_t size = positive_integer(op, "n", 5);
  if (size % 2 == 0) fail("its window of {} channels has no middle", size);
  const Attributes attributes{{"size", size},
                              {"alpha", op.real("alpha", 1e-4) * static_cast<double>(size)},
                              {"beta", op.real("beta", 0.75)},
                              {"bias", op.real("k", 2)}};
  return with_channels_first(op, b, op.input("x"), [&](Value* x) { return b.op("LRN", {x}, attributes); });
}

Results convert_data_norm(Op& op, Builder& b) {
  op.ignore({"epsilon", "data_layout", "summary_decay_rate", "sync_stats"});
  Value* x = input_of_rank(op, "X", 2);
  Value* means = b.div(op.input("BatchSum"), op.input("BatchSize"));
  Value* scales = b.op("Sqrt", {b.div(op.input("BatchSize"), op.input("BatchSquareSum"))});
  Value* y = b.mul(b.sub(x, means), scales);
  if (op.flag("enable_scale_and_shift")) y = b.add(b.mul(y, op.input("scale_w")), op.input("bias"));
  if (const std::int64_t width = op.integer("slot_dim", -1); width > 0) {
    // A slot whose first number is zero was never shown.
    constexpr double kNearZero = 1e-7F;
    Value* firsts = b.mul(b.div(b.range(b.size(x, 1)), b.integer(width)), b.integer(width));
    Value* is_unseen = b.op("Less", {b.op("Abs", {b.gather(x, firsts, 1)}), b.scalar_like(x, kNearZero)});
    y = b.where(is_unseen, b.scalar_like(x, 0), y);
  }
  return {y, means, scales};
}

Results convert_spectral_norm(Op& op, Builder& b) {
  constexpr std::int64_t kMostIterations = 1000;
  Value* weight = op.input("weight");
  Value* matrix = b.op("Flatten", {b.move_axis(weight, op.axis("dim", weight, 0), 0)});
  const double epsilon = op.real("eps", 1e-12);
  const auto unit = [&](Value* list) { return b.div(list, b.add(b.reduce("ReduceL2", list, {0}), epsilon)); };
  Value* u = b.flatten(op.input("u"));
  Value* v = b.flatten(op.input("v"));
  const std::int64_t iterations = op.integer("power_iters", 1);
  if (iterations > kMostIterations) fail("it has {} power iterations", iterations);
  for (std::int64_t i = 0; i < iterations; ++i) {
    v = unit(b.op("MatMul", {u, matrix}));
    u = unit(b.op("MatMul", {matrix, v}));
  }
  return b.div(weight, b.reduce("ReduceSum", b.mul(u, b.op("MatMul", {matrix, v})), {0}));
}

}  // namespace

void add_normalization_ops(Converters& r) {
  for (const std::string_view name : {"batch_norm", "sync_batch_norm"}) {
    r.add(fmt::format("{}: x mean variance scale? bias? -> out mean_out variance_out saved_mean saved_variance "
                      "reserve_space | =: X Mean Variance Scale Bias -> Y MeanOut VarianceOut SavedMean SavedVariance "
                      "ReserveSpace {{data_format=data_layout}}",
                      name),
          convert_batch_norm);
  }
  r.add("layer_norm: x scale? bias? -> out mean variance | =: X Scale Bias -> Y Mean Variance", convert_layer_norm);
  r.add("group_norm: x scale? bias? -> y mean variance | =: X Scale Bias -> Y Mean Variance {data_format=data_layout}",
        convert_group_norm);
  r.add("instance_norm: x scale? bias? -> y saved_mean saved_variance | =: X Scale Bias -> Y SavedMean SavedVariance",
        convert_instance_norm);
  r.add("affine_channel: x scale bias -> out | =: X Scale Bias -> Out", convert_affine_channel);
  r.add("rms_norm: x scale? -> y invvar", convert_rms_norm);
  r.add("spectral_norm: weight u v -> out | =: Weight U V -> Out", convert_spectral_norm);
  r.add_legacy("lrn: x -> out mid_out | =: X -> Out MidOut", convert_lrn);
  r.add_legacy("data_norm: X BatchSize BatchSum BatchSquareSum -> Y Means Scales", convert_data_norm);
}

}  // namespace nnferry::paddle

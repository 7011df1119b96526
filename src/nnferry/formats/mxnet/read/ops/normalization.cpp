#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

std::int64_t size_or_any(const Term& x, std::int64_t axis) { return x.size(axis).known().value_or(-1); }

/// They would be further outputs, which only training uses.
void refuse_statistics(Op& op) {
  if (op.flag("output_mean_var")) fail("output_mean_var is not supported");
}

/// What stands for gamma where `fix_gamma` is set, whatever is stored.
Term ones_for(const Term& gamma) {
  constexpr std::int64_t kMostStored = 1 << 20;
  const std::optional<Tensor>& stored = gamma.value()->constant;
  if (!stored || stored->size() > kMostStored) return gamma.filled(gamma.sizes(), 1);
  return stored_term(gamma.builder(), Tensor::from_floats(stored->dtype(), stored->dims(), Floats(stored->size(), 1)),
                     gamma.value()->name);
}

void convert_batch_norm(Op& op) {
  op.ignore({"momentum", "use_global_stats", "ndev", "key", "min_calib_range", "max_calib_range"});
  refuse_statistics(op);
  const std::int64_t axis = op.integer("axis", 1);
  const bool is_flat = axis != 1 && op.input().rank() == 1;
  const Term x = is_flat ? op.input().unsqueeze({0}) : op.input().move_axis(axis, 1);
  Terms inputs{x};
  for (const std::size_t slot : {1, 2, 3, 4}) {
    // Beside float16 data, the weights are float32.
    const bool is_mixed = x.dtype() == DType::Float16 && op.input(1).dtype() == DType::Float32;
    inputs.push_back(op.weight(slot, {size_or_any(x, 1)}, is_mixed ? DType::Float32 : x.dtype()));
  }
  if (op.flag("fix_gamma", true)) inputs[1] = ones_for(inputs[1]);
  inputs[0] = x.cast(inputs[1].dtype());
  Term y = call("BatchNormalization", inputs, {{"epsilon", op.real("eps", 1e-3)}}).cast(x.dtype());
  if (op.type() == "_contrib_BatchNormWithReLU") y = y.apply("Relu");
  op.result(is_flat ? y.squeeze({0}) : y.move_axis(1, axis));
}

void convert_instance_norm(Op& op) {
  const Term x = op.input();
  const Ints dims{size_or_any(x, 1)};
  op.result(call("InstanceNormalization", {x, op.weight(1, dims, x.dtype()), op.weight(2, dims, x.dtype())},
                 {{"epsilon", op.real("eps", 1e-3)}}));
}

void convert_layer_norm(Op& op) {
  refuse_statistics(op);
  const std::int64_t axis = op.integer("axis", -1);
  const Term x = op.input().move_axis(axis, -1);
  const Ints dims{size_or_any(x, -1)};
  const Term y = call("LayerNormalization", {x, op.weight(1, dims, x.dtype()), op.weight(2, dims, x.dtype())},
                      {{"axis", -1}, {"epsilon", op.real("eps", 1e-5)}});
  op.result(y.move_axis(-1, axis));
}

/// MXNet 1 has a gamma and a beta for each group, not for each channel.
void convert_group_norm(Op& op) {
  refuse_statistics(op);
  const Term x = op.input();
  const std::int64_t groups = op.count("num_groups", 1);
  if (x.size(1).known().value_or(0) % groups != 0) fail("its channels do not fall into {} groups", groups);
  const Terms inputs{x.reshape({0, groups, -1}), op.weight(1, {groups}, x.dtype()), op.weight(2, {groups}, x.dtype())};
  op.result(call("InstanceNormalization", inputs, {{"epsilon", op.real("eps", 1e-5)}}).reshape(x.sizes()));
}

void convert_l2_normalization(Op& op) {
  const Term x = op.input();
  const std::string_view mode = op.choice("mode", {"instance", "channel", "spatial"});
  Ints axes = iota(mode == "channel" ? 2 : x.rank());
  std::erase_if(axes, [&](std::int64_t axis) { return axis < (mode == "spatial" ? 2 : 1); });
  op.result(x / ((x * x).reduce("ReduceSum", axes, true) + op.real("eps", 1e-10)).apply("Sqrt"));
}

void convert_lrn(Op& op) {
  const std::int64_t size = op.count("nsize");
  if (size % 2 == 0) fail("nsize is {}, but must be odd", size);
  op.result(op.input().apply("LRN", {{"size", size},
                                     {"alpha", op.real("alpha", 1e-4)},
                                     {"beta", op.real("beta", 0.75)},
                                     {"bias", op.real("knorm", 2)}}));
}

void relate_norm(Relations& node) {
  same_shape(node);
  node.same_type(1, kResult);
}

}  // namespace

void add_normalization_ops(Converters& registry) {
  for (const char* name :
       {"BatchNorm CuDNNBatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"}) {
    registry.add(name, convert_batch_norm, same_shape, "dw");
  }
  registry.add("InstanceNorm", convert_instance_norm, relate_norm, "dw");
  registry.add("LayerNorm", convert_layer_norm, relate_norm, "rw");
  registry.add("GroupNorm", convert_group_norm, relate_norm, "dw");
  registry.add("L2Normalization", convert_l2_normalization, same_shape);
  registry.add("LRN", convert_lrn, [](Relations& node) {
    same_shape(node);
    node.has_dims(0, Ints(4, -1));
  });
}

}  // namespace nnferry::mxnet::reading

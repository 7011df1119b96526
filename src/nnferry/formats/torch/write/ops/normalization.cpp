#include <algorithm>
#include <cmath>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"

namespace nnferry::pytorch {
namespace {

Expr epsilon_of(Op& op) { return py::float32(op.real("epsilon", 1e-5F)); }

Expr eps_option(Op& op) { return kw_unless(op.real("epsilon", 1e-5F) == 1e-5F, "eps", epsilon_of(op)); }

/// The scale in slot 1 and the bias in slot 2, if each that is there is a weight of the input's type and these dims.
std::optional<std::vector<LayerTensor>> affine_tensors(const Op& op, const Ints& dims) {
  std::vector<LayerTensor> tensors;
  for (const std::size_t slot : {1, 2}) {
    if (!op.has(slot)) continue;
    if (!op.is_weight(slot) || op.constant(slot)->dims() != dims || op.dtype(slot) != op.dtype()) return std::nullopt;
    tensors.push_back({slot == 1 ? "weight" : "bias", op.node().input(slot)});
  }
  return tensors;
}

std::int64_t scale_size(const Op& op) { return op.constant(1) != nullptr ? op.constant(1)->size() : 0; }

std::optional<Expr> batch_norm_layer(Op& op, double momentum) {
  const std::int64_t channels = scale_size(op);
  std::optional<std::vector<LayerTensor>> tensors = affine_tensors(op, {channels});
  if (!tensors || op.rank() < 2 || op.rank() > 5 || op.real("epsilon", 1e-5F) <= 0) return std::nullopt;
  for (const std::size_t slot : {3, 4}) {
    if (op.constant(slot) == nullptr || op.constant(slot)->dims() != Ints{channels} || op.dtype(slot) != op.dtype())
      return std::nullopt;
    // Training changes these in place, so each layer needs its own even where the file shares them.
    tensors->push_back(
        {slot == 3 ? "running_mean" : "running_var", nullptr, LayerTensor::Layout::Other, *op.constant(slot)});
  }
  tensors->push_back(
      {"num_batches_tracked", nullptr, LayerTensor::Layout::Other, Tensor::from_ints(DType::Int64, {}, {0})});
  const Exprs arguments{channels, eps_option(op),
                        kw_unless(momentum == 0.9F, "momentum", std::round((1 - momentum) * 1e6) / 1e6),
                        op.layer_dtype(1)};
  return op.layer(
      "norm", py::nn(fmt::format("BatchNorm{}d", std::max<std::int64_t>(op.known_rank() - 2, 1)), arguments), *tensors);
}

void convert_batch_normalization(Op& op) {
  const double momentum = op.real("momentum", 0.9F);
  if (op.flag("training_mode")) {
    Exprs arguments = op.inputs();
    arguments.insert(arguments.end(), {epsilon_of(op), py::float32(momentum)});
    op.results(helper("batch_norm_training", arguments), 3);
  } else if (const std::optional<Expr> layer = batch_norm_layer(op, momentum)) {
    op.result(layer->call({op.input()}));
  } else {
    Exprs arguments = op.inputs();
    arguments.push_back(epsilon_of(op));
    op.result(helper("batch_norm", arguments));
  }
}

/// Whether each channel has several positions, whatever the free sizes are. PyTorch's layers reject a group of one
/// value.
bool has_several_positions(const Op& op) {
  const std::optional<Shape>& shape = op.type().shape;
  return shape && shape->size() > 2 &&
         std::any_of(shape->begin() + 2, shape->end(), [](const Dim& size) { return size.at_least(2); });
}

void convert_group_normalization(Op& op) {
  op.ignore({"stash_type"});  // PyTorch's kernels accumulate in float32 at least.
  const std::int64_t groups = op.integer("num_groups", 1);
  const std::int64_t channels = scale_size(op);
  const auto tensors = groups > 0 && channels % groups == 0 ? affine_tensors(op, {channels}) : std::nullopt;
  const Exprs arguments{groups, channels, eps_option(op), op.layer_dtype(1)};
  const auto make = channels > groups || has_several_positions(op) ? py::nn : helper;
  const auto layer = tensors ? op.layer("norm", make("GroupNorm", arguments), *tensors) : std::nullopt;
  op.result(layer ? layer->call({op.input()})
                  : helper("group_norm", {op.input(), groups, op.input(1), op.input(2), epsilon_of(op)}));
}

void convert_instance_normalization(Op& op) {
  const std::int64_t channels = scale_size(op);
  const auto make = has_several_positions(op) && op.dim(0, 0).at_least(1) ? py::nn : helper;
  const auto tensors = op.rank() >= 3 && op.rank() <= 5 ? affine_tensors(op, {channels}) : std::nullopt;
  const Exprs arguments{channels, eps_option(op), kw("affine", true), op.layer_dtype(1)};
  const auto layer =
      tensors ? op.layer("norm", make(fmt::format("InstanceNorm{}d", op.known_rank() - 2), arguments), *tensors)
              : std::nullopt;
  op.result(layer ? layer->call({op.input()})
                  : helper("group_norm", {op.input(), op.size(0, 1), op.input(1), op.input(2), epsilon_of(op)}));
}

/// The sizes of the axes that are normalised together, if the scale has just that shape.
std::optional<Ints> normalized_dims(Op& op) {
  const std::int64_t axis = op.integer("axis", -1);
  std::optional<Ints> dims = op.type(1).static_dims();
  if (!dims || dims->empty() || (axis >= 0 && !op.rank())) return std::nullopt;
  if (axis != (axis < 0 ? 0 : op.known_rank()) - std::ssize(*dims)) return std::nullopt;
  for (std::int64_t back = 1; back <= std::ssize(*dims); ++back) {
    // A scale of size 1 may be broadcast; any other size is the input's.
    if ((*dims)[dims->size() - back] == 1 && op.dim(0, -back) != 1) return std::nullopt;
  }
  return dims;
}

Expr shape_argument(const Ints& dims) { return dims.size() == 1 ? Expr(dims[0]) : py::ints(dims); }

void convert_layer_normalization(Op& op) {
  const DType stash = dtype_from_code(op.integer("stash_type", 1));
  const std::optional<Ints> dims = normalized_dims(op);
  if (op.wants(1) || op.wants(2) || !dims || (op.has(2) && op.type(2).static_dims() != dims)) {
    op.results(helper("layer_norm", {op.input(), op.input(1), op.input(2), op.integer("axis", -1), epsilon_of(op),
                                     op.dtype_of(stash)}),
               3);
    return;
  }
  const auto tensors = affine_tensors(op, *dims);
  const Exprs arguments{shape_argument(*dims), eps_option(op), kw_unless(op.has(2), "bias", false), op.layer_dtype(1)};
  const auto layer = tensors ? op.layer("norm", py::nn("LayerNorm", arguments), *tensors) : std::nullopt;
  op.result(layer ? layer->call({op.input()})
                  : functional("layer_norm", {op.input(), py::ints(*dims), op.input(1), op.input(2), eps_option(op)}));
}

void convert_rms_normalization(Op& op) {
  op.ignore({"stash_type"});
  const std::optional<Ints> dims = normalized_dims(op);
  const auto tensors = dims ? affine_tensors(op, *dims) : std::nullopt;
  const Expr eps = kw("eps", epsilon_of(op));
  if (const auto layer =
          dims && tensors
              ? op.layer("norm", py::nn("RMSNorm", {shape_argument(*dims), eps, op.layer_dtype(1)}), *tensors)
              : std::nullopt) {
    op.result(layer->call({op.input()}));
    return;
  }
  const Expr y = functional("rms_norm", {op.input(), op.input().attr("shape")[py::slice(op.integer("axis", -1))], eps});
  op.result((op.dtype(1) == op.dtype() ? y : y.method("to", {op.dtype_of(op.dtype(1))})) * op.input(1));
}

/// For the norms without weights that `recover_idioms` leaves.
auto bare_norm(std::string_view function) {
  return [function](Op& op) {
    const std::int64_t axis = op.integer("axis", -1);
    const std::optional<Shape>& shape = op.type().shape;
    const std::optional<Ints> dims =
        shape ? static_values({shape->begin() + normalize_axis(axis, std::ssize(*shape)), shape->end()}) : std::nullopt;
    const Expr sizes = dims ? py::ints(*dims) : op.input().attr("shape")[py::slice(axis)];
    op.result(functional(function, {op.input(), sizes, kw("eps", epsilon_of(op))}));
  };
}

void convert_lrn(Op& op) {
  op.result(helper("local_response_norm", {op.input(), op.integer("size", 1), py::float32(op.real("alpha", 1e-4F)),
                                           py::float32(op.real("beta", 0.75F)), py::float32(op.real("bias", 1))}));
}

}  // namespace

void add_normalization_ops(Converters& registry) {
  registry.add("BatchNormalization", convert_batch_normalization);
  registry.add("GroupNormalization", convert_group_normalization);
  registry.add("InstanceNormalization", convert_instance_normalization);
  registry.add("LayerNormalization", convert_layer_normalization);
  registry.add("RMSNormalization", convert_rms_normalization);
  registry.add("nnferry::LayerNorm", bare_norm("layer_norm"));
  registry.add("nnferry::RMSNorm", bare_norm("rms_norm"));
  registry.add("nnferry::GroupNorm", [](Op& op) {
    op.result(torch("group_norm", {op.input(), op.integer("num_groups", 1), eps_option(op)}));
  });
  registry.add("LRN", convert_lrn);
  registry.add("LpNormalization", [](Op& op) {
    op.result(helper("lp_normalize", {op.input(), op.integer("p", 2), op.integer("axis", -1)}));
  });
}

}  // namespace nnferry::pytorch

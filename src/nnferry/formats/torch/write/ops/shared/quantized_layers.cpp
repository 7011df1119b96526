#include "nnferry/formats/torch/write/ops/shared/quantized_layers.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "nnferry/formats/torch/write/emit/dtypes.h"
#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/layer_weight.h"

namespace nnferry::pytorch {
namespace {

using quantization::Grid;

Tensor filled(Ints dims, double number) {
  const Floats numbers(element_count(dims), number);
  return Tensor::from_floats(DType::Float32, std::move(dims), numbers);
}

/// In float32, with one for each of `count` outputs at least.
Tensor spread(const Tensor& tensor, std::int64_t count, bool is_per_tensor) {
  return is_per_tensor ? filled({count}, tensor.floats()[0]) : view::cast(tensor, DType::Float32);
}

/// What `QuantizedWeight` holds, and its options. Narrow integers count from the middle of their range.
class Storage {
 public:
  Storage(const Node& node, const Quantized& stored) : value_(node.input(node.is("Gather") ? 0 : 1)), stored_(&stored) {
    // Two layers may hold one weight in two layouts.
    layout_ = node.is("Gemm") && node.attributes.integer("transB", 0) == 0 ? "transposed " : "";
    const std::int64_t outputs = stored.levels.dims()[node.is("ConvTranspose") ? 1 : 0];
    const bool is_blocked = stored.block > 0 && !stored.is_per_tensor();
    add_levels();
    add("weight_scale", spread(stored.scale, outputs, stored.is_per_tensor()));
    options.push_back(kw_unless(!is_blocked, "block_size", stored.block));
    add_zero_points(outputs);
    if (limits_) add("weight_limits", *limits_);
    if (stored.codes.empty()) return;
    add("codes", Tensor::from_floats(DType::Float32, {std::ssize(stored.codes)}, stored.codes));
    options.push_back(kw("has_codes", true));
  }

  std::vector<LayerTensor> tensors;
  Exprs options;

 private:
  void add(const std::string& name, Tensor tensor) {
    tensors.push_back({name, value_, LayerTensor::Layout::Other, std::move(tensor), layout_ + name});
  }

  [[nodiscard]] DType level_type() const {
    return stored_->rounded_to != DType::Undefined ? stored_->rounded_to : stored_->levels.dtype();
  }

  void add_levels() {
    const Tensor& levels = stored_->levels;
    const int bits = bit_width(level_type());
    if (stored_->rounded_to != DType::Undefined) {
      add("weight", levels);
      const double middle = is_unsigned(level_type()) ? std::exp2(bits - 1) : 0;
      limits_ =
          Tensor::from_floats(DType::Float32, {2}, {stored_->limits.first - middle, stored_->limits.second - middle});
      options = {kw("trains", true)};
    } else if (!is_integer(levels.dtype()) || bits > 8) {
      add("weight", view::cast(levels, unpacked(levels.dtype())));
      options = {kw("stored", torch_dtype(unpacked(levels.dtype())))};
    } else if (bits < 8 && levels.rank() == 2 && levels.dims()[1] * bits % 8 == 0) {
      const Tensor packed = view::recenter(levels, bits == 4 ? DType::UInt4 : DType::UInt2);
      add("weight", Tensor(DType::UInt8, {levels.dims()[0], levels.dims()[1] * bits / 8}, packed.bytes()));
      options = {kw("bits", bits)};
    } else {
      add("weight", view::recenter(levels, DType::Int8));
    }
  }

  void add_zero_points(std::int64_t outputs) {
    const DType type = level_type();
    const bool is_moved =
        is_unsigned(type) && stored_->codes.empty() && (bit_width(type) <= 8 || type == stored_->rounded_to);
    const double middle = is_moved ? std::exp2(bit_width(type) - 1) : 0;
    const std::optional<Tensor>& given = stored_->zero_point;
    std::optional<Tensor> zeros;
    if (!given) {
      if (stored_->middle != middle) zeros = filled(tensors[1].tensor->dims(), stored_->middle - middle);
    } else if (given->size() > limits::kLoadedElements && given->dtype() == type && bit_width(type) <= 8 &&
               is_integer(type)) {
      zeros = view::cast(view::recenter(*given, DType::Int8), DType::Float32);
    } else {
      Floats numbers = given->floats();
      for (double& each : numbers) each -= middle;
      if (std::ranges::count(numbers, 0) < std::ssize(numbers))
        zeros = spread(Tensor::from_floats(DType::Float32, given->dims(), numbers), outputs, stored_->is_per_tensor());
    }
    // Those of blocks would take much memory, so they are left out where they can be.
    const bool is_blocked = tensors[1].tensor->rank() > 1;
    if (!zeros && is_blocked) return;
    add("weight_zero_point", zeros ? *zeros : filled({outputs}, 0));
    options.push_back(kw_unless(!is_blocked, "symmetric", false));
  }

  const Value* value_;
  const Quantized* stored_;
  std::string layout_;
  std::optional<Tensor> limits_;
};

/// Whether the bias is a whole number of steps of the layer's sums.
bool counts_steps(const Value& bias, const Quantized& weight, const Grid& input) {
  const std::optional<Quantized> stored = quantized_form(*bias.constant);
  if (!stored || stored->levels.dtype() != DType::Int32 || stored->block > 0) return false;
  const Floats zeros = stored->zero_point ? stored->zero_point->floats() : Floats();
  if (std::ranges::count(zeros, 0) < std::ssize(zeros)) return false;
  const Floats own = stored->scale.floats();
  const Floats weights = weight.scale.floats();
  for (std::size_t i = 0; i < std::max(own.size(), weights.size()); ++i) {
    const double step = input.scale * weights[i % weights.size()];
    if (!(std::abs(own[i % own.size()] - step) <= 2e-7 * std::abs(step))) return false;
  }
  return true;
}

}  // namespace

std::vector<LayerTensor> quantizer_tensors(Op& op, std::string_view attribute, std::string_view path) {
  const std::optional<Grid> grid = Grid::read(op.attribute<Floats>(attribute));
  if (!grid) return {};
  const auto entry = [&](std::string_view name, double number) {
    return LayerTensor{fmt::format("{}{}", path, name), nullptr, LayerTensor::Layout::AsIs, filled({}, number)};
  };
  return {entry("scale", grid->scale), entry("low", grid->low), entry("high", grid->high)};
}

std::optional<Expr> quantized_layer(Op& op, std::string_view kind, std::string_view type, Exprs arguments,
                                    bool has_bias) {
  const Node& node = op.node();
  const std::optional<Quantized> stored = quantization::layer_weight(node);
  if (!stored) return std::nullopt;
  Storage storage(node, *stored);
  std::vector<LayerTensor>& tensors = storage.tensors;
  const DType dtype = op.result_dtype();
  if (node.is("Gather")) {
    tensors.push_back({"output_type", nullptr, LayerTensor::Layout::AsIs, Tensor::from_floats(dtype, {0}, {})});
  } else {
    const std::optional<Grid> input = Grid::read(op.attribute<Floats>("input_grid"));
    const bool rounds_output = node.attributes.has("output_grid");
    const bool keeps_sums = input && rounds_output && (stored->block == 0 || stored->is_per_tensor());
    const bool is_whole = keeps_sums && (!has_bias || counts_steps(*node.input(2), *stored, *input));
    if (has_bias)
      tensors.push_back({"bias", node.input(2), LayerTensor::Layout::Other,
                         op.constant(2)->reshaped({op.constant(2)->size()}), "bias"});
    std::ranges::move(quantizer_tensors(op, "input_grid", "input."), std::back_inserter(tensors));
    std::ranges::move(quantizer_tensors(op, "output_grid", "output."), std::back_inserter(tensors));
    std::string_view mode = rounds_output ? "output" : "weight";
    if (input) mode = !rounds_output ? "input" : is_whole ? "static" : "simulated";
    constexpr std::array kFitted{"dynamic", "floored", "rows", "symmetric_rows"};
    if (const std::int64_t dynamic = op.integer("dynamic", 0)) mode = kFitted.at(dynamic - 1);
    arguments.insert(arguments.end(),
                     {kw_unless(has_bias, "bias", false), kw_unless(mode == "static", "mode", py::str(mode))});
  }
  arguments.insert(arguments.end(), storage.options.begin(), storage.options.end());
  arguments.push_back(
      kw_unless(dtype == DType::Float32 || !(has_bias || node.is("Gather")), "dtype", torch_dtype(dtype)));
  // It takes any type, and gives that back.
  return op.emitter().state().layer(node, kind, helper(fmt::format("Quantized{}", type), arguments), tensors);
}

}  // namespace nnferry::pytorch

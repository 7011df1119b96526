// Quantized constants become float ones that know how they are stored.

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "nnferry/analysis/fold.h"
#include "nnferry/analysis/provenance.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/build/builder.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/quantized.h"
#include "nnferry/graph/questions.h"
#include "nnferry/graph/views.h"
#include "nnferry/passes/quantization/grid.h"
#include "nnferry/passes/quantization/steps.h"

namespace nnferry::quantization {
namespace {

bool is_constant(const Value* value) { return value == nullptr || value->constant; }

/// Equal for tensors that are the same. Small ones are compared.
std::string key_of(const Value* value) {
  if (value == nullptr) return "-";
  const Tensor& tensor = *value->constant;
  constexpr std::int64_t kMostCompared = 1 << 16;
  return tensor.size() <= kMostCompared ? tensor.bytes()->read_all()
                                        : fmt::format("{}", fmt::ptr(tensor.bytes().get()));
}

std::string key_of_settings(const Node& node) {
  return fmt::format("{} {} {} {}", key_of(node.input(1)), key_of(node.input(2)), node.attributes.integer("axis", 1),
                     node.attributes.integer("block_size", 0));
}

class Folder {
 public:
  void visit(Node& node) {
    if (node.is("DequantizeLinear")) return fold_dequantization(node);
    if (is(&node, "com.microsoft::MatMulNBits")) return fold_n_bits(node);
    Value* input = node.input(0);
    if (input == nullptr || !input->constant || !is_rearrangement(node)) return;
    const std::optional<Quantized> stored = quantized_form(*input->constant);
    if (node.is("Gather")) {
      if (stored && stored->block > 0) node.set_input(0, shared(node.graph(), input));
    } else if (stored && node.is("Transpose") && input->uses().size() == 1 && input->constant->rank() == 2 &&
               input->role == Role::Unstated) {
      replace_node(node, {real_constant(node, *input, stored->transposed(), input->type.dtype)});
    } else if (stored) {
      fold(node);
    }
  }

 private:
  static Value* real_constant(Node& node, const Value& levels, Quantized stored, DType dtype) {
    Value* real =
        Builder(node).constant(view::dequantize(std::move(stored), dtype), without_quantizer_marks(levels.name));
    real->role = levels.role;
    // The quantizer turned a Gemm into a MatMul.
    if (constexpr std::string_view kMark = "_Transposed"; real->name.ends_with(kMark)) {
      real->name.resize(real->name.size() - kMark.size());
      real->role = Role::Unstated;
    }
    real->is_weight = true;
    return real;
  }

  void fold_dequantization(Node& node) {
    const Value* levels = node.input(0);
    const DType dtype = node.output()->type.dtype;
    if (!is_constant(node.input(1)) || !is_constant(node.input(2)) || !is_trainable(dtype)) return;
    const Node* clip = is(levels->producer(), "Clip") ? levels->producer() : nullptr;
    const Node* rounding = (clip != nullptr ? clip->input(0) : levels)->producer();
    const bool is_rounded = is(rounding, "QuantizeLinear") && is_constant(rounding->input(1)) &&
                            is_constant(rounding->input(2)) && key_of_settings(*rounding) == key_of_settings(node) &&
                            is_integer(levels->type.dtype) && rounding->input(0)->type.dtype == DType::Float32 &&
                            !rounding->attributes.has("precision");
    const Value* source = is_rounded ? rounding->input(0) : levels;
    const bool is_nudged = is_rounded && before_nudge(*source) != nullptr;
    if (is_nudged) source = before_nudge(*source);
    if (!source->constant) return;
    const std::int64_t axis = source->constant->rank() == 1 ? 0 : node.attributes.integer("axis", 1);
    Quantized stored{.levels = *source->constant,
                     .scale = *node.input(1)->constant,
                     .zero_point = node.input(2) != nullptr ? node.input(2)->constant : std::nullopt,
                     .axis = axis < 0 ? axis + source->constant->rank() : axis,
                     .block = node.attributes.integer("block_size", 0),
                     .rounded_to = is_rounded ? levels->type.dtype : DType::Undefined};
    if (!stored.is_valid()) return;  // Its converter says what is wrong.
    if (is_nudged) {
      Floats scales = stored.scale.floats();
      for (double& each : scales) each /= kNudge;
      stored.scale = Tensor::from_floats(stored.scale.dtype(), stored.scale.dims(), scales);
    }
    if (is_rounded) stored.limits = level_range(levels->type.dtype);
    if (is_rounded && clip != nullptr) {
      const std::optional<double> low = constant_number(clip->input(1));
      const std::optional<double> high = constant_number(clip->input(2));
      if (!low || !high || *low > *high) return;
      stored.limits = {*low, *high};
    }
    // Each use of a shared weight may have a DequantizeLinear of its own.
    Tensor& tensor = made_
                         .try_emplace({source, fmt::format("{} {} {} {}", key_of_settings(node), name_of(dtype),
                                                           stored.limits.first, stored.limits.second)},
                                      view::dequantize(stored, dtype))
                         .first->second;
    Value*& real = values_[{&node.graph(), tensor.bytes().get()}];
    if (real == nullptr) {
      real = real_constant(node, *source, std::move(stored), dtype);
      real->constant = tensor;
    }
    node.output()->replace_uses_with(real);
    node.graph().erase(node);
  }

  /// An embedding and the last layer may read the same bytes.
  Value* shared(const Graph& graph, Value* weight) {
    const Quantized stored = quantized_form(*weight->constant).value();
    const std::string key = fmt::format("{} {} {} {} {} {} {}", fmt::ptr(&graph), fmt::ptr(stored.levels.bytes().get()),
                                        fmt::ptr(stored.scale.bytes().get()),
                                        fmt::ptr(stored.zero_point ? stored.zero_point->bytes().get() : nullptr),
                                        Type::of(stored.levels).to_string(), stored.block, stored.axis);
    return blocked_.try_emplace(key, weight).first->second;
  }

  void fold_n_bits(Node& node) {
    const std::int64_t bits = node.attributes.integer("bits", 4);
    const auto rows = node.attributes.require<std::int64_t>("N");
    const auto columns = node.attributes.require<std::int64_t>("K");
    const auto block = node.attributes.require<std::int64_t>("block_size");
    const std::int64_t blocks = ((columns - 1) / block) + 1;
    if (!std::ranges::all_of(std::array{node.input(1), node.input(2), node.input(3)}, is_constant)) return;
    if (node.input(4) != nullptr || node.attributes.integer("weight_prepacked", 0) != 0) return;
    if ((bits != 2 && bits != 4 && bits != 8) || node.input(2)->constant->size() != rows * blocks) return;
    const auto unpack = [&](const Tensor& bytes, std::int64_t width, std::int64_t full) {
      return bytes.size() * 8 / bits == rows * full ? view::unpack_rows(bytes, static_cast<int>(bits), {rows, width})
                                                    : std::nullopt;
    };
    const std::optional<Tensor> levels = unpack(*node.input(1)->constant, columns, blocks * block);
    std::optional<Tensor> zero = node.input(3) != nullptr ? node.input(3)->constant : std::nullopt;
    if (zero && is_float(zero->dtype()) && zero->size() == rows * blocks) {
      zero = zero->reshaped({rows, blocks});
    } else if (zero) {
      zero = unpack(*zero, blocks, ((blocks * bits) + 7) / 8 * 8 / bits);
    }
    if (!levels || zero.has_value() != (node.input(3) != nullptr) || !is_trainable(node.input(0)->type.dtype)) return;
    const Quantized stored{.levels = *levels,
                           .scale = node.input(2)->constant->reshaped({rows, blocks}),
                           .zero_point = zero,
                           .axis = 1,
                           .block = block,
                           .middle = static_cast<double>(1 << (bits - 1))};
    if (!stored.is_valid()) return;
    Builder b(node);
    const DType dtype = node.input(0)->type.dtype;
    Value* weight = shared(node.graph(), real_constant(node, *node.input(1), stored, dtype));
    Value* y = b.op("Gemm", {node.input(0), weight}, {{"transB", std::int64_t{1}}}, node.output()->type);
    replace_node(node, {node.input(5) != nullptr ? b.op("Add", {y, node.input(5)}, {}, y->type) : y});
  }

  std::map<std::string, Value*> blocked_;
  std::map<std::pair<const Value*, std::string>, Tensor> made_;
  std::map<std::pair<const Graph*, const ByteSource*>, Value*> values_;
};

}  // namespace

void fold_weights(Graph& graph) {
  Folder folder;
  for (Node* node : nodes_of(graph)) folder.visit(*node);
}

}  // namespace nnferry::quantization

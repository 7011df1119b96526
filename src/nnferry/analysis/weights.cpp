#include "nnferry/analysis/weights.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/regularity.h"

namespace nnferry {
namespace {

/// The node is not checked yet, and before opset 6 it names its type in words.
bool casts_to_float(const Node& cast) {
  const auto* code = std::get_if<std::int64_t>(cast.attributes.find("to"));
  const auto is_it = [&](DType dtype) { return *code == static_cast<std::int64_t>(dtype); };
  return code == nullptr || is_it(DType::Float32) || is_it(DType::Float16) || is_it(DType::BFloat16) ||
         is_it(DType::Float64);
}

/// Dynamic quantization multiplies the weight's scale into the input's, or into the integer sums.
bool scales_sums(const Node& node, std::size_t slot) {
  if (!node.is("Mul") || slot > 1 || node.input(slot) == nullptr || !node.input(slot)->constant) return false;
  const auto is_sums = [](const Value* value) {
    const Node* source = value != nullptr ? value->producer() : nullptr;
    if (is_any(source, {"DynamicQuantizeLinear", "nnferry::WithGradient"})) return true;
    source = is(source, "Cast") && source->input(0) != nullptr ? source->input(0)->producer() : nullptr;
    if (is(source, "Add") && source->input(0) != nullptr) source = source->input(0)->producer();
    return is_any(source, {"MatMulInteger", "ConvInteger"});
  };
  // Two stored scales are multiplied first.
  const Node* next = node.output() != nullptr ? node.output()->sole_user() : nullptr;
  const Value* other = node.input(1 - slot);
  return is_sums(other) ||
         (other != nullptr && other->constant && is(next, "Mul") && std::ranges::any_of(next->inputs(), is_sums));
}

/// What an operator does with each input, one letter for each. The last letter holds for any further inputs.
///   d  computes with it, and passes a gradient back
///   w  uses it as a layer's weight
///   v  only rearranges or converts it
///   c  decides by it, or reads it as an angle: this ends the data's way, as an output of the model would
///   -  takes a setting or a statistic from it, or only its shape
char usage(const Node& node, std::size_t slot) {
  static const std::unordered_map<std::string_view, std::string_view> kUsages = [] {
    std::unordered_map<std::string_view, std::string_view> table;
    const auto add = [&](std::string_view letters, std::initializer_list<std::string_view> ops) {
      for (const std::string_view op : ops) table[op] = letters;
    };
    add("dw", {"Conv", "ConvTranspose", "FusedConv", "Gemm", "MatMul", "FusedMatMul", "PRelu", "InstanceNormalization",
               "LayerNormalization", "GroupNormalization", "RMSNormalization", "SimplifiedLayerNormalization"});
    add("dww-", {"BatchNormalization"});
    add("dwww-ddw", {"LSTM", "GRU", "RNN"});
    add("dwwd", {"CausalConvWithState"});
    add("dw-w", {"GroupedMatMul"});
    add("dwdwd", {"DeformConv"});
    add("dw", {"FusedGemm", "BiasGelu", "BiasSplitGelu", "FastGelu"});
    add("ddw", {"SkipLayerNormalization", "SkipSimplifiedLayerNormalization"});
    add("--wwwww-", {"EmbedLayerNormalization"});
    add("dww-dd-", {"com.microsoft::Attention"});
    add("dddw-ddd-", {"MultiHeadAttention"});
    add("ddddd-----dw--ww-", {"GroupQueryAttention"});
    add("dw", {"NhwcConv", "GroupNorm", "GemmFastGelu", "TransposeMatMul"});
    add("dwwdw", {"SkipGroupNorm"});
    add("dwd", {"GatedRMSNorm", "BiasAdd"});
    add("dwwd", {"LinearAttentionGate"});
    add("ddw", {"MoE"});
    add("dd--w--w--w---d", {"QMoE"});
    add("d-w-----d", {"QAttention"});
    add("d-", {"MatMulBnb4", "MRotaryEmbedding", "QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax",
               "QLinearAveragePool", "QLinearGlobalAveragePool"});
    add("d--d-", {"QLinearAdd", "QLinearMul", "QGemm"});
    add("-", {"GatherBlockQuantized", "QEmbedLayerNormalization"});
    add("v-", {"nnferry::Round", "Quant", "IntQuant", "BipolarQuant", "Trunc"});
    add("d----w", {"MatMulNBits"});
    add("d---w", {"DynamicQuantizeMatMul"});
    add("d-----w", {"MatMulIntegerToFloat"});
    add("d--w-ddw-", {"DynamicQuantizeLSTM"});
    add("v-",
        {"Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Cast", "CastLike", "Slice", "Split"});
    add("d-", {"Clip", "Pad", "Resize", "Upsample", "Dropout", "Pow", "RoiAlign", "MaxRoiPool", "STFT",
               "RotaryEmbedding", "NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"});
    add("c", {"Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "ArgMax", "ArgMin", "Floor", "Ceil", "Round",
              "Sign", "IsNaN", "IsInf", "NonZero", "Hardmax", "Sin", "Cos", "Multinomial"});
    add("cc-", {"NonMaxSuppression"});
    add("v-", {"QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"});
    add("dw-", {"ConvInteger", "MatMulInteger"});
    add("d--w-", {"QLinearConv", "QLinearMatMul"});
    add("c", {"BitCast"});
    add("-", {"Shape", "Size", "Range", "OneHot", "EyeLike", "RandomNormalLike", "RandomUniformLike", "Bernoulli",
              "MelWeightMatrix"});
    return table;
  }();
  if (node.is("Cast") && !casts_to_float(node)) return 'c';
  if (scales_sums(node, slot)) return '-';
  auto found = kUsages.find(node.op);
  if (!node.domain.empty() && kUsages.contains(node.full_name())) found = kUsages.find(node.full_name());
  return found == kUsages.end() ? 'd' : found->second[std::min(slot, found->second.size() - 1)];
}

/// How a value bears on the model's results, in rising order.
enum class Reach : std::uint8_t { None, Data, Layer };

bool is_mask(const Value& value) {
  Floats seen = first_distinct_values(*value.constant);
  constexpr double kHuge = 1e4;
  if (std::ranges::any_of(seen, [](double each) { return !(std::abs(each) < kHuge); })) return true;
  std::ranges::sort(seen);
  if (seen.size() == 2) return seen == Floats{0, 1} || (seen[0] <= -100 && seen[1] == 0);
  const auto fills = [](const Use& use) { return use.slot == 2 && use.node->op.starts_with("Scatter"); };
  if (seen.size() == 1 && std::ranges::all_of(value.uses(), fills)) return true;
  // One that masks nothing, or a state that starts at zero, is told by where it goes.
  return seen == Floats{0} && std::ranges::all_of(value.uses(), [](const Use& use) {
           const Node* after = use.node->output() != nullptr ? use.node->output()->sole_user() : nullptr;
           if (use.node->is("Add"))
             return after != nullptr && after->is("Softmax") && use.node->input(use.slot)->constant->rank() > 2;
           return use.node->op.ends_with("LSTM") || use.node->is("GRU") || use.node->is("RNN") ||
                  use.node->is("Where") || use.node->is("Loop") || use.node->is("Scan") || use.node->is("Max") ||
                  use.node->is("Min") || (use.slot == 0 && use.node->op.starts_with("Scatter"));
         });
}

/// The mean or deviation of each colour, by which an image is normalised on its way in.
bool is_colour_statistic(const Value& value) {
  return value.constant->size() <= 4 && value.constant->rank() >= 3 &&
         std::ranges::all_of(value.uses(), [](const Use& use) {
           return (use.node->is("Sub") || use.node->is("Div")) && use.slot == 1;
         });
}

/// An embedding's table is as much a layer's weight as a kernel is.
bool is_looked_up(const Value& value) {
  return value.constant->rank() == 2 &&
         std::ranges::all_of(value.uses(), [](const Use& use) { return use.node->is("Gather") && use.slot == 0; });
}

class WeightFinder {
 public:
  explicit WeightFinder(bool is_declared) : is_declared_(is_declared) {}

  void run(Graph& graph) {
    for (const Value* input : graph.inputs) {
      if (!input->type.is_tensor() || is_float(input->type.dtype)) carries_data_.insert(input);
    }
    for_each_node(graph, [this](const Node& node) { follow_data(node); });
    follow_reach(graph);
    for_each_graph(graph, [this](Graph& each) {
      for (Value& value : each.values()) value.is_weight = value.constant && is_weight(value);
    });
  }

 private:
  /// Data is what comes from a float input or from a table of floats, as opposed to sizes and positions.
  void follow_data(const Node& node) {
    bool carries =
        !node.subgraphs().empty() || node.op.ends_with("EmbedLayerNormalization") || node.op == "GatherBlockQuantized";
    for (std::size_t slot = 0; slot < node.inputs().size(); ++slot) {
      const Value* input = node.input(slot);
      const bool is_table = input != nullptr && node.is("Gather") && input->constant && is_float(input->type.dtype);
      carries = carries || is_table || (carries_data_.contains(input) && usage(node, slot) != '-');
    }
    if (!carries) return;
    for (const Value* output : node.outputs()) {
      if (output != nullptr) carries_data_.insert(output);
    }
    for (const Graph* inner : node.subgraphs()) carries_data_.insert(inner->inputs.begin(), inner->inputs.end());
  }

  void follow_reach(Graph& graph, bool is_nested = false) {
    for (const Value* output : graph.outputs()) {
      if (output != nullptr && (is_nested || !output->constant)) raise(output, Reach::Data);
    }
    for (const Node* node = graph.last(); node != nullptr; node = node->previous()) {
      Reach results = Reach::None;
      for (const Value* output : node->outputs()) results = std::max(results, reach(output));
      for (Graph* inner : node->subgraphs()) follow_reach(*inner, true);
      for (std::size_t slot = 0; slot < node->inputs().size(); ++slot) {
        const Value* input = node->input(slot);
        const char letter = usage(*node, slot);
        if (letter == 'c' && carries_data_.contains(input)) raise(input, Reach::Data);
        if (input == nullptr || results == Reach::None) continue;
        if (letter == 'v') raise(input, results);
        if (letter == 'w') raise(input, Reach::Layer);
        if (letter == 'd') raise(input, is_bias(*node, slot) ? Reach::Layer : Reach::Data);
      }
    }
  }

  /// Tells the bias of a linear layer with a single output from a plain number.
  static bool is_bias(const Node& node, std::size_t slot) {
    const Value* other = node.is("Add") && slot < 2 ? node.input(1 - slot) : nullptr;
    const Node* product = other != nullptr ? other->producer() : nullptr;
    if (product == nullptr || !product->is("MatMul") || product->input(1) == nullptr) return false;
    const std::optional<Tensor>& weight = product->input(1)->constant;
    const Value* bias = node.input(slot);
    return weight && weight->rank() == 2 && bias->constant && bias->constant->dims() == Ints{weight->dims()[1]};
  }

  [[nodiscard]] bool is_weight(const Value& value) const {
    const Tensor& tensor = *value.constant;
    if (!is_trainable(tensor.dtype()) || tensor.size() == 0 || reach(&value) == Reach::None) return false;
    if (is_declared_) return value.is_weight;
    if (value.role != Role::Unstated && value.role != Role::State) return value.role == Role::Parameter;
    if (reach(&value) == Reach::Layer) return is_named_parameter(value) || !is_fixed_basis(tensor);
    if (tensor.size() == 1) return value.role == Role::State;
    if (is_mask(value) || is_colour_statistic(value)) return false;
    return is_named_parameter(value) || !(is_looked_up(value) ? is_fixed_basis(tensor) : is_regular_table(tensor));
  }

  [[nodiscard]] Reach reach(const Value* value) const {
    const auto found = reach_.find(value);
    return found == reach_.end() ? Reach::None : found->second;
  }

  void raise(const Value* value, Reach least) {
    Reach& known = reach_[value];
    known = std::max(known, least);
  }

  bool is_declared_;
  std::unordered_set<const Value*> carries_data_;
  std::unordered_map<const Value*, Reach> reach_;
};

}  // namespace

void mark_weights(Model& model) { WeightFinder(model.declares_weights).run(*model.graph); }

bool is_named_parameter(const Value& constant) {
  const std::string_view last = std::string_view(constant.name).substr(constant.name.rfind('.') + 1);
  return constant.role == Role::Parameter || last == "weight" || last == "bias" || last == "gamma" || last == "beta";
}

bool is_quantization(const Node& node) {
  return node.op.starts_with("QLinear") || node.op.starts_with("Dequantize") ||
         is_any(&node, {"QuantizeLinear", "DynamicQuantizeLinear", "ConvInteger", "MatMulInteger",
                        "com.microsoft::DynamicQuantizeLSTM", "nnferry::WithGradient"});
}

bool serves_quantization(const Value& constant) {
  const auto quantizes = [](const Use& use) {
    return is_quantization(*use.node) || is_any(use.node, {"com.microsoft::MatMulNBits", "com.microsoft::QMoE"}) ||
           scales_sums(*use.node, use.slot);
  };
  return std::ranges::any_of(constant.uses(), [&](const Use& use) {
    const Value* picked = use.slot == 0 && is_rearrangement(*use.node) ? use.node->output() : nullptr;
    return quantizes(use) || (picked != nullptr && picked->uses().size() == 1 && quantizes(picked->uses()[0]));
  });
}

}  // namespace nnferry

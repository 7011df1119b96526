#include "nnferry/analysis/precision.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>
#include <span>

#include "nnferry/analysis/junctions.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/weights.h"

namespace nnferry {
namespace {

constexpr double kLargest = 65504;
constexpr double kSmallest = 5e-6;  // Below it, float16 is off by more than half a percent.

bool is_floats(const Value* value) {
  return value != nullptr && value->type.is_tensor() && is_float(value->type.dtype);
}

/// The value of a float constant with one element, unless it is a weight.
std::optional<double> number_in(const Value* value) { return is_floats(value) ? constant_number(value) : std::nullopt; }

/// Reads a float32 tensor piece by piece.
double largest_finite(const Tensor& tensor) {
  constexpr std::int64_t kPiece = 1 << 18;
  float largest = 0;
  std::vector<float> piece;
  for (std::int64_t start = 0; start < tensor.size(); start += kPiece) {
    piece.resize(static_cast<std::size_t>(std::min(kPiece, tensor.size() - start)));
    tensor.bytes()->read(byte_count(DType::Float32, start), std::as_writable_bytes(std::span(piece)));
    for (const float element : piece) largest = std::max(largest, std::isfinite(element) ? std::abs(element) : 0);
  }
  return largest;
}

/// An input that has no say in the type that its node computes in.
bool is_setting(const Node& node, std::size_t slot) {
  if (is_any(&node, {"Shape", "Size", "Range", "EyeLike"})) return true;
  if (is_any(&node, {"Resize", "Upsample", "Dropout", "RoiAlign", "MaxRoiPool", "RotaryEmbedding",
                     "com.microsoft::RotaryEmbedding", "com.microsoft::MRotaryEmbedding"}))
    return slot > 0;
  if (node.is("OneHot")) return slot < 2;
  if (node.is("BatchNormalization")) return slot > 2 && node.attributes.integer("training_mode", 0) == 0;
  if (is(&node, "com.microsoft::MatMulNBits")) return slot == 2 || slot == 3;
  if (is(&node, "com.microsoft::QMoE")) return slot == 3 || slot == 6 || slot == 9;
  return is(&node, "com.microsoft::GroupQueryAttention") && (slot == 7 || slot == 8);
}

/// The slots of the floats that it computes with.
auto operands(const Node& node) {
  return std::views::iota(std::size_t{0}, node.inputs().size()) | std::views::filter([&node](std::size_t slot) {
           return is_floats(node.input(slot)) && !is_setting(node, slot);
         });
}

bool has_weights(const Node& node) {
  return std::ranges::any_of(node.inputs(), [](const Value* input) { return input != nullptr && input->is_weight; });
}

bool is_product(const Node& node) { return is_any(&node, {"MatMul", "Gemm", "Einsum", "Conv", "ConvTranspose"}); }

bool only_moves(const Node& node) {
  return is_rearrangement(node) || picks_from_first_input(node) ||
         is_any(&node, {"Cast", "Where", "Pad", "Trilu", "ConstantOfShape", "OneHot", "EyeLike", "nnferry::Stack"});
}

bool is_elementwise(const Node& node) {
  return is_any(&node,
                {"Add", "Sub", "Mul", "Div", "Neg", "Abs", "Max", "Min", "Clip", "Mod", "Pow", "Reciprocal", "Sum"});
}

/// Thresholds, keys and bits mean nothing once they are rounded.
bool reads_exact_values(const Node& node) {
  const bool has_layer = node.op.starts_with("Linear") || node.op.starts_with("SVM");
  return (node.domain == "ai.onnx.ml" && !has_layer) ||
         is_any(&node, {"BitCast", "TfIdfVectorizer", "NonMaxSuppression"});
}

/// Whether one step in its input's last bit may be a whole turn, index or pixel.
bool reads_phase(const Node& node) {
  return is_any(&node, {"Sin", "Cos", "Floor", "Ceil", "Round", "GridSample"}) ||
         (node.is("Cast") && node.output() != nullptr && is_integer(node.output()->type.dtype));
}

bool is_square(const Node* node) {
  return (is(node, "Pow") && number_in(node->input(1)) == 2) || (is(node, "Mul") && node->input(0) == node->input(1));
}

bool starts_sum_of_squares(const Node& node) {
  if (node.is("ReduceSumSquare")) return true;
  if (!is_square(&node) || node.output() == nullptr) return false;
  return std::ranges::any_of(node.output()->uses(), [](const Use& use) {
    return is_any(use.node, {"ReduceSum", "ReduceMean"}) ||
           (use.node->is("Add") && is_square(use.node->input(1 - use.slot)->producer()));
  });
}

bool brings_into_range(const Node& node) {
  return is_any(&node, {"Softmax", "Hardmax", "Sigmoid", "HardSigmoid", "Tanh", "Erf", "Sin", "Cos", "Sign", "Log",
                        "Log1p", "Attention", "LayerNormalization", "RMSNormalization", "InstanceNormalization",
                        "BatchNormalization", "nnferry::LayerNorm", "nnferry::RMSNorm"});
}

void list_nodes(Graph& graph, std::vector<Node*>& nodes) {
  for (Node& node : graph.nodes()) {
    for (Graph* inner : node.subgraphs()) list_nodes(*inner, nodes);
    nodes.push_back(&node);
  }
}

template <typename Test>
bool any_user(const Node& node, const Test& holds) {
  return std::ranges::any_of(node.outputs(), [&](const Value* output) {
    return is_floats(output) && std::ranges::any_of(output->uses(), holds);
  });
}

}  // namespace

void IdleCasts::see(const Node& node) {
  const Value* input = node.is("Cast") ? node.input(0) : nullptr;
  const auto* to = std::get_if<std::int64_t>(node.attributes.find("to"));
  if (!is_floats(input) || input->type.dtype != DType::Float32 || to == nullptr || node.output() == nullptr) return;
  if (*to != static_cast<std::int64_t>(DType::Float32)) return;
  for (const Use& use : node.output()->uses()) uses_.emplace(use.node->origin, use.slot);
}

bool IdleCasts::is_read_through(const Node& node, std::size_t slot) const {
  // A node that a pass made has other inputs than its origin.
  return node.origin && node.origin->op == node.op && uses_.contains({node.origin, slot});
}

Precision::Precision(Graph& graph, PrecisionOptions options) : options_(std::move(options)) {
  std::vector<Node*> nodes;  // Each after all that it reads, and after the graphs that it holds.
  list_nodes(graph, nodes);
  for (const Value* value : options_.quantized) facts_[value].source = Source::Quantized;
  for (const Node* node : nodes) note_constants(*node);
  for_each_graph(graph, [this](Graph& each) { note_constants(each.sink()); });
  if (options_.type == DType::Float32) find_phases(nodes);
  const auto judge_all = [&] {
    for (Node* node : nodes) node->subgraphs().empty() ? judge(*node) : join_branches(*node);
  };
  judge_all();
  // Only now is it known which casts are of data.
  find_deliberate(nodes);
  if (!deliberate_.empty()) judge_all();
  spare_round_trips(nodes);
  lower_plain(nodes);
}

Precision::Fact Precision::fact(const Value* value) const {
  const auto found = facts_.find(value);
  return found == facts_.end() ? Fact() : found->second;
}

bool Precision::is_lowerable(const Value* value) const {
  return is_floats(value) && value->type.dtype == options_.type;
}

bool Precision::is_huge(const Tensor& number) const {
  if (number.dtype() != options_.type || number.size() != 1) return false;
  const double size = std::abs(number.floats()[0]);
  return size >= kLargest && std::isfinite(size);
}

bool Precision::is_precise(const Value& value) const {
  if (!is_lowerable(&value)) return false;
  if (value.constant) return !value.is_weight;
  return precise_.contains(value.producer()) || joined_.contains(&value) || options_.quantized.contains(&value);
}

Precision::Want Precision::wants(const Node& node, std::size_t slot) const {
  if (!is_lowerable(node.input(slot)) || is_setting(node, slot)) return Want::Either;
  if (precise_ports_.contains({&node, slot})) return Want::Precise;
  if (node.is("Cast") || (is_quantization(node) && node.op != "DynamicQuantizeLSTM")) return Want::Either;
  return is_precise(node) ? Want::Precise : Want::Lowered;
}

bool Precision::is_limit(const Node& node, std::size_t slot) const {
  if (!options_.is_chosen_later || !number_in(node.input(slot)) || !is_huge(*node.input(slot)->constant)) return false;
  if (node.is("Mul")) return number_in(node.input(slot)) < 0 && fact(node.input(1 - slot)).source != Source::Data;
  return is_any(&node, {"Where", "Clip", "Max", "Min", "Pad", "Expand", "Equal"});
}

void Precision::note_constants(const Node& node) {
  for (const Value* input : node.inputs()) {
    // Reading every weight would double the time that a package takes, and they are lowered in any case.
    if (!is_floats(input) || !input->constant || (input->is_weight && options_.is_chosen_later)) continue;
    const auto [entry, is_new] = facts_.try_emplace(input);
    if (!is_new) continue;
    const bool is_number = input->constant->size() <= 1;
    Fact& known = entry->second;
    if (!input->is_weight) known.source = is_number ? Source::Plain : Source::Fixed;
    const double largest = input->type.dtype == DType::Float32 ? largest_finite(*input->constant) : 0;
    if (largest > kLargest) known.range = Range::Huge;
    if (largest > 0 && largest < kSmallest && (is_number || !input->is_weight)) known.range = Range::Squared;
  }
}

/// Whether it can compute in float32 with data that came in the lower type.
bool Precision::can_lift(const Node& node) const {
  if (options_.type != DType::Float32 || !node.subgraphs().empty()) return false;
  const auto is_tensor = [](const Value* value) { return value == nullptr || value->type.is_tensor(); };
  if (!std::ranges::all_of(node.inputs(), is_tensor) || !std::ranges::all_of(node.outputs(), is_tensor)) return false;
  if (!options_.is_chosen_later) return true;
  const bool is_known = node.domain.empty() || node.domain == "nnferry";
  return is_known && node.op != "Attention" && (is_elementwise(node) || !has_weights(node));
}

/// Whether it turns flags into the large negative numbers that hide scores.
bool Precision::makes_mask(const Node& node) const {
  constexpr double kUsualFill = -1e4;
  if (!options_.is_chosen_later) return false;
  if (node.is("ConstantOfShape")) {
    const auto fill = node.attributes.get<Tensor>("value");
    return fill && is_huge(*fill);
  }
  bool has_fill = false;
  for (const std::size_t slot : operands(node)) {
    if (fact(node.input(slot)).source != Source::Plain) return false;
    has_fill = has_fill || number_in(node.input(slot)).value_or(0) <= kUsualFill;
  }
  return has_fill && is_any(&node, {"Where", "Mul", "Expand"});
}

bool Precision::uses_fixed_basis(const Node& node) const {
  if (is_any(&node, {"STFT", "DFT"})) return true;
  return is_product(node) && std::ranges::any_of(std::array{0, 1}, [&](std::size_t slot) {
           return is_floats(node.input(slot)) && node.input(slot)->constant &&
                  fact(node.input(slot)).source == Source::Fixed;
         });
}

Precision::Source Precision::source_of(const Node& node) const {
  if (is_quantization(node)) return Source::Quantized;
  const auto is_opaque = [](const Value* value) {
    return value != nullptr && (!value->type.is_tensor() || value->type.dtype == DType::Undefined);
  };
  const bool is_known = node.domain.empty() || node.domain == "nnferry";
  if (!is_known || std::ranges::any_of(node.inputs(), is_opaque) || std::ranges::any_of(node.outputs(), is_opaque) ||
      makes_mask(node))
    return Source::Data;
  const bool inverts_flags = node.is("Sub") && number_in(node.input(0)) == 1;
  Source source = only_moves(node) || inverts_flags ? Source::Plain : Source::Fixed;
  bool has_positions = node.is("CumSum");
  for (const std::size_t slot : operands(node)) {
    const Source given = fact(node.input(slot)).source;
    source = std::max(source, given);
    has_positions =
        has_positions || given == Source::Phase || (given == Source::Fixed && node.input(slot)->type.rank() != 0);
  }
  if (source < Source::Phase) return source;
  const bool is_sensitive = before_phase_.contains(&node) || before_softmax_.contains(&node);
  return has_positions && is_sensitive && can_lift(node) ? Source::Phase : Source::Data;
}

/// The range of its results, if it is precise. Sets `is_out_of_range` if it must be for the sake of a range.
Precision::Range Precision::range_of(const Node& node, bool& is_out_of_range) const {
  Range range = starts_sum_of_squares(node) ? Range::Squared : Range::Usual;
  is_out_of_range = range != Range::Usual;
  if (uses_fixed_basis(node) && source_of(node) == Source::Data) range = Range::Wide;
  for (const std::size_t slot : operands(node)) {
    const Value* input = node.input(slot);
    Range given = fact(input).range;
    if (given == Range::Wide && has_weights(node)) continue;
    is_out_of_range = is_out_of_range || (given != Range::Usual && !is_limit(node, slot));
    if (given == Range::Squared && input->constant && is_any(&node, {"Mul", "Div"})) {
      given = Range::Wide;  // A tiny factor is no epsilon.
    } else if ((slot > 0 && is_any(&node, {"Div", "Clip"}) && given == Range::Huge) || brings_into_range(node) ||
               (given == Range::Huge && input->constant && is_any(&node, {"Max", "Min"}))) {
      given = Range::Usual;
    } else if (given == Range::Squared) {
      const bool is_averaged =
          is_any(&node, {"Div", "Mul"}) && slot == 0 && fact(node.input(1)).source <= Source::Fixed;
      const bool goes_on = only_moves(node) || is_any(&node, {"Add", "Sub", "Max", "Clip", "ReduceSum", "ReduceMean",
                                                              "Sqrt", "Pow", "Reciprocal"});
      if (!goes_on && !is_averaged) given = Range::Usual;
    }
    range = std::max(range, given);
  }
  const auto fill = node.is("ConstantOfShape") ? node.attributes.get<Tensor>("value") : std::nullopt;
  return fill && is_huge(*fill) ? Range::Huge : range;
}

void Precision::judge(const Node& node) {
  const auto has_floats = [](const Values& values) { return std::ranges::any_of(values, is_floats); };
  if (!has_floats(node.inputs()) && !has_floats(node.outputs())) return;
  const Source source = source_of(node);
  bool is_out_of_range = false;
  const Range range = range_of(node, is_out_of_range);
  const bool is_deliberate = uses_fixed_basis(node) || deliberate_.contains(&node);
  const bool is_lifted = (is_out_of_range || is_deliberate) && can_lift(node);
  if (source == Source::Data && !is_lifted && !(options_.type == DType::Float32 && reads_exact_values(node))) return;
  precise_.insert(&node);
  if (is_product(node) && source != Source::Quantized) exact_products_.insert(&node);
  for (const Value* output : node.outputs()) {
    if (is_floats(output) && !options_.quantized.contains(output)) facts_[output] = {source, range};
  }
}

/// Quantized numbers pass through all control flow as they are, and so does what both branches make of tables. Other
/// values are lowered on their way in and out.
void Precision::join_branches(Node& node) {
  for (const Junction& junction : control_junctions(node)) {
    Fact joined{Source::Plain};
    for (const Use& source : junction.sources) {
      const Fact given = fact(source.node->input(source.slot));
      joined = {std::max(joined.source, given.source), std::max(joined.range, given.range)};
    }
    const auto is_quantized = [this](const Value* result) { return options_.quantized.contains(result); };
    const bool is_fixed = node.is("If") && joined.source != Source::Plain && joined.source != Source::Data;
    const bool stays_huge = !options_.is_chosen_later && joined.range == Range::Huge;
    if (!is_fixed && !stays_huge && std::ranges::none_of(junction.results, is_quantized)) continue;
    for (const Use& source : junction.sources) precise_ports_.emplace(source.node, source.slot);
    for (const Value* result : junction.results) {
      joined_.insert(result);
      if (result != nullptr && !is_quantized(result)) facts_[result] = joined;
    }
  }
}

void Precision::find_phases(const std::vector<Node*>& nodes) {
  for (const Node* node : nodes | std::views::reverse) {
    const auto leads_on = [this](const Use& use) {
      return before_phase_.contains(use.node) && (!use.node->is("GridSample") || use.slot == 1);
    };
    if (reads_phase(*node) ||
        (!before_phase_.empty() && any_user(*node, leads_on) &&
         (is_elementwise(*node) || only_moves(*node) || is_any(node, {"CumSum", "Resize", "MatMul", "Einsum"}))))
      before_phase_.insert(node);
    // A softmax reads differences, and a bias that grows with the position would swallow the scores.
    const auto is_scores = [this](const Use& use) { return before_softmax_.contains(use.node); };
    const bool shifts = is_any(node, {"Add", "Sub", "Where"}) || is_rearrangement(*node);
    if (node->is("Softmax") || (shifts && !before_softmax_.empty() && any_user(*node, is_scores)))
      before_softmax_.insert(node);
  }
}

/// A cast of data opens a stretch, and the next cast or layer ends it. One kernel alone computes in float32 anyway.
void Precision::find_deliberate(const std::vector<Node*>& nodes) {
  std::unordered_map<const Node*, int> steps_before;  // Of arithmetic in its stretch, with its own.
  const auto continues = [&](const Node& node, std::size_t slot) {
    return steps_before.contains(node.input(slot)->producer()) && !options_.idle_casts.is_read_through(node, slot);
  };
  for (const Node* node : nodes) {
    std::optional<int> steps;
    bool has_lowered = false;
    for (const std::size_t slot : operands(*node)) {
      const Value* input = node->input(slot);
      if (fact(input).source != Source::Data) continue;
      if (continues(*node, slot)) {
        steps = std::max(steps.value_or(0), steps_before[input->producer()]);
      } else if (options_.idle_casts.is_read_through(*node, slot) && !steps_before.contains(input->producer())) {
        steps = steps.value_or(0);
      } else {
        has_lowered = has_lowered || !input->is_weight;
      }
    }
    // Many casts only move a tensor to a device. A residual sum would carry one of those through the whole model.
    if (steps && can_lift(*node) && !(has_lowered && (is_product(*node) || node->is("Add"))))
      steps_before[node] = *steps + (only_moves(*node) ? 0 : 1);
  }
  for (const Node* node : nodes | std::views::reverse) {
    const auto found = steps_before.find(node);
    const auto is_kept = [&](const Use& use) {
      return deliberate_.contains(use.node) && continues(*use.node, use.slot);
    };
    if (found != steps_before.end() && (found->second > 1 || any_user(*node, is_kept))) deliberate_.insert(node);
  }
}

/// What is only moved about between two precise nodes stays precise.
void Precision::spare_round_trips(const std::vector<Node*>& nodes) {
  std::unordered_set<const Node*> movers;
  for (const Node* node : nodes) {
    const auto is_kept = [&](std::size_t slot) {
      return is_precise(*node->input(slot)) || movers.contains(node->input(slot)->producer());
    };
    if (!is_precise(*node) && is_lowerable(node->input(0)) && is_rearrangement(*node) &&
        std::ranges::all_of(operands(*node), is_kept))
      movers.insert(node);
  }
  for (const Node* node : nodes | std::views::reverse) {
    const auto needs_it = [this](const Use& use) { return wants(*use.node, use.slot) == Want::Precise; };
    if (movers.contains(node) && any_user(*node, needs_it)) precise_.insert(node);
  }
}

void Precision::lower_plain(const std::vector<Node*>& nodes) {
  if (!options_.is_chosen_later) return;
  for (const Node* node : nodes | std::views::reverse) {
    if (!is_precise(*node) || !is_lowerable(node->output()) || fact(node->output()).source != Source::Plain) continue;
    const auto needs_it = [this](const Use& use) {
      return wants(*use.node, use.slot) != Want::Lowered && !is_any(use.node, {"Shape", "Size"});
    };
    if (fact(node->output()).range == Range::Usual && !any_user(*node, needs_it)) precise_.erase(node);
  }
}

}  // namespace nnferry

#include "nnferry/analysis/axis_flow.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/resize_shape.h"
#include "nnferry/analysis/symbols.h"

namespace nnferry {
namespace {

using Flow = std::optional<Ints>;

/// One input of a node.
struct Operand {
  const Node& node;
  std::size_t slot;
  std::int64_t rank;
  std::int64_t result_rank;

  [[nodiscard]] std::int64_t axis(std::int64_t fallback) const {
    return normalize_axis(node.attributes.integer("axis", fallback), *node.input(0)->type.rank());
  }
  [[nodiscard]] Ints mixed() const { return Ints(rank, kMixed); }  // NOLINT(modernize-return-braced-init-list)
  /// Each axis stays where it is, but these.
  [[nodiscard]] Ints except(const Ints& axes) const {
    Ints flow = iota(rank);
    for (const std::int64_t each : axes) flow[normalize_axis(each, rank)] = kMixed;
    return flow;
  }
  /// These axes go, and the others close up.
  [[nodiscard]] Ints without(const Ints& axes) const {
    Ints flow = except(axes);
    for (std::int64_t next = 0; std::int64_t& each : flow) each = each == kMixed ? kMixed : next++;
    return flow;
  }
  /// The first `count` axes stay.
  [[nodiscard]] Ints leading(std::int64_t count) const {
    Ints flow = mixed();
    std::iota(flow.begin(), flow.begin() + std::clamp<std::int64_t>(count, 0, rank), 0);
    return flow;
  }
};

Flow elementwise(const Operand& x) {
  Ints flow(x.rank);
  std::iota(flow.begin(), flow.end(), x.result_rank - x.rank);
  return flow;
}

/// The other inputs are settings or weights.
template <Flow (*Rule)(const Operand&)>
Flow of_first(const Operand& x) {
  return x.slot == 0 ? Rule(x) : x.mixed();
}

Flow per_sample(const Operand& x) { return x.leading(1); }

Flow batch_normalization(const Operand& x) {
  return x.node.attributes.integer("training_mode", 0) == 0 ? x.except({1}) : x.mixed();
}

Flow quantization(const Operand& x) {
  const bool is_uniform = small_dims(x.node.input(1), 1).has_value();
  return x.node.input(1)->type.rank() > 1 ? x.mixed() : x.except(is_uniform ? Ints{} : Ints{x.axis(1)});
}

Flow along_last(const Operand& x) { return x.except({x.axis(-1)}); }
Flow along_first(const Operand& x) { return x.except({x.axis(0)}); }
Flow trailing(const Operand& x) { return x.leading(x.axis(-1)); }
Flow of_matrices(const Operand& x) { return x.leading(x.rank - 2); }

Flow along_listed(const Operand& x) {
  const std::optional<Ints> axes = constant_ints(x.node.input(1));
  return axes ? x.except(*axes) : x.mixed();
}

Flow reduction(const Operand& x) {
  const bool is_arg = x.node.op.starts_with("Arg");
  const std::optional<Ints> axes = is_arg ? Ints{x.axis(0)} : constant_ints(x.node.input(1));
  if (!axes || axes->empty()) return x.mixed();
  return x.result_rank == x.rank ? x.except(*axes) : x.without(*axes);
}

Flow squeeze(const Operand& x) {
  Ints axes = constant_ints(x.node.input(1)).value_or(Ints{});
  for (std::int64_t axis = 0; x.node.input(1) == nullptr && axis < x.rank; ++axis) {
    if ((*x.node.input(0)->type.shape)[axis] == 1) axes.push_back(axis);
  }
  return x.rank - std::ssize(axes) == x.result_rank ? x.without(axes) : x.mixed();
}

Flow unsqueeze(const Operand& x) {
  Ints flow = iota(x.result_rank);
  for (const std::int64_t axis : constant_ints(x.node.input(1)).value_or(Ints{}))
    std::erase(flow, normalize_axis(axis, x.result_rank));
  return std::ssize(flow) == x.rank ? flow : x.mixed();
}

Flow transpose(const Operand& x) {
  Ints flow(x.rank);
  for (std::int64_t place = 0; const std::int64_t axis : permutation_of(x.node, x.rank)) flow[axis] = place++;
  return flow;
}

Flow slice(const Operand& x) {
  const std::optional<Ints> axes = slice_axes(x.node);
  if (!axes) return x.mixed();
  const std::optional<Ints> steps = x.node.input(4) != nullptr ? constant_ints(x.node.input(4)) : Ints(axes->size(), 1);
  if (steps && steps->size() != axes->size()) fail("its axes and steps differ in length");
  Ints stepped;
  for (std::size_t i = 0; i < axes->size(); ++i) {
    if (!steps || (*steps)[i] != 1) stepped.push_back((*axes)[i]);
  }
  return x.except(stepped);
}

Flow pad(const Operand& x) {
  const std::optional<Shape> pads = elements_of(x.node.input(1));
  const std::optional<Ints> axes = x.node.input(3) != nullptr ? constant_ints(x.node.input(3)) : iota(x.rank);
  if (!pads || !axes || pads->size() != 2 * axes->size()) return x.mixed();
  Ints padded;
  for (std::size_t i = 0; i < pads->size(); ++i) {
    if ((*pads)[i] != 0) padded.push_back((*axes)[i % axes->size()]);
  }
  return x.except(padded);
}

Flow resize(const Operand& x) {
  const Attributes& attributes = x.node.attributes;
  const Ints axes = resize_axes(x.node, x.rank);
  if (attributes.text("keep_aspect_ratio_policy", "stretch") != "stretch" ||
      attributes.text("coordinate_transformation_mode", "") == "tf_crop_and_resize") {
    return x.except(axes);
  }
  const Value* scales = x.node.input(2);
  if (scales == nullptr || small_dims(scales, 0)) return iota(x.rank);
  if (!scales->constant || scales->constant->size() != std::ssize(axes)) return x.except(axes);
  Ints scaled;
  for (std::size_t i = 0; const double scale : scales->constant->floats()) {
    if (scale != 1) scaled.push_back(axes[i]);
    ++i;
  }
  return x.except(scaled);
}

Flow gather(const Operand& x) {
  const std::int64_t axis = x.axis(0);
  Ints flow = iota(x.rank);
  for (std::int64_t& each : flow) {
    if (x.slot == 1) {
      each += axis;
    } else if (each >= axis) {
      each = each == axis ? kMixed : each + x.result_rank - x.rank;
    }
  }
  return flow;
}

Flow gather_elements(const Operand& x) { return x.slot == 0 ? along_first(x) : iota(x.rank); }

Flow gather_nd(const Operand& x) {
  return x.leading(x.slot == 0 ? x.node.attributes.integer("batch_dims", 0) : x.rank - 1);
}

Flow one_hot(const Operand& x) {
  Ints flow = iota(x.result_rank);
  std::erase(flow, normalize_axis(x.node.attributes.integer("axis", -1), x.result_rank));
  return flow;
}

Flow matrix_product(const Operand& x) {
  const std::size_t second = x.node.is("QLinearMatMul") ? 3 : 1;
  if ((x.slot != 0 && x.slot != second) || x.rank < 2) return x.mixed();
  const std::optional<std::int64_t> other = x.node.input(second - x.slot)->type.rank();
  if (!other) return std::nullopt;
  const std::int64_t summed = x.slot == 0 ? x.rank - 1 : x.rank - 2;
  if (other == 1) return x.without({summed});
  Ints flow = *elementwise(x);
  flow[summed] = kMixed;
  return flow;
}

Flow gemm(const Operand& x) {
  if (x.slot == 2) return elementwise(x);
  Ints flow = x.slot == 0 ? Ints{0, kMixed} : Ints{kMixed, 1};
  if (x.node.attributes.integer(x.slot == 0 ? "transA" : "transB", 0) != 0) std::ranges::reverse(flow);
  return x.rank == 2 ? flow : x.mixed();
}

/// A term of an equation, with a label for each axis that `...` stands for.
std::string spelled_out(std::string term, std::int64_t rank) {
  const std::size_t dots = term.find("...");
  if (dots == std::string::npos) return term;
  term.erase(dots, 3);
  for (char label = 0; std::ssize(term) < rank; ++label) term.insert(dots, 1, label);
  return term;
}

Flow einsum(const Operand& x) {
  std::string equation = x.node.attributes.text("equation", "");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  if (arrow == std::string::npos) return std::nullopt;
  std::size_t start = 0;
  for (std::size_t slot = 0; slot < x.slot; ++slot) start = equation.find(',', start) + 1;
  const std::string term = spelled_out(equation.substr(start, equation.find_first_of(",-", start) - start), x.rank);
  const std::string result = spelled_out(equation.substr(arrow + 2), x.result_rank);
  if (std::ssize(term) != x.rank || std::ssize(result) != x.result_rank) return std::nullopt;
  Ints flow;
  for (const char label : term) {
    const bool stays = std::ranges::count(term, label) == 1 && std::ranges::count(result, label) == 1;
    flow.push_back(stays ? static_cast<std::int64_t>(result.find(label)) : kMixed);
  }
  return flow;
}

Flow recurrent(const Operand& x) {
  const bool is_batch_first = x.node.attributes.integer("layout", 0) != 0;
  const std::int64_t batch = is_batch_first ? 0 : 2;
  Ints flow = x.mixed();
  if (x.slot == 4 && x.rank == 1) flow[0] = batch;
  if ((x.slot == 0 || x.slot == 5 || x.slot == 6) && x.rank == 3) flow[is_batch_first ? 0 : 1] = batch;
  return flow;
}

Flow attention(const Operand& x) { return x.leading(x.slot == 3 && x.rank < 4 ? 0 : 1); }
Flow rotary_embedding(const Operand& x) { return x.leading(x.slot == 3 || x.rank > 2 ? 1 : 0); }

using Rule = Flow (*)(const Operand&);

const std::unordered_map<std::string_view, Rule>& rules() {
  static const auto kRules = [] {
    std::unordered_map<std::string_view, Rule> table;
    const auto add = [&](Rule rule, std::initializer_list<std::string_view> ops) {
      for (const std::string_view op : ops) table[op] = rule;
    };
    add(elementwise, {"Add",      "Sub",        "Mul",         "Div",       "Pow",
                      "Mod",      "Max",        "Min",         "Sum",       "Mean",
                      "Where",    "PRelu",      "And",         "Or",        "Xor",
                      "Equal",    "Less",       "LessOrEqual", "Greater",   "GreaterOrEqual",
                      "BitShift", "BitwiseAnd", "BitwiseOr",   "BitwiseXor"});
    add(of_first<elementwise>, {"Abs",
                                "Neg",
                                "Not",
                                "BitwiseNot",
                                "Sign",
                                "Floor",
                                "Ceil",
                                "Round",
                                "Sqrt",
                                "Reciprocal",
                                "Exp",
                                "Log",
                                "Erf",
                                "Sin",
                                "Cos",
                                "Tan",
                                "Asin",
                                "Acos",
                                "Atan",
                                "Sinh",
                                "Cosh",
                                "Tanh",
                                "Asinh",
                                "Acosh",
                                "Atanh",
                                "IsNaN",
                                "IsInf",
                                "Cast",
                                "Clip",
                                "Relu",
                                "LeakyRelu",
                                "ThresholdedRelu",
                                "Elu",
                                "Selu",
                                "Celu",
                                "Gelu",
                                "Swish",
                                "Mish",
                                "Sigmoid",
                                "HardSigmoid",
                                "HardSwish",
                                "Softplus",
                                "Softsign",
                                "Shrink",
                                "Dropout",
                                "Bernoulli",
                                "RandomNormalLike",
                                "RandomUniformLike",
                                "Expand",
                                "Tile"});
    add(of_first<per_sample>, {"Conv", "ConvTranspose", "ConvInteger", "QLinearConv", "AveragePool", "MaxPool",
                               "LpPool", "GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool", "InstanceNormalization",
                               "GroupNormalization", "LRN", "DepthToSpace", "SpaceToDepth", "Col2Im", "STFT"});
    add(per_sample, {"GridSample"});
    add(of_first<batch_normalization>, {"BatchNormalization"});
    add(of_first<quantization>, {"QuantizeLinear", "DequantizeLinear"});
    add(of_first<along_last>, {"Softmax", "LogSoftmax", "Hardmax", "LpNormalization", "TopK"});
    add(of_first<along_first>, {"Split"});
    add(along_first, {"Concat", "ScatterElements"});
    add(of_first<along_listed>, {"CumSum"});
    add(of_first<trailing>, {"LayerNormalization", "RMSNormalization"});
    add(of_first<of_matrices>, {"Trilu", "Det"});
    add(of_first<reduction>, {"ArgMax", "ArgMin", "ReduceSum", "ReduceMean", "ReduceProd", "ReduceMax", "ReduceMin",
                              "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp", "ReduceSumSquare"});
    add(of_first<squeeze>, {"Squeeze"});
    add(of_first<unsqueeze>, {"Unsqueeze"});
    add(transpose, {"Transpose"});
    add(of_first<slice>, {"Slice"});
    add(of_first<pad>, {"Pad"});
    add(of_first<resize>, {"Resize"});
    add(gather, {"Gather"});
    add(gather_elements, {"GatherElements"});
    add(gather_nd, {"GatherND"});
    add(of_first<one_hot>, {"OneHot"});
    add(matrix_product, {"MatMul", "MatMulInteger", "QLinearMatMul"});
    add(gemm, {"Gemm"});
    add(einsum, {"Einsum"});
    add(recurrent, {"LSTM", "GRU", "RNN"});
    add(attention, {"Attention"});
    add(rotary_embedding, {"RotaryEmbedding"});
    return table;
  }();
  return kRules;
}

Rule rule_of(const Node& node) {
  const auto found = node.domain.empty() ? rules().find(node.op) : rules().end();
  return found == rules().end() ? nullptr : found->second;
}

}  // namespace

std::optional<Ints> axis_flow(const Node& node, std::size_t slot) {
  const Rule rule = rule_of(node);
  if (rule == nullptr || !node.input(0)->type.shape || !node.input(slot)->type.shape) return std::nullopt;
  // Only a recurrent layer may omit its first output.
  const std::optional<std::int64_t> result_rank = node.output() != nullptr ? node.output()->type.rank() : 4;
  return result_rank ? rule({node, slot, *node.input(slot)->type.rank(), *result_rank}) : std::nullopt;
}

bool broadcasts(const Node& node, std::size_t slot) {
  const Rule rule = rule_of(node);
  return rule == elementwise || rule == matrix_product || node.is("Expand") || (node.is("Gemm") && slot == 2) ||
         (node.is("Attention") && slot == 3);
}

}  // namespace nnferry

#include "nnferry/passes/opset/types.h"

#include <algorithm>
#include <array>
#include <set>

#include "nnferry/graph/views.h"
#include "nnferry/passes/opset/rewriting.h"
#include "nnferry/schema/signature.h"

namespace nnferry::opset {
namespace {

bool is_one_of(const Node& node, const std::set<std::string_view>& ops) { return ops.contains(node.op); }

/// Whether each result is one of its inputs' elements, or depends only on how they compare.
bool only_selects(const Node& node) {
  static const std::set<std::string_view> kOps{
      "ArgMax",         "ArgMin",          "Clip",         "Compress",  "Concat",    "DepthToSpace", "Equal",
      "Expand",         "Flatten",         "Gather",       "GatherND",  "Greater",   "IsInf",        "GatherElements",
      "GreaterOrEqual", "Identity",        "IsNaN",        "Less",      "Max",       "MaxPool",      "Min",
      "LessOrEqual",    "NonZero",         "Pad",          "Relu",      "ReduceMax", "ReduceMin",    "Reshape",
      "Shape",          "ReverseSequence", "Size",         "Slice",     "Split",     "Squeeze",      "Tile",
      "TopK",           "Unique",          "SpaceToDepth", "Transpose", "Trilu",     "Unsqueeze",    "Where"};
  return is_one_of(node, kOps);
}

/// Whether integers wrap to the same result when it computes in wider ones.
bool wraps_alike(const Node& node) {
  static const std::set<std::string_view> kOps{"Abs",       "Add", "CumSum",         "Div", "Mul", "Neg",
                                               "ScatterND", "Sub", "ScatterElements"};
  return is_one_of(node, kOps);
}

/// Whether it is defined on real numbers, so that integers were always converted.
bool computes_in_floats(const Node& node) {
  static const std::set<std::string_view> kOps{"Erf", "ReduceLogSum", "ReduceLogSumExp"};
  return is_one_of(node, kOps);
}

/// Whether the width of its floats is part of what it means, or is fixed by an attribute or a graph.
bool depends_on_width(const Node& node) {
  static const std::set<std::string_view> kOps{"BitCast", "Cast", "CastLike", "QLinearMatMul", "QuantizeLinear"};
  return is_one_of(node, kOps) || !node.subgraphs().empty();
}

/// How many binary digits of a magnitude the type holds.
int digits(DType dtype) {
  if (dtype == DType::Float32) return 24;
  if (dtype == DType::Float64) return 53;
  if (dtype == DType::Bool) return 1;
  return bit_width(dtype) - (is_unsigned(dtype) ? 0 : 1);
}

/// Sizes, and constants as small as sizes are, fit float64.
bool holds_sizes(const Value& value) {
  constexpr std::int64_t kLargest = std::int64_t{1} << 53;
  const auto is_small = [](std::int64_t number) { return number > -kLargest && number < kLargest; };
  if (value.constant && value.constant->size() == 1 && value.type.dtype == DType::Int64)
    return is_small(value.constant->ints().front());
  return value.elements && std::ranges::all_of(*value.elements, [&](const Dim& dim) {
           return dim.is_static() ? is_small(dim.value().value_or(0)) : dim.at_least(0);
         });
}

bool is_exact(const Node& node, const Value& value, DType to) {
  const DType from = value.type.dtype;
  if (from == to) return true;
  if (is_float(from))
    return is_float(to) && bit_width(to) > bit_width(from) && (is_trainable(from) || only_selects(node));
  if (from != DType::Bool && !is_integer(from)) return false;
  if (to == DType::Float64 && (computes_in_floats(node) || (only_selects(node) && holds_sizes(value)))) return true;
  if (digits(to) < digits(from) || (is_unsigned(to) && from != DType::Bool)) return false;
  return only_selects(node) || (is_integer(to) && from != DType::Bool && wraps_alike(node));
}

DType stand_in(const Node& node, const schema::TypeGroup& group, const Values& values, const Type& lacking,
               bool allow_lossy) {
  const auto is_allowed = [&](DType dtype) { return group.allows(Type::tensor(dtype)); };
  const bool can_cast = !group.inputs.empty() && lacking.is_tensor() && !depends_on_width(node);
  for (const DType to : {DType::UInt8, DType::Int32, DType::Int64, DType::Float32, DType::Float64}) {
    const auto keeps = [&](std::size_t slot) { return is_exact(node, *node.input(slot), to); };
    if (can_cast && is_allowed(to) && std::ranges::all_of(group.inputs, keeps)) return to;
  }
  const auto is_number = [](const Value* value) {
    return is_float(value->type.dtype) || is_integer(value->type.dtype);
  };
  const std::string problem =
      fmt::format("{} takes no {} in opset {}", node.op, lacking.without_shape().to_string(), node.version);
  for (const DType to : {DType::Float64, DType::Float32}) {
    if (!can_cast || !is_allowed(to) || !std::ranges::all_of(values, is_number)) continue;
    if (allow_lossy) return to;
    fail("{}, and {} may round it (--allow-lossy-casts permits that)", problem, name_of(to));
  }
  fail("{}", problem);
}

/// Stored integers of 2 or 4 bits are the same numbers in 8.
void widen_packed(Node& node, const schema::TypeGroup& group) {
  const auto reads_numbers = [](const Use& use) { return is_any(use.node, {"DequantizeLinear", "Cast"}); };
  for (const std::size_t slot : group.inputs) {
    Value& input = *node.input(slot);
    const DType dtype = input.type.dtype;
    if (!input.constant || input.producer() != nullptr || !is_packed(dtype) || !is_integer(dtype) ||
        group.allows(input.type) || !std::ranges::all_of(input.uses(), reads_numbers))
      continue;
    input.constant = view::cast(*input.constant, is_unsigned(dtype) ? DType::UInt8 : DType::Int8);
    input.type = Type::of(*input.constant);
  }
}

bool cast_group(Node& node, const schema::TypeGroup& group, bool allow_lossy) {
  widen_packed(node, group);
  Values values;
  for (const std::size_t slot : group.inputs) values.push_back(node.input(slot));
  for (const std::size_t slot : group.outputs) values.push_back(node.output(slot));
  const DType first = values.front()->type.dtype;
  const auto lacking = std::ranges::find_if(values, [&](const Value* value) {
    const DType dtype = value->type.dtype;
    return !group.allows(value->type) || (dtype != first && dtype != DType::Undefined && first != DType::Undefined);
  });
  if (lacking == values.end()) return false;

  const DType to = stand_in(node, group, values, (*lacking)->type, allow_lossy);
  const DType given = dtype_of(values.front());
  Builder before(node);
  for (const std::size_t slot : group.inputs) node.set_input(slot, before.cast(node.input(slot), to));
  for (const std::size_t slot : group.outputs) {
    const DType own = node.output(slot)->type.dtype;
    if (own == to) continue;
    postprocess(node, slot,
                [&](Builder& b, Value* wide) { return b.cast(wide, own != DType::Undefined ? own : given); });
  }
  return true;
}

}  // namespace

bool cast_around(Node& node, bool allow_lossy) {
  bool changed = false;
  for (const schema::TypeGroup& group : schema::type_groups(node)) changed |= cast_group(node, group, allow_lossy);
  return changed;
}

}  // namespace nnferry::opset

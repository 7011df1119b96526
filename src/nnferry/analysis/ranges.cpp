#include "nnferry/analysis/ranges.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/element.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"

namespace nnferry {
namespace {

constexpr int kDeepest = 24;
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Range kAnything{-kInfinity, kInfinity, true};
/// No memory holds more elements.
constexpr Range kElementCount{0, 0x1p56};

bool is_finite(const Range& range) { return !range.may_be_nan && std::isfinite(range.low - range.high); }

Range united(const Range& a, const Range& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), a.may_be_nan || b.may_be_nan};
}

Range negated(const Range& a) { return {-a.high, -a.low, a.may_be_nan}; }

Range sum(const Range& a, const Range& b) {
  const bool cancels = (a.low == -kInfinity && b.high == kInfinity) || (a.high == kInfinity && b.low == -kInfinity);
  return cancels ? kAnything : Range{a.low + b.low, a.high + b.high, a.may_be_nan || b.may_be_nan};
}

Range multiplied(const Range& a, const Range& b) {
  const auto has_zero = [](const Range& each) { return each.low <= 0 && each.high >= 0; };
  if ((!is_finite(a) && has_zero(b)) || (!is_finite(b) && has_zero(a))) return kAnything;
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {low, high, a.may_be_nan || b.may_be_nan};
}

double magnitude(const Range& a) { return std::max(-a.low, a.high); }

Range quotient(const Range& a, const Range& b, bool is_whole) {
  if (is_whole) return {a.low >= 0 && b.low >= 0 ? 0 : -magnitude(a), magnitude(a)};
  return is_finite(b) && (b.low > 0 || b.high < 0) ? multiplied(a, {1 / b.high, 1 / b.low}) : kAnything;
}

Range of_constant(const Tensor& tensor) {
  Range found{kInfinity, -kInfinity};
  const bool is_read = all_elements(tensor, [&](std::int64_t, double each) {
    found = united(found, {each, each});
    return !std::isnan(each);
  });
  if (!is_read) return kAnything;
  return tensor.size() == 0 ? Range{0, 0} : found;
}

/// What is left of a range once its numbers are stored in a type.
Range stored_as(Range range, DType dtype) {
  if (std::isnan(range.low) || std::isnan(range.high)) return Range::of(dtype);
  if (!is_trainable(dtype)) return !is_float(dtype) && range.fits(dtype) ? range : Range::of(dtype);
  for (double* end : {&range.low, &range.high}) *end = rounded(dtype, *end);
  return range;
}

bool is_size_operand(const Use& use) {
  if (use.node->is("ConstantOfShape")) return true;
  return use.node->is("Resize") ? use.slot == 3 : use.slot == 1 && is_any(use.node, {"Reshape", "Expand", "Tile"});
}

bool is_only_a_size(const Value& value, int& budget) {
  return std::ranges::all_of(value.uses(), [&](const Use& use) {
    if (is_size_operand(use)) return true;
    const Node& user = *use.node;
    const bool passes_on = is_any(&user, {"Add", "Sub", "Mul", "Cast", "Concat", "ReduceProd"}) ||
                           (use.slot == 0 && is_rearrangement(user));
    const Value* result = user.outputs().size() == 1 ? user.output() : nullptr;
    if (!passes_on || result == nullptr || --budget < 0) return false;
    // The walk has not typed it yet.
    const DType dtype = user.is("Cast") ? dtype_from_code(user.attributes.integer("to", 0)) : DType::Int64;
    return (dtype == DType::Int64 || dtype == DType::Int32) && is_only_a_size(*result, budget);
  });
}

/// Whether the value holds sizes of one tensor, each at most once.
bool is_one_shape(const Value& value) {
  const Node* node = value.producer();
  if (is_any(node, {"Slice", "Cast"})) node = node->input(0)->producer();
  return is(node, "Shape");
}

}  // namespace

bool all_elements(const Tensor& tensor, const std::function<bool(std::int64_t, double)>& test) {
  const DType dtype = tensor.dtype();
  if (!is_trainable(dtype) && dtype != DType::Bool && (!is_integer(dtype) || is_packed(dtype))) return false;
  const Tensor flat = tensor.reshaped({tensor.size()});
  for (std::int64_t index = 0, step = 64; index < flat.size(); step = std::min<std::int64_t>(step * 4, 65536)) {
    for (const double each : view::slice(flat, 0, index, std::min(index + step, flat.size())).floats()) {
      if (!test(index++, each)) return false;
    }
  }
  return true;
}

Range Range::of(DType dtype) {
  if (dtype == DType::Bool) return {0, 1};
  if (!is_integer(dtype)) return kAnything;
  const double count = std::ldexp(1.0, bit_width(dtype));
  return is_unsigned(dtype) ? Range{0, count - 1} : Range{-count / 2, (count / 2) - 1};
}

bool Range::fits(DType dtype) const {
  if (is_trainable(dtype)) return !may_be_nan && std::isfinite(rounded(dtype, magnitude(*this)));
  const Range all = of(dtype);
  // Near the ends of 64 bits, a double cannot tell.
  return !may_be_nan && low >= all.low && high <= all.high && magnitude(*this) < 0x1p63 * (1 - 1e-9);
}

Range Ranges::of(const Value& value, int depth) {
  if (const auto known = known_.find(&value); known != known_.end()) return known->second;
  Range found = kAnything;
  if (value.constant) {
    found = of_constant(*value.constant);
  } else if (value.producer() != nullptr && value.type.dtype != DType::Bool && depth < kDeepest) {
    found = exact(*value.producer(), depth + 1);
  }
  return known_[&value] = stored_as(found, value.type.dtype);
}

Range Ranges::exact(const Node& node, int depth) {
  if (!node.domain.empty() || node.input(0) == nullptr || node.output() == nullptr) return kAnything;
  if (is_any(&node, {"Shape", "SequenceLength"})) return {0, static_cast<double>(limits::kAxis - 1)};
  if (node.is("Size") || (node.is("ReduceProd") && is_one_shape(*node.input(0)))) return kElementCount;
  if (node.is("ConstantOfShape")) {
    const std::optional<Tensor> fill = node.attributes.get<Tensor>("value");
    return fill ? of_constant(*fill) : Range{0, 0};
  }
  const auto operand = [&](std::size_t slot) { return of(node.required_input(slot), depth); };
  if (is_any(&node, {"Where", "Concat", "Max", "Min"})) {
    Range all = operand(node.inputs().size() - 1);
    for (std::size_t slot = node.is("Where") ? 1 : 0; slot < node.inputs().size(); ++slot)
      all = united(all, operand(slot));
    return all;
  }
  const bool is_whole = !is_float(node.output()->type.dtype);
  if (node.is("Cast") && is_whole && is_float(node.input(0)->type.dtype)) {
    const Range a = operand(0);
    return {std::trunc(a.low), std::trunc(a.high), a.may_be_nan};
  }
  if (node.is("Cast") || picks_from_first_input(node)) return operand(0);
  if (node.is("Range")) return united(operand(0), operand(1));
  if (node.is("Trilu")) return united(operand(0), {0, 0});
  if (node.is("Neg")) return negated(operand(0));
  if (node.is("Add")) return sum(operand(0), operand(1));
  if (node.is("Sub")) return sum(operand(0), negated(operand(1)));
  if (node.is("Mul")) return multiplied(operand(0), operand(1));
  if (node.is("Div")) return quotient(operand(0), operand(1), is_whole);
  if (node.is("Mod") && is_whole) return {-magnitude(operand(1)), magnitude(operand(1))};
  if (!is_any(&node, {"Abs", "Floor", "Ceil", "Sqrt", "Sigmoid", "Tanh", "Sin", "Cos"})) return kAnything;
  const Range a = operand(0);
  if (node.is("Abs")) return {0, magnitude(a), a.may_be_nan};
  if (node.is("Floor") || node.is("Ceil")) return {std::floor(a.low), std::ceil(a.high), a.may_be_nan};
  if (node.is("Sqrt")) return a.low >= 0 ? Range{std::sqrt(a.low), std::sqrt(a.high), a.may_be_nan} : kAnything;
  return {-1, 1, !is_finite(a)};
}

bool Ranges::may_wrap(const Node& node) {
  if (!is_any(&node, {"Add", "Sub", "Mul", "Neg", "Abs", "ReduceProd", "Cast"})) return false;
  const DType from = node.required_input(0).type.dtype;
  const DType to = node.output()->type.dtype;
  if (!is_integer(from) || !is_integer(to)) return false;
  if (node.is("Cast") && is_unsigned(from) == is_unsigned(to) && bit_width(from) <= bit_width(to)) return false;
  int budget = 64;
  return !exact(node, 0).fits(to) && !is_only_a_size(*node.output(), budget);
}

}  // namespace nnferry

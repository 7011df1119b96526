#include "nnferry/passes/idioms/facts.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/graph/element.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/idioms/pattern.h"

namespace nnferry::idioms {
namespace {

constexpr int kDeepest = 24;
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double first_element(const Tensor& tensor) {
  double first = NAN;
  all_elements(tensor, [&](std::int64_t, double each) {
    first = each;
    return false;
  });
  return first;
}

/// One element of an elementwise operator's result. NaN for an operator that is not followed.
double calculate(const Node& node, const Floats& x) {
  const DType dtype = node.output()->type.dtype;
  double y = NAN;
  if (node.is("Cast")) y = dtype == DType::Bool ? static_cast<double>(x[0] != 0) : x[0];
  if (node.is("Not")) y = 1 - x[0];
  if (node.is("Neg")) y = -x[0];
  if (node.is("And") || node.is("Mul")) y = x[0] * x[1];
  if (node.is("Add")) y = x[0] + x[1];
  if (node.is("Sub")) y = x[0] - x[1];
  if (node.is("Equal")) y = static_cast<double>(x[0] == x[1]);
  if (node.is("Where")) y = x[0] != 0 ? x[1] : x[2];
  if (!is_trainable(dtype)) return y == 0 || y == 1 ? y : NAN;
  return rounded(dtype, y);
}

bool is_calculated(const Node& node) {
  return is_any(&node, {"Cast", "Not", "Neg", "And", "Mul", "Add", "Sub", "Equal", "Where"});
}

std::optional<double> uniform(const Value& value, bool of_weights, int& budget) {
  if (value.constant) {
    if (value.is_weight && !of_weights) return std::nullopt;
    const double first = first_element(*value.constant);
    const bool is_same = all_elements(*value.constant, [&](std::int64_t, double each) { return each == first; });
    return is_same && !std::isnan(first) ? std::optional(first) : std::nullopt;
  }
  const Node* node = value.producer();
  if (node == nullptr || --budget < 0) return std::nullopt;
  if (picks_from_first_input(*node)) return uniform(*node->input(0), of_weights, budget);
  if (node->is("ConstantOfShape")) {
    const std::optional<Tensor> fill = node->attributes.get<Tensor>("value");
    return fill ? first_element(*fill) : 0;
  }
  if (node->is("GreaterOrEqual") && constant_number(node->input(1)) == 0) {
    const std::optional<Positions> positions = positions_of(*node->input(0));
    return positions && positions->offset >= 0 ? std::optional(1.0) : std::nullopt;
  }
  if (!is_calculated(*node)) return std::nullopt;
  Floats operands;
  for (const Value* input : node->inputs()) {
    const std::optional<double> each = uniform(*input, of_weights, budget);
    if (!each) return std::nullopt;
    operands.push_back(*each);
  }
  const double result = calculate(*node, operands);
  return std::isnan(result) ? std::nullopt : std::optional(result);
}

std::optional<Positions> constant_positions(const Tensor& tensor) {
  const Ints& dims = tensor.dims();
  const auto longest = std::ranges::max_element(dims);
  if (longest == dims.end() || *longest != tensor.size() || tensor.size() < 2) return std::nullopt;
  const double first = first_element(tensor);
  const auto counts = [&](std::int64_t index, double each) { return each == first + static_cast<double>(index); };
  if ((first != 0 && first != 1) || !all_elements(tensor, counts)) return std::nullopt;
  return Positions{longest - dims.end(), *longest, static_cast<std::int64_t>(first)};
}

std::optional<Positions> positions(const Value& value, int depth) {
  if (!value.type.shape || (value.type.dtype != DType::Int64 && value.type.dtype != DType::Int32)) return std::nullopt;
  if (value.constant) return constant_positions(*value.constant);
  const Node* node = value.producer();
  const Shape& shape = *value.type.shape;
  if (node == nullptr || depth > kDeepest) return std::nullopt;
  if (node->is("Range") && shape.size() == 1 && constant_number(node->input(0)) == 0 &&
      constant_number(node->input(2)) == 1)
    return Positions{-1, shape[0]};
  const bool is_shifted = node->is("Add") && constant_number(node->input(1)) == 1;
  if (!is_shifted && !node->is("Cast") && !node->is("Expand") && !keeps_element_order(*node)) return std::nullopt;
  std::optional<Positions> found = positions(*node->input(0), depth + 1);
  if (!found) return std::nullopt;
  if (!keeps_element_order(*node)) {
    found->offset += is_shifted ? 1 : 0;
    return std::ssize(shape) >= -found->axis && shape.end()[found->axis] == found->count ? found : std::nullopt;
  }
  const Shape& from = *node->input(0)->type.shape;
  const Dim stride = nnferry::product({from.end() + found->axis + 1, from.end()});
  for (found->axis = -1; found->axis >= -std::ssize(shape); --found->axis) {
    const auto at = shape.end() + found->axis;
    if (*at == found->count && nnferry::product({at + 1, shape.end()}) == stride) return found;
  }
  return std::nullopt;
}

std::optional<Masks::Triangle> constant_triangle(const Tensor& tensor) {
  if (tensor.rank() < 2 || tensor.size() == 0 || tensor.dims().back() < 2) return std::nullopt;
  const std::int64_t columns = tensor.dims().back();
  const std::int64_t rows = tensor.dims().end()[-2];
  Masks::Triangle found{0, 0, rows, columns};
  const bool is_triangle = rows >= 2 && all_elements(tensor, [&](std::int64_t index, double each) {
                             double& side = index % columns <= index / columns % rows ? found.lower : found.upper;
                             if (index < 2) side = each;
                             return each == side;
                           });
  return is_triangle ? std::optional(found) : std::nullopt;
}

/// `column <= row`, in any of its spellings, or the opposite.
std::optional<Masks::Triangle> compared_positions(const Node& node) {
  const bool is_less = node.is("Less") || node.is("LessOrEqual");
  const std::optional<Positions> small = positions_of(*node.input(is_less ? 0 : 1));
  const std::optional<Positions> large = positions_of(*node.input(is_less ? 1 : 0));
  if (!small || !large) return std::nullopt;
  // True where the small index is at most the large one plus this.
  const std::int64_t margin = large->offset - small->offset - (node.op.ends_with("Equal") ? 0 : 1);
  const Shape shape = node.output()->type.shape.value_or(Shape{});
  const bool is_lower = small->axis == -1 && large->axis == -2 && margin == 0;
  if (shape.size() < 2 || !(is_lower || (small->axis == -2 && large->axis == -1 && margin == -1))) return std::nullopt;
  const Masks::Triangle found =
      is_lower ? Masks::Triangle{1, 0, large->count, small->count} : Masks::Triangle{0, 1, small->count, large->count};
  return found.rows == shape.end()[-2] && found.columns == shape.back() ? std::optional(found) : std::nullopt;
}

bool has_same_matrices(const Value& a, const Value& b) {
  if (a.type.rank() < 2 || b.type.rank() < 2) return false;
  return std::equal(a.type.shape->end() - 2, a.type.shape->end(), b.type.shape->end() - 2);
}

/// The top left corner of a triangle. Where it asks for more than there is, it cannot be broadcast.
std::optional<Masks::Triangle> corner(const Node& slice, Masks::Triangle whole) {
  const std::optional<Ints> axes = slice_axes(slice);
  const std::optional<Shape> ends = elements_of(slice.input(2));
  if (!axes || !ends || ends->size() != axes->size() || constant_ints(slice.input(1)) != Ints(axes->size(), 0) ||
      (slice.input(4) != nullptr && constant_ints(slice.input(4)) != Ints(axes->size(), 1))) {
    return std::nullopt;
  }
  const std::int64_t rank = slice.input(0)->type.rank().value_or(0);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i], rank);
    if (axis < rank - 2) continue;
    Dim& size = axis == rank - 1 ? whole.columns : whole.rows;
    const Dim& end = (*ends)[i];
    if (end.at_least(std::numeric_limits<std::int64_t>::max()) || end == size) continue;
    if (!end.at_least(0) || size.value() < 2) return std::nullopt;
    size = end.is_static() ? Dim(std::min(*end.value(), *size.value())) : end;
  }
  return whole;
}

}  // namespace

std::optional<double> uniform_value(const Value& value, bool of_weights) {
  int budget = kDeepest;
  return uniform(value, of_weights, budget);
}

std::optional<Positions> positions_of(const Value& value) { return positions(value, 0); }

bool is_never_negative(const Value& value) {
  constexpr std::int64_t kLongest = 1 << 20;
  const Value* source = &value;
  for (int step = 0; step < kDeepest && source->producer() != nullptr && picks_from_first_input(*source->producer());
       ++step)
    source = source->producer()->input(0);
  if (const Node* clip = source->producer(); is(clip, "Clip")) {
    return constant_number(clip->input(1)) >= 0 && (clip->input(2) == nullptr || constant_number(clip->input(2)) >= 0);
  }
  if (!source->constant) return positions_of(*source).has_value();
  return source->constant->size() <= kLongest &&
         all_elements(*source->constant, [](std::int64_t, double each) { return each >= 0; });
}

std::optional<std::int64_t> kept_axis(const Node* reduction) {
  if (reduction == nullptr || reduction->attributes.integer("keepdims", 1) == 0) return std::nullopt;
  const std::optional<Ints> axes = constant_ints(reduction->input(1));
  return axes && axes->size() == 1 ? std::optional(axes->front()) : std::nullopt;
}

std::optional<Masks::Triangle> Masks::triangle(const Value& value, int depth) {
  if (const auto known = triangles_.find(&value); known != triangles_.end()) return known->second;
  std::optional<Triangle> found;
  if (value.constant && !value.is_weight) found = constant_triangle(*value.constant);
  if (value.producer() != nullptr && value.type.rank() >= 2 && depth < kDeepest)
    found = derive_triangle(*value.producer(), depth + 1);
  return triangles_[&value] = found;
}

std::optional<Masks::Triangle> Masks::derive_triangle(const Node& node, int depth) {
  if (is_any(&node, {"Less", "LessOrEqual", "Greater", "GreaterOrEqual"})) return compared_positions(node);
  if (node.is("Trilu")) {
    const std::optional<double> fill = uniform_value(*node.input(0));
    const bool is_upper = node.attributes.integer("upper", 1) != 0;
    const std::optional<double> diagonal = node.input(1) != nullptr ? constant_number(node.input(1)) : 0;
    if (!fill || diagonal != (is_upper ? 1 : 0)) return std::nullopt;
    const Shape& shape = *node.output()->type.shape;
    return Triangle{is_upper ? 0 : *fill, is_upper ? *fill : 0, shape.end()[-2], shape.back()};
  }
  if (node.is("Slice") || node.is("Expand") || keeps_element_order(node)) {
    const std::optional<Triangle> source = triangle(*node.input(0), depth);
    if (source && node.is("Slice")) return corner(node, *source);
    return source && has_same_matrices(*node.input(0), *node.output()) ? source : std::nullopt;
  }
  if (!is_calculated(node)) return std::nullopt;
  std::optional<Triangle> found;
  Floats lower;
  Floats upper;
  for (const Value* input : node.inputs()) {
    const std::optional<double> fill = uniform_value(*input);
    const std::optional<Triangle> each = fill ? std::nullopt : triangle(*input, depth);
    if (!fill && (!each || !has_same_matrices(*input, *node.output()))) return std::nullopt;
    if (each && found && (each->rows != found->rows || each->columns != found->columns)) return std::nullopt;
    if (each) found = each;
    lower.push_back(fill ? *fill : each->lower);
    upper.push_back(fill ? *fill : each->upper);
  }
  if (!found) return std::nullopt;
  found->lower = calculate(node, lower);
  found->upper = calculate(node, upper);
  return std::isnan(found->lower) || std::isnan(found->upper) ? std::nullopt : found;
}

double Masks::lowest_visible(const Value& value, int depth) {
  if (const std::optional<Triangle> known = triangle(value)) return known->lower;
  const Node* node = depth < 4 ? value.producer() : nullptr;
  if (is(node, "Add")) {
    const double sum = lowest_visible(*node->input(0), depth + 1) + lowest_visible(*node->input(1), depth + 1);
    return rounded(value.type.dtype, sum);
  }
  const std::optional<Triangle> condition = is(node, "Where") ? triangle(*node->input(0)) : std::nullopt;
  return condition ? lowest_visible(*node->input(condition->lower != 0 ? 1 : 2), depth + 1) : ranges_.of(value).low;
}

bool Masks::stays_below_infinity(const Value& value) {
  const Range range = ranges_.of(value);
  return !range.may_be_nan && range.high < kInfinity;
}

bool Masks::commutes(const Value& value) {
  constexpr double kSmall = 128;  // Its last bit in float32 is 2^-16.
  const Range range = ranges_.of(value);
  if (!range.may_be_nan && std::max(-range.low, range.high) <= kSmall) return true;
  const auto hides_or_keeps = [](const Value* each) {
    constexpr double kSwallowsAll = -1e30;
    return each->constant &&
           all_elements(*each->constant, [](std::int64_t, double x) { return x == 0 || x < kSwallowsAll; });
  };
  const Node* choice = value.producer();
  return is(choice, "Where") ? hides_or_keeps(choice->input(1)) && hides_or_keeps(choice->input(2))
                             : hides_or_keeps(&value);
}

bool Masks::leaves_every_row_open(const Value& value) {
  // The first element of each row is on or below the diagonal, however the parts are broadcast.
  if (lowest_visible(value) > -kInfinity) return true;
  if (!value.constant || value.constant->rank() == 0) return false;
  const std::int64_t columns = value.constant->dims().back();
  bool is_open = false;
  return all_elements(*value.constant, [&](std::int64_t index, double each) {
    is_open = (is_open && index % columns != 0) || each > -kInfinity;
    return is_open || (index + 1) % columns != 0;
  });
}

namespace {

bool may_make_nan(const Node& node) {
  if (node.is("Softmax")) {
    return std::ranges::none_of(node.output()->uses(), [](const Use& use) { return use.node->is("IsNaN"); });
  }
  if (is_any(&node, {"Div", "Mod", "Pow"})) {
    const std::optional<double> second = uniform_value(*node.input(1), true);
    return !second || (node.is("Pow") ? *second < 0 || *second != std::trunc(*second) : *second == 0);
  }
  return !node.subgraphs().empty() || is_any(&node, {"nnferry::NanForHiddenRows", "LogSoftmax", "Log", "Sqrt",
                                                     "Reciprocal", "Acos", "Acosh", "Asin", "Atanh"});
}

}  // namespace

bool NanSources::may_reach(const Value& value) {
  for (std::vector<const Value*> open{&value}; !has_found_ && !open.empty();) {
    const Value* each = open.back();
    open.pop_back();
    if (each == nullptr || each->producer() == nullptr || !is_float(each->type.dtype) || !seen_.insert(each).second)
      continue;
    has_found_ = may_make_nan(*each->producer());
    open.insert(open.end(), each->producer()->inputs().begin(), each->producer()->inputs().end());
  }
  return has_found_;
}

std::string key_of(const Tensor& tensor) {
  if (tensor.size() > limits::kTrackedElements || tensor.dtype() == DType::String) return {};
  return Type::of(tensor).to_string() + tensor.bytes()->read_all();
}

std::string form_of(const Node& node) {
  std::string key = node.full_name();
  const auto append = [&](const std::string& part) { key += fmt::format(" {}:{}", part.size(), part); };
  for (const Attribute& attribute : node.attributes) {
    append(attribute.name);
    if (const auto* number = std::get_if<std::int64_t>(&attribute.value)) {
      append(std::to_string(*number));
    } else if (const auto* real = std::get_if<double>(&attribute.value)) {
      append(std::to_string(std::bit_cast<std::int64_t>(*real)));
    } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
      append(*text);
    } else if (const auto* list = std::get_if<Ints>(&attribute.value)) {
      for (const std::int64_t each : *list) append(std::to_string(each));
    } else if (const auto* tensor = std::get_if<Tensor>(&attribute.value);
               tensor != nullptr && !key_of(*tensor).empty()) {
      append(key_of(*tensor));
    } else {
      return {};
    }
  }
  return key;
}

}  // namespace nnferry::idioms

#include "nnferry/analysis/symbols.h"

#include <algorithm>

#include "nnferry/analysis/ranges.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/limits.h"

namespace nnferry {
namespace {

bool is_tracked(DType dtype) { return dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool; }

/// Whether `a` is provably at least `b + margin`.
bool exceeds(const Dim& a, const Dim& b, std::int64_t margin) { return (a - b).at_least(margin); }

std::optional<Dim> compare(const Node& node, const Dim& a, const Dim& b) {
  const auto decide = [](bool is_true, bool is_false) {
    return is_true || is_false ? std::optional<Dim>(is_true) : std::nullopt;
  };
  if (node.is("Equal")) return decide(a == b, exceeds(a, b, 1) || exceeds(b, a, 1));
  if (node.is("Less")) return decide(exceeds(b, a, 1), exceeds(a, b, 0));
  if (node.is("LessOrEqual")) return decide(exceeds(b, a, 0), exceeds(a, b, 1));
  if (node.is("Greater")) return decide(exceeds(a, b, 1), exceeds(b, a, 0));
  return decide(exceeds(a, b, 0), exceeds(b, a, 1));
}

/// One element of an elementwise operator's result. Empty for an operator that is not followed.
std::optional<Dim> apply(const Node& node, const std::vector<Dim>& x, Symbols& symbols) {
  const Dim& a = x.front();
  const Dim& b = x.back();
  const bool are_sizes = std::ranges::all_of(x, [](const Dim& each) { return each.at_least(0); });
  if (node.is("Add")) return a + b;
  if (node.is("Sub")) return a - b;
  if (node.is("Mul") || node.is("And")) return a * b;
  if (node.is("Neg")) return Dim(0) - a;
  if (node.is("Abs")) return are_sizes ? a : symbols.apply(node.op, x, true);
  if (node.is("Not")) return Dim(1) - a;
  if (node.is("Or")) return a == 1 || b == 1 ? 1 : symbols.apply(node.op, x, true);
  if (node.is("Cast")) {
    const DType to = node.output()->type.dtype;
    if (to == DType::Bool) return a == 0 || a.at_least(1) ? Dim(a != 0) : symbols.apply("bool", x, true);
    return a;
  }
  if (node.is("Where"))
    return a.is_static() ? x[a == 0 ? 2 : 1] : symbols.apply(node.op, x, x[1].at_least(0) && b.at_least(0));
  if (node.is("Div") || node.is("Mod")) {
    if (const std::optional<Dim> quotient = a.divided_by(b)) return node.is("Div") ? *quotient : 0;
    const bool takes_divisors_sign = node.is("Mod") && node.attributes.integer("fmod", 0) == 0;
    return takes_divisors_sign ? symbols.apply("%", x, b.at_least(0)) : symbols.apply(node.op, x, are_sizes);
  }
  if ((node.is("Max") || node.is("Min")) && x.size() == 2) {
    if (exceeds(a, b, 0) || exceeds(b, a, 0)) return exceeds(a, b, 0) == node.is("Max") ? a : b;
    return symbols.apply(node.op, x, node.is("Max") ? a.at_least(0) || b.at_least(0) : are_sizes);
  }
  if (node.is("Equal") || node.is("Less") || node.is("LessOrEqual") || node.is("Greater") ||
      node.is("GreaterOrEqual")) {
    const std::optional<Dim> decided = compare(node, a, b);
    return decided ? *decided : symbols.apply(node.op, x, true);
  }
  return std::nullopt;
}

std::optional<std::vector<Dim>> track_elementwise(Node& node, const Ints& dims, Symbols& symbols) {
  std::vector<std::vector<Dim>> operands;
  for (Value* input : node.inputs()) {
    std::optional<std::vector<Dim>> elements = elements_of(input);
    if (!elements) return std::nullopt;
    operands.push_back(*std::move(elements));
  }
  if (operands.empty() || !apply(node, std::vector<Dim>(operands.size(), 1), symbols)) return std::nullopt;

  std::vector<std::vector<Dim>> arguments(static_cast<std::size_t>(element_count(dims)));
  for (std::size_t slot = 0; slot < operands.size(); ++slot) {
    const Ints indices = broadcast_indices(node.input(slot)->type.static_dims().value_or(Ints{}), dims);
    for (std::size_t i = 0; i < arguments.size(); ++i) arguments[i].push_back(operands[slot][indices[i]]);
  }
  std::vector<Dim> results;
  for (const std::vector<Dim>& each : arguments) results.push_back(apply(node, each, symbols).value_or(Dim::integer()));
  return results;
}

/// A list of sizes, of which some are replaced.
std::optional<std::vector<Dim>> track_scatter(Node& node) {
  std::optional<std::vector<Dim>> elements = elements_of(node.input(0));
  const std::optional<Ints> places = constant_ints(node.input(1));
  const std::optional<std::vector<Dim>> updates = elements_of(node.input(2));
  if (!elements || !places || !updates || node.input(0)->type.rank() != 1 || places->size() != updates->size() ||
      node.attributes.text("reduction", "none") != "none")
    return std::nullopt;
  const std::int64_t count = std::ssize(*elements);
  for (std::size_t i = 0; const std::int64_t place : *places) {
    if (place < -count || place >= count) return std::nullopt;
    (*elements)[normalize_axis(place, count)] = (*updates)[i++];
  }
  return elements;
}

std::optional<std::vector<Dim>> track_output(Node& node, std::size_t slot, const Ints& dims, Symbols& symbols) {
  if (node.is("Shape") || node.is("Size")) {
    const std::optional<Shape>& shape = node.input(0)->type.shape;
    if (!shape) return node.is("Size") ? std::optional(unknown_shape(1)) : std::nullopt;
    if (node.is("Size")) return {{product(*shape)}};
    const auto rank = std::ssize(*shape);
    const SliceRange range =
        SliceRange::clamp(node.attributes.integer("start", 0), node.attributes.integer("end", rank), 1, rank);
    return Shape(shape->begin() + range.first, shape->begin() + range.first + range.count);
  }
  const auto is_informative = [](const Value* input) {
    return input != nullptr && (input->elements || input->constant);
  };
  if (std::ranges::none_of(node.inputs(), is_informative)) return std::nullopt;
  if (node.is("ReduceProd")) {
    const std::optional<std::vector<Dim>> factors = elements_of(node.input(0));
    if (!factors || element_count(dims) != 1) return std::nullopt;
    return {{product(*factors)}};
  }
  if (node.is("ScatterND") || node.is("ScatterElements")) return track_scatter(node);
  if (!is_rearrangement(node)) return track_elementwise(node, dims, symbols);

  const auto sources = element_sources(node, slot, limits::kTrackedElements);
  if (!sources) return std::nullopt;
  std::vector<Dim> results;
  for (const ElementSource& source : *sources) {
    const std::optional<std::vector<Dim>> elements = elements_of(node.input(source.input));
    if (!elements) return std::nullopt;
    results.push_back((*elements)[source.index]);
  }
  return results;
}

/// A Dim is an integer of any size, but an element is one of its type.
void wrap_elements(Value& output, Symbols& symbols) {
  const bool is_narrow = output.type.dtype == DType::Int32;
  const bool may_wrap =
      !std::ranges::all_of(*output.elements, &Dim::is_static) && Ranges().may_wrap(*output.producer());
  for (Dim& element : *output.elements) {
    if (element.is_static()) {
      if (is_narrow) element = static_cast<std::int32_t>(*element.value());
    } else if (may_wrap) {
      element = symbols.apply(is_narrow ? "int32" : "int64", {element}, false);
    }
  }
}

}  // namespace

Dim Symbols::apply(std::string_view function, const std::vector<Dim>& arguments, bool is_size) {
  std::string key(function);
  for (const Dim& argument : arguments) key += ' ' + argument.key();
  const auto [entry, is_new] = results_.try_emplace(std::move(key));
  if (is_new) entry->second = is_size ? Dim::size() : Dim::integer();
  return entry->second;
}

Dim Symbols::broadcast(const Dim& a, const Dim& b) {
  if (a == b || b == 1) return a;
  if (a == 1 || b.is_static()) return b;
  if (a.is_static()) return a;
  // The result depends only on the set of sizes that were ever broadcast into it.
  std::set<std::string> operands;
  for (const std::string& key : {a.key(), b.key()}) {
    const auto found = broadcast_operands_.find(key);
    if (found == broadcast_operands_.end()) {
      operands.insert(key);
    } else {
      operands.insert(found->second.begin(), found->second.end());
    }
  }
  std::string function = "broadcast";
  for (const std::string& operand : operands) function += ' ' + operand;
  Dim result = apply(function, {}, true);
  constexpr std::size_t kMostOperands = 8;
  if (operands.size() <= kMostOperands) broadcast_operands_.try_emplace(result.key(), std::move(operands));
  return result;
}

Shape Symbols::broadcast(const Shape& a, const Shape& b) {
  Shape result = a.size() > b.size() ? a : b;
  for (std::size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    result[result.size() - back] = broadcast(a[a.size() - back], b[b.size() - back]);
  }
  return result;
}

std::optional<std::vector<Dim>> elements_of(Value* value) {
  if (value == nullptr || value->elements) return value == nullptr ? std::nullopt : value->elements;
  const std::optional<Ints> dims =
      is_tracked(value->type.dtype) ? small_dims(value, limits::kTrackedElements) : std::nullopt;
  if (!dims) return std::nullopt;
  if (const std::optional<Ints> numbers = constant_ints(value))
    return value->elements.emplace(numbers->begin(), numbers->end());
  std::vector<Dim>& elements = value->elements.emplace();
  while (std::ssize(elements) < element_count(*dims)) elements.push_back(Dim::integer());
  return elements;
}

void track_elements(Node& node, Symbols& symbols) {
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    Value* output = node.output(slot);
    if (output == nullptr || !is_tracked(output->type.dtype)) continue;
    const std::optional<Ints> dims = small_dims(output, limits::kTrackedElements);
    output->elements = dims ? track_output(node, slot, *dims, symbols) : std::nullopt;
    if (dims && output->elements && std::ssize(*output->elements) != element_count(*dims)) output->elements.reset();
    if (output->elements) wrap_elements(*output, symbols);
  }
}

bool is_never_negative(const Value* value) {
  if (const std::optional<Ints> known = constant_ints(value))
    return std::ranges::all_of(*known, [](std::int64_t number) { return number >= 0; });
  return value->elements && std::ranges::all_of(*value->elements, [](const Dim& dim) { return dim.at_least(0); });
}

}  // namespace nnferry

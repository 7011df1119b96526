#include "nnferry/formats/torch/write/emit/host.h"

#include <algorithm>
#include <numeric>
#include <unordered_map>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/graph/limits.h"

namespace nnferry::pytorch {
namespace {

using py::Expr;
using py::Exprs;

bool fits_python(DType dtype) {
  return dtype == DType::Int64 || dtype == DType::Int32 || dtype == DType::Bool || dtype == DType::Float32 ||
         dtype == DType::Float64;
}

bool are_sizes(const Node& node) {
  return std::ranges::all_of(node.inputs(), [](const Value* input) {
    return input->elements && std::ranges::all_of(*input->elements, [](const Dim& dim) { return dim.at_least(0); });
  });
}

/// Whether a float only ever scales tensors. Any other use may turn its last bit into a different integer, or cancel
/// all the others.
bool is_only_a_factor(const Value& value, int depth = 0) {
  return depth < 4 && value.uses().size() <= 4 &&
         std::ranges::all_of(
             value.uses(),
             [&](const Use& use) {
               const Node& user = *use.node;
               if (!is_any(&user, {"Mul", "Div", "Sqrt", "Reciprocal"})) return false;
               return !small_dims(user.output(), limits::kTrackedElements) ||
                      is_only_a_factor(*user.output(), depth + 1);
             });
}

/// Whether a result must be rounded from Python's double to float32.
bool needs_rounding(const Node& node, Ranges& ranges) {
  if (node.output()->type.dtype != DType::Float32) return false;
  if (is_any(&node, {"Where", "Floor", "Ceil", "Neg", "Abs", "Max", "Min"})) return false;
  // Only a division by zero makes the inverse of a size, or of its root, infinite; and it does so in either type.
  const bool is_inverse = node.is("Reciprocal") ||
                          (node.is("Div") && ranges.of(*node.input(0)).low == 1 && ranges.of(*node.input(0)).high == 1);
  const bool cannot_overflow = is_inverse ? is_any(node.inputs().back()->producer(), {"Cast", "Sqrt"})
                                          : ranges.of(*node.output()).fits(DType::Float32);
  return !cannot_overflow || !is_only_a_factor(*node.output());
}

std::optional<Expr> cast(const Node& node, const Expr& x, Ranges& ranges) {
  const DType from = node.input(0)->type.dtype;
  const DType to = node.output()->type.dtype;
  if (to == DType::Bool) return py::builtin("bool", {x});
  if (is_float(to)) return is_float(from) ? x : py::builtin("float", {x});
  if (is_integer(from)) return x;
  return ranges.of(*node.input(0)).fits(to) ? py::builtin("int", {x}) : helper("truncate", {x, bit_width(to)});
}

std::optional<Expr> float_operation(const Node& node, const Exprs& x) {
  if (node.is("Div")) {
    const bool is_safe = node.input(1)->constant && std::ranges::count(node.input(1)->constant->floats(), 0) == 0;
    return is_safe ? x[0] / x[1] : helper("divide", x);
  }
  if (node.is("Reciprocal")) return helper("divide", {1.0, x[0]});
  if (node.is("Sqrt")) return helper("square_root", x);
  if (node.is("Floor")) return helper("round_down", x);
  if (node.is("Ceil")) return -helper("round_down", {-x[0]});
  return std::nullopt;
}

std::optional<Expr> integer_operation(const Node& node, const Exprs& x) {
  if (node.is("Div")) return are_sizes(node) ? py::binary(x[0], "//", x[1]) : helper("divide_towards_zero", x);
  if (!node.is("Mod")) return std::nullopt;
  if (node.attributes.integer("fmod", 0) == 0 || are_sizes(node)) return py::binary(x[0], "%", x[1]);
  return x[0] - (helper("divide_towards_zero", x) * x[1]);
}

/// One element of an elementwise operator's result.
std::optional<Expr> operation(const Node& node, const Exprs& x, Ranges& ranges) {
  static const std::unordered_map<std::string_view, std::string_view> kOperators{
      {"Add", "+"},  {"Sub", "-"},          {"Mul", "*"},     {"Equal", "=="},
      {"Less", "<"}, {"LessOrEqual", "<="}, {"Greater", ">"}, {"GreaterOrEqual", ">="},
      {"And", "&"},  {"Or", "|"},           {"Xor", "^"}};
  if (const auto found = kOperators.find(node.op); found != kOperators.end())
    return py::binary(x[0], found->second, x[1]);
  if (node.is("Neg")) return -x[0];
  if (node.is("Not")) return py::binary(x[0], "^", true);
  if (node.is("Abs")) return py::builtin("abs", x);
  if (node.is("Max") || node.is("Min")) {
    if (ranges.of(*node.output()).may_be_nan) return std::nullopt;  // Python's would not pass it on.
    return x.size() == 1 ? x[0] : py::builtin(node.is("Max") ? "max" : "min", x);
  }
  if (node.is("Cast")) return cast(node, x[0], ranges);
  if (node.is("Where")) {
    if (x[0].kind() == Expr::Kind::Literal) return x[x[0].text() == "True" ? 1 : 2];
    return py::if_else(x[0], x[1], x[2]);
  }
  return is_float(node.output()->type.dtype) ? float_operation(node, x) : integer_operation(node, x);
}

std::optional<Exprs> elementwise(const Node& node, const std::vector<Exprs>& operands, const Ints& dims,
                                 Ranges& ranges) {
  if (!operation(node, Exprs(operands.size(), py::name("probe")), ranges)) return std::nullopt;
  const bool rounds = needs_rounding(node, ranges);
  std::vector<Exprs> arguments(static_cast<std::size_t>(element_count(dims)));
  for (std::size_t slot = 0; slot < operands.size(); ++slot) {
    const Value& input = *node.input(slot);
    const Ints indices = broadcast_indices(input.type.static_dims().value_or(Ints{}), dims);
    // Python computes in doubles, so a float32 constant is written with all its digits.
    const Floats exact = input.constant && is_float(input.type.dtype) ? input.constant->floats() : Floats{};
    for (std::size_t i = 0; i < arguments.size(); ++i) {
      arguments[i].push_back(exact.empty() ? operands[slot][indices[i]] : exact[indices[i]]);
    }
  }
  Exprs results;
  for (const Exprs& each : arguments) {
    const Expr result = operation(node, each, ranges).value_or(Expr());
    results.push_back(rounds ? helper("to_float32", {node.is("Cast") ? each[0] : result}) : result);
  }
  return results;
}

std::optional<Exprs> compute(const Node& node, std::size_t slot, const std::vector<Exprs>& operands, Ranges& ranges) {
  const Value* output = node.output(slot);
  const std::optional<Ints> dims = small_dims(output, limits::kTrackedElements);
  if (!dims || !fits_python(output->type.dtype)) return std::nullopt;
  if (node.is("ReduceProd")) {
    if (element_count(*dims) != 1 || operands[0].empty() || is_float(output->type.dtype)) return std::nullopt;
    return {{std::accumulate(operands[0].begin() + 1, operands[0].end(), operands[0][0], std::multiplies<Expr>())}};
  }
  if (!is_rearrangement(node)) return elementwise(node, operands, *dims, ranges);
  const auto sources = element_sources(node, slot, limits::kTrackedElements);
  if (!sources) return std::nullopt;
  Exprs results;
  for (const ElementSource& source : *sources) {
    const Value& input = *node.input(source.input);
    const bool is_float_constant = input.constant && is_float(input.type.dtype);
    results.push_back(is_float_constant ? input.constant->floats()[source.index]
                                        : operands[source.input][source.index]);
  }
  return results;
}

/// Binds the value to literals and variables, using those that are known to be equal already.
void bind_numbers(Emitter& emitter, const Value& value, Exprs numbers) {
  for (std::size_t i = 0; i < numbers.size(); ++i) {
    const Dim* dim = value.elements ? &(*value.elements)[i] : nullptr;
    if (dim != nullptr && value.type.dtype != DType::Bool) {
      numbers[i] = emitter.number_for(*dim, [&] { return numbers[i]; });
    } else if (dim != nullptr && dim->is_static()) {
      numbers[i] = *dim != 0;
    } else {
      numbers[i] = emitter.local(numbers[i], value.type.dtype == DType::Bool ? "flag" : "n", false);
    }
  }
  emitter.bind_numbers(value, std::move(numbers));
}

void emit_shape(Emitter& emitter, const Node& node) {
  const Value& input = *node.input(0);
  const Value& output = *node.output();
  const Expr shape = emitter.object(input).attr("shape");
  const std::int64_t start = node.attributes.integer("start", 0);
  const std::optional<std::int64_t> end = node.attributes.get<std::int64_t>("end");
  const std::optional<std::int64_t> rank = input.type.rank();
  if (!rank) {
    emitter.bind_sizes(output, start == 0 && !end ? shape : shape[py::slice(start, end ? Expr(*end) : Expr())]);
    return;
  }
  const SliceRange range = SliceRange::clamp(start, end.value_or(*rank), 1, *rank);
  Exprs sizes;
  for (const std::int64_t i : iota(range.count)) sizes.push_back(shape[range.first + i]);
  bind_numbers(emitter, output, std::move(sizes));
}

/// Reads from a shape of unknown length.
bool emit_from_sizes(Emitter& emitter, const Node& node, const Expr& sizes) {
  const std::optional<Ints> indices = node.is("Gather") ? constant_ints(node.input(1)) : std::nullopt;
  Exprs numbers;
  if (node.is("Size") || (node.is("Shape") && node.output()->type.static_dims() == Ints{1})) {
    numbers.push_back(py::builtin("len", {sizes}));
  } else if (indices && small_dims(node.output(), limits::kTrackedElements)) {
    for (const std::int64_t index : *indices) numbers.push_back(sizes[index]);
  } else {
    return false;
  }
  bind_numbers(emitter, *node.output(), std::move(numbers));
  return true;
}

}  // namespace

bool emit_on_host(Emitter& emitter, const Node& node) {
  if (!node.domain.empty() || node.input(0) == nullptr || node.output() == nullptr) return false;
  if (const std::optional<Expr> sizes = emitter.sizes(*node.input(0)); sizes && emit_from_sizes(emitter, node, *sizes))
    return true;
  if (node.is("Shape")) {
    emit_shape(emitter, node);
    return true;
  }
  if (node.is("Size") || node.is("SequenceLength")) {
    const Expr x = emitter.object(*node.input(0));
    const Expr size = node.input(0)->type.dtype == DType::String ? x.attr("size") : x.method("numel");
    bind_numbers(emitter, *node.output(), {node.is("Size") ? size : py::builtin("len", {x})});
    return true;
  }

  const auto is_on_host = [&](const Value* input) { return input != nullptr && emitter.is_on_host(*input); };
  if (std::ranges::none_of(node.inputs(), is_on_host)) return false;
  std::vector<Exprs> operands;
  for (const Value* input : node.inputs()) {
    std::optional<Exprs> numbers = input == nullptr ? Exprs{} : emitter.numbers(*input);
    if (!numbers || (input != nullptr && !fits_python(input->type.dtype))) return false;
    operands.push_back(*std::move(numbers));
  }
  std::vector<Exprs> results;
  for (std::size_t slot = 0; slot < node.outputs().size(); ++slot) {
    std::optional<Exprs> numbers = compute(node, slot, operands, emitter.ranges());
    if (!numbers) return false;
    if (emitter.ranges().may_wrap(node)) {
      for (Expr& number : *numbers) number = helper("wrap_around", {number, bit_width(node.output()->type.dtype)});
    }
    results.push_back(*std::move(numbers));
  }
  for (std::size_t slot = 0; slot < results.size(); ++slot)
    bind_numbers(emitter, *node.output(slot), std::move(results[slot]));
  return true;
}

}  // namespace nnferry::pytorch

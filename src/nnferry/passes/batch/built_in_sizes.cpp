#include "nnferry/passes/batch/built_in_sizes.h"

#include <algorithm>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/normalize/typing.h"

namespace nnferry {
namespace {

struct FreedAxis {
  std::size_t spec;
  std::size_t axis;
  std::string name;
  std::int64_t size;
};

std::vector<FreedAxis> freed_axes(const std::vector<InputSpec>& specs, Model source) {
  const auto is_inner = [&](const InputSpec& spec) {
    return std::ranges::count(source.graph->inputs, spec.name, &Value::name) == 0;
  };
  if (source.problems.empty() && std::ranges::any_of(specs, is_inner)) infer_types(source, true);
  std::vector<FreedAxis> freed;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Shape& given = specs[i].shape;
    const auto value = std::ranges::find(source.graph->values(), specs[i].name, &Value::name);
    if (value == source.graph->values().end() || value->type.rank() != std::ssize(given)) continue;
    // Scripts for Paddle's and MXNet's own exporters free every axis, the channels too.
    const std::size_t count = source.source_operators.empty() ? given.size() : std::min<std::size_t>(given.size(), 1);
    for (std::size_t axis = 0; axis < count; ++axis) {
      const std::int64_t size = (*value->type.shape)[axis].value().value_or(0);
      if (!given[axis].is_static() && size > 0 && size < limits::kAxis)
        freed.push_back({i, axis, given[axis].name(), size});
    }
  }
  return freed;
}

/// ONNX's inference takes a Reshape's word for it.
void check_element_counts(const Graph& graph, Diagnostics& diagnostics) {
  for (const Node& node : graph.nodes()) {
    if (!node.is("Reshape") || !node.input(0)->type.shape || !node.output()->type.shape) continue;
    const Dim given = product(*node.input(0)->type.shape);
    const Dim taken = product(*node.output()->type.shape);
    if (given != taken && ((given - taken).at_least(1) || (taken - given).at_least(1))) diagnostics.report(node, "");
  }
}

std::vector<Problem> problems_of(Model model) {
  if (!model.problems.empty()) return model.problems;
  const Typing typing = infer_types(model);
  Diagnostics diagnostics;
  if (typing.problems.empty() && typing.normalized.graph) check_element_counts(*typing.normalized.graph, diagnostics);
  return typing.problems.empty() ? diagnostics.problems() : typing.problems;
}

std::vector<Problem> probe(const std::vector<InputSpec>& specs, const ReadWith& read) {
  const std::vector<FreedAxis> freed = freed_axes(specs, read({}));
  const auto problems_at = [&](const std::function<std::int64_t(const FreedAxis&)>& size_of) {
    std::vector<InputSpec> fixed = specs;
    for (const FreedAxis& each : freed) fixed[each.spec].shape[each.axis] = size_of(each);
    return problems_of(read(fixed));
  };
  if (freed.empty() || !problems_at(&FreedAxis::size).empty()) return {};
  if (problems_at([](const FreedAxis& each) { return 2 * each.size; }).empty()) return {};
  for (const FreedAxis& suspect : freed) {
    const auto problems_with = [&](std::int64_t size) {
      return problems_at([&](const FreedAxis& each) {
        const bool is_same = !each.name.empty() && each.name == suspect.name && each.size == suspect.size;
        return is_same || &each == &suspect ? size : each.size;
      });
    };
    // A table of positions takes smaller sizes, and a stride takes only its multiples.
    std::vector<Problem> problems = problems_with(2 * suspect.size);
    if (problems.empty() || (suspect.size >= 4 && problems_with(suspect.size / 2).empty())) continue;
    problems.resize(1);
    problems[0].reason = fmt::format("it has the size {} of axis {} of '{}' built in, and fails at others",
                                     suspect.size, suspect.axis, specs[suspect.spec].name);
    problems[0].advice = "Leave that size as it is. If it is the batch size, --dynamic-batch frees it";
    return problems;
  }
  return {};
}

}  // namespace

std::vector<Problem> find_built_in_sizes(const std::vector<InputSpec>& specs, const ReadWith& read) {
  if (std::ranges::all_of(specs, [](const InputSpec& spec) { return static_values(spec.shape).has_value(); }))
    return {};
  try {
    return probe(specs, read);
  } catch (const Error&) {
    return {};  // The source declares too little to be read without the user's sizes.
  }
}

}  // namespace nnferry

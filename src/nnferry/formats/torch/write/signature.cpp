#include "nnferry/formats/torch/write/signature.h"

#include <fmt/format.h>

#include <algorithm>

namespace nnferry::pytorch {
namespace {

/// Like `mask: int64[batch, 128]`. Names from the model are escaped as in a string literal.
std::string describe(std::string_view name, const Type& type) {
  std::string text = fmt::format("{}: ", name.substr(std::min(name.find_first_not_of(' '), name.size())));
  if (type.is_tensor() && type.shape) {
    Strings sizes;
    for (const Dim& dim : *type.shape)
      sizes.push_back(dim.to_string().find('?') == std::string::npos ? dim.to_string() : "?");
    text += fmt::format("{}[{}]", name_of(type.dtype), fmt::join(sizes, ", "));
  } else {
    text += type.to_string();
  }
  // No quote of the model's may end the docstring.
  std::ranges::replace(text, '"', '\'');
  const std::string literal = py::str(text).text();
  return "\n    " + literal.substr(1, literal.size() - 2);
}

std::string describe(std::string_view name, const Series& series, const std::vector<Type>& types,
                     bool may_be_left_out) {
  std::string text =
      fmt::format("\n    *{}: {} {} layers{}", name, series.is_by_kind ? "each of these for all" : "these for each of",
                  series.layers, may_be_left_out ? ", or nothing" : "");
  for (std::size_t kind = 0; kind < types.size(); ++kind)
    text += describe(series.kinds[kind], types[kind]).insert(1, "    ");
  return text;
}

}  // namespace

py::Statement document(const Graph& graph, const py::Statement& forward, const Cache* cache) {
  std::string text = "Runs the model.";
  if (!graph.inputs.empty()) text += "\n\nArgs:";
  for (std::size_t i = 0; i < graph.inputs.size(); ++i) {
    const std::string& name = forward.parameters[i + 1].name.text();
    const bool is_past = cache != nullptr && cache->past() && cache->past()->first == i;
    text += is_past ? describe(name, *cache->past(), cache->past_types(), cache->may_be_left_out())
                    : describe(name, graph.inputs[i]->type);
  }
  text += "\n\nReturns:";
  for (std::size_t i = 0; i < graph.outputs().size(); ++i) {
    const bool is_present = cache != nullptr && cache->present() && cache->present()->first == i;
    text += is_present ? describe("present", *cache->present(), cache->present_types(), false)
                       : describe(graph.ports()[i].name, graph.outputs()[i]->type);
  }
  return py::docstring(text + '\n');
}

py::Exprs spread_present(const py::Expr& present, const Series& series) {
  if (!series.is_by_kind) return {py::star(present)};
  py::Exprs parts;
  for (std::size_t kind = 0; kind < series.kinds.size(); ++kind)
    parts.push_back(py::star(present[py::slice(kind == 0 ? py::Expr() : kind, {}, series.kinds.size())]));
  return parts;
}

void spread_past(py::Statement& forward, const Series& series, py::Names& names) {
  std::vector<py::Parameter>& parameters = forward.parameters;
  const std::size_t place = series.first + 1;
  py::Expr all = parameters[place].name;
  if (place + 1 < parameters.size()) {
    py::Exprs targets{py::star(all)};
    for (const py::Parameter& later : std::span(parameters).subspan(place + 1)) targets.push_back(later.name);
    all = py::name(names.fresh("rest", "rest"));
    // After the docstring.
    forward.body.insert(forward.body.begin() + 1, py::assign(py::tuple(targets), all));
  }
  parameters.resize(place);
  parameters.push_back({py::star(all), py::name("Tensor")});
}

}  // namespace nnferry::pytorch

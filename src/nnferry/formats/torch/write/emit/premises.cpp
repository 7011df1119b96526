#include "nnferry/formats/torch/write/emit/premises.h"

#include <fmt/format.h>

namespace nnferry::pytorch {
namespace {

using Kind = py::Statement::Kind;

py::Statement raise_if(const py::Expr& condition, const std::string& message) {
  return {Kind::If, {}, condition, {{Kind::Raise, {}, py::builtin("ValueError", {py::str(message)})}}};
}

}  // namespace

py::Block check_premises(const std::vector<Premise>& premises, const py::Statement& forward) {
  const auto argument = [&](const Premise::Place& place) { return forward.parameters[place.input + 1].name; };
  const auto size = [&](const Premise::Place& place) { return argument(place).attr("shape")[place.axis]; };
  const auto label = [&](const Premise::Place& place) {
    return fmt::format("{}.shape[{}]", argument(place).text(), place.axis);
  };
  const auto leading = [&](const Premise::Place& place) {
    return argument(place).attr("shape")[py::slice({}, place.axis + 1)];
  };

  py::Block checks;
  for (std::size_t i = 0; i < premises.size(); ++i) {
    const std::vector<Premise::Place>& sizes = premises[i].sizes;
    if (premises[i].kind == Premise::Kind::NotAllZero) {
      py::Expr all_zero = 0;
      std::vector<std::string> labels;
      for (const Premise::Place& place : sizes) {
        const py::Expr is_zero = py::binary(size(place), "==", 0);
        all_zero = labels.empty() ? is_zero : py::binary(all_zero, "and", is_zero);
        labels.push_back(label(place));
      }
      const std::string_view verb = sizes.size() > 1 ? "cannot all be 0" : "cannot be 0";
      checks.push_back(raise_if(all_zero, fmt::format("{} {}", fmt::join(labels, ", "), verb)));
      continue;
    }
    // Those on the first axes of two inputs are checked at once.
    Premise run{Premise::Kind::AreEqual, {{sizes[0].input, 0}, {sizes[1].input, 0}}};
    std::size_t end = i;
    for (; end < premises.size() && premises[end] == run; ++end) run.sizes[0].axis = ++run.sizes[1].axis;
    if (end < i + 2) {
      checks.push_back(raise_if(py::binary(size(sizes[0]), "!=", size(sizes[1])),
                                fmt::format("{} must equal {}", label(sizes[1]), label(sizes[0]))));
      continue;
    }
    i = end - 1;
    const std::vector<Premise::Place>& last = premises[i].sizes;
    checks.push_back(
        raise_if(py::binary(leading(last[0]), "!=", leading(last[1])),
                 fmt::format("{} must have the sizes of {}", argument(last[1]).text(), argument(last[0]).text())));
  }
  return checks;
}

}  // namespace nnferry::pytorch

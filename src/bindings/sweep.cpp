#include "nnferry/cases/sweep/sweep.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/casts.h"
#include "bindings/parts.h"

namespace nb = nanobind;

namespace nnferry::bindings {
namespace {

nb::tuple messages_in(const cases::sweep::DrawnCase& drawn) {
  nb::list data_sets;
  for (const std::vector<std::string>& inputs : drawn.data_sets) data_sets.append(messages_of(inputs));
  return nb::make_tuple(bytes_of(drawn.model), data_sets);
}

}  // namespace

void add_sweep(nb::module_& module) {
  nb::module_ sweep = module.def_submodule("sweep");
  sweep.def("operators", cases::sweep::operators);
  sweep.def("draw_case", [](const std::string& op, std::uint64_t seed, std::uint64_t index) {
    return messages_in(cases::sweep::draw_case(op, seed, index));
  });
  sweep.def("draw_graph",
            [](std::uint64_t seed, std::uint64_t index) { return messages_in(cases::sweep::draw_graph(seed, index)); });
}

}  // namespace nnferry::bindings

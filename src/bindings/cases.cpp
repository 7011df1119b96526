#include "nnferry/cases/cases.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/casts.h"
#include "bindings/parts.h"
#include "nnferry/cases/family.h"

namespace nb = nanobind;

namespace nnferry::bindings {
namespace {

using cases::Case;

nb::list data_sets_of(const Case& each) {
  nb::list sets;
  for (const cases::DataSet& set : each.data_sets)
    sets.append(nb::make_tuple(messages_of(set.inputs), messages_of(set.outputs)));
  return sets;
}

std::vector<Case> collect(const std::optional<std::string>& op, const std::optional<std::filesystem::path>& folder) {
  if (!folder) return cases::collect_testcases(op);
  const auto collection = cases::Collection::from_folder(*folder);
  return op ? collection.cases(*op) : collection.cases();
}

}  // namespace

void add_cases(nb::module_& module) {
  nb::module_ part = module.def_submodule("cases");
  nb::class_<Case>(part, "Case")
      .def_ro("name", &Case::name)
      .def_prop_ro("model", [](const Case& each) { return bytes_of(each.model); })
      .def_prop_ro("data_sets", data_sets_of)
      .def_ro("rtol", &Case::rtol)
      .def_ro("atol", &Case::atol);
  part.def("family_of", [](const nb::bytes& model) { return cases::family_of({model.c_str(), model.size()}); });
  part.def("collect", collect, nb::arg().none(), nb::arg().none());
}

}  // namespace nnferry::bindings

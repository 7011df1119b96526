#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings/parts.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace {

std::map<std::string, std::string> operators(bool legacy) {
  const auto& all = nnferry::registered<nnferry::paddle::Converters>();
  std::map<std::string, std::string> refusals(all.refusals().all().begin(), all.refusals().all().end());
  for (const auto& [name, converter] : all.of_format(legacy).all()) refusals[name].clear();
  return refusals;
}

}  // namespace

void nnferry::bindings::add_paddle(nanobind::module_& module) {
  module.def_submodule("paddle").def("operators", operators, nanobind::arg("legacy"));
}

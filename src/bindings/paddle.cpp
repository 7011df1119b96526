#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings/parts.h"
#include "nnferry/paddle/registry.h"

namespace {

std::map<std::string, std::string> operators(bool legacy) {
  const nnferry::paddle::Registry& registry = nnferry::paddle::registry();
  std::map<std::string, std::string> refusals;
  for (const auto& [name, converter] : legacy ? registry.legacy() : registry.pir()) refusals[name] = converter.refusal;
  return refusals;
}

}  // namespace

void nnferry::bindings::add_paddle(nanobind::module_& module) {
  module.def_submodule("paddle").def("operators", operators, nanobind::arg("legacy"));
}

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/parts.h"
#include "nnferry/formats/tflite/read/registry.h"

void nnferry::bindings::add_tflite(nanobind::module_& module) {
  module.def_submodule("tflite").def("operators", [] {
    std::vector<std::string> names;
    for (const auto& [name, converter] : registered<tflite::Converters>().all()) names.emplace_back(name);
    return names;
  });
}

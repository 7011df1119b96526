#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/parts.h"
#include "nnferry/api/load.h"
#include "nnferry/formats/mxnet/read/reader.h"

namespace nnferry::bindings {
namespace {

using Declared = std::vector<std::tuple<std::string, Ints, int>>;

void declare(Declared& values, const std::string& name, const Type& type) {
  Ints sizes;
  for (const Dim& dim : type.shape.value_or(Shape{})) sizes.push_back(dim.value().value_or(0));
  values.emplace_back(name, std::move(sizes), type.is_tensor() ? static_cast<int>(type.dtype) : 0);
}

std::pair<Declared, Declared> declared_interface(const std::filesystem::path& source) {
  const Model model = find_source(source).read();
  std::pair<Declared, Declared> result;
  for (const Value* input : model.graph->inputs) declare(result.first, input->name, input->type);
  for (const Port& port : model.graph->ports()) declare(result.second, port.name, port.declared);
  return result;
}

}  // namespace

void add_mxnet(nanobind::module_& module) {
  module.def_submodule("mxnet")
      .def("readable_operators", mxnet::readable_operators)
      .def("input_names", mxnet::input_names)
      .def("declared_interface", declared_interface);
}

}  // namespace nnferry::bindings

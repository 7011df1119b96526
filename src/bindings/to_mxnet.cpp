#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/parts.h"
#include "nnferry/formats/mxnet/write/support.h"

void nnferry::bindings::add_to_mxnet(nanobind::module_& module) {
  module.def_submodule("to_mxnet").def("operators", mxnet::writing::operator_support);
}

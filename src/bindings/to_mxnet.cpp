#include "bindings/parts.h"

void nnferry::bindings::add_to_mxnet(nanobind::module_& module) { module.def_submodule("to_mxnet"); }

#include "bindings/parts.h"

void nnferry::bindings::add_mxnet(nanobind::module_& module) { module.def_submodule("mxnet"); }

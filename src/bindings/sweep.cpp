#include "bindings/parts.h"

void nnferry::bindings::add_sweep(nanobind::module_& module) { module.def_submodule("sweep"); }

#include "bindings/parts.h"

void nnferry::bindings::add_cases(nanobind::module_& module) { module.def_submodule("cases"); }

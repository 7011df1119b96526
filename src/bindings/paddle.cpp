#include "bindings/parts.h"

void nnferry::bindings::add_paddle(nanobind::module_& module) { module.def_submodule("paddle"); }

#pragma once

#include <nanobind/nanobind.h>

/// Each adds its part to `nnferry._native`: a submodule, except for `add_translate`.
namespace nnferry::bindings {

void add_cases(nanobind::module_& module);
void add_mxnet(nanobind::module_& module);
void add_paddle(nanobind::module_& module);
void add_tflite(nanobind::module_& module);
void add_sweep(nanobind::module_& module);
void add_to_mxnet(nanobind::module_& module);
void add_translate(nanobind::module_& module);
void add_verify(nanobind::module_& module);

}  // namespace nnferry::bindings

#pragma once

#include "nnferry/formats/torch/write/python/statement.h"
#include "nnferry/graph/tensor.h"

namespace nnferry::pytorch::modules {

/// Calls the variables that the last statement returns after the model's outputs, where those have names of their own.
void name_outputs(const py::Block& body, const Strings& names);

/// Wherever more than two tensors without a name are alive, names those that live longest: after what makes them, or
/// else after what is done with them.
void name_crowded_variables(const py::Block& body, const py::Exprs& parameters);

}  // namespace nnferry::pytorch::modules

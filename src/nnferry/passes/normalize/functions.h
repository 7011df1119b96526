#pragma once

#include "nnferry/graph/model.h"

namespace nnferry {

/// Replaces every call of one of the model's own functions by its body, and drops the functions.
void inline_functions(Model& model);

}  // namespace nnferry

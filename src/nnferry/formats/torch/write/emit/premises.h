#pragma once

#include <vector>

#include "nnferry/analysis/premise.h"
#include "nnferry/formats/torch/write/python/statement.h"

namespace nnferry::pytorch {

/// Statements that raise a ValueError, naming the inputs, unless the premises hold for the arguments of `forward`.
py::Block check_premises(const std::vector<Premise>& premises, const py::Statement& forward);

}  // namespace nnferry::pytorch

#pragma once

#include <cstdint>
#include <map>

#include "nnferry/formats/torch/write/python/expr.h"

namespace nnferry::pytorch {

/// `x[:, a, ..., b]`: each index applies to its axis, and a negative axis counts from the back.
py::Expr subscript(const py::Expr& x, const std::map<std::int64_t, py::Expr>& indices);

}  // namespace nnferry::pytorch

#include "nnferry/formats/torch/write/ops/shared/indexing.h"

#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"

namespace nnferry::pytorch {

py::Expr subscript(const py::Expr& x, const std::map<std::int64_t, py::Expr>& indices) {
  if (indices.empty()) return x;
  const std::int64_t first = indices.begin()->first;
  const std::int64_t last = indices.rbegin()->first;
  if (first < -std::int64_t{limits::kRank} || last >= std::int64_t{limits::kRank}) fail("an axis is out of range");
  py::Exprs parts;
  const auto add = [&](std::int64_t axis) { parts.push_back(indices.contains(axis) ? indices.at(axis) : py::slice()); };
  for (std::int64_t axis = 0; axis <= last; ++axis) add(axis);
  if (first < 0) parts.push_back(py::ellipsis());
  for (std::int64_t axis = first; axis < 0; ++axis) add(axis);
  return x[parts.size() == 1 ? parts[0] : py::tuple(parts)];
}

}  // namespace nnferry::pytorch

#pragma once

#include "nnferry/formats/torch/write/python/expr.h"
#include "nnferry/graph/type.h"

namespace nnferry::pytorch {

/// Like `torch.int64`. A packed type gives the type that holds one of its elements.
py::Expr torch_dtype(DType dtype);

/// The Python annotation for values of this type.
py::Expr annotation(const Type& type);

/// A 1-D list of the tensor's elements, as Python literals.
py::Exprs element_literals(const Tensor& tensor);

}  // namespace nnferry::pytorch

#include "nnferry/formats/torch/write/emit/dtypes.h"

#include "nnferry/graph/error.h"

namespace nnferry::pytorch {
namespace {

py::Expr scalar_annotation(DType dtype) {
  if (dtype == DType::String) return py::name("str");
  return py::name(is_float(dtype) ? "float" : "int");
}

}  // namespace

py::Expr torch_dtype(DType dtype) {
  std::string name(name_of(unpacked(dtype)));
  if (bit_width(dtype) == 0) fail("PyTorch has no {} tensors", name);
  if (name.starts_with("float8")) name.insert(6, "_");
  if (dtype == DType::Float8E8M0) name += "fnu";
  return py::name("torch").attr(name);
}

py::Expr annotation(const Type& type) {
  switch (type.kind) {
    case Type::Kind::Tensor: return type.dtype == DType::String ? py::name("np").attr("ndarray") : py::name("Tensor");
    case Type::Kind::Sequence: return py::name("list")[annotation(*type.element)];
    case Type::Kind::Optional: return py::binary(annotation(*type.element), "|", {});
    case Type::Kind::Map:
      return py::name("dict")[py::tuple({scalar_annotation(type.dtype), scalar_annotation(type.element->dtype)})];
    default: return py::name("Any");
  }
}

py::Exprs element_literals(const Tensor& tensor) {
  py::Exprs literals;
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) {
    for (const std::string& text : tensor.strings()) literals.push_back(py::str(text));
  } else if (is_float(dtype)) {
    for (const double value : tensor.floats())
      literals.push_back(dtype == DType::Float64 ? py::Expr(value) : py::float32(value));
  } else {
    for (const std::int64_t value : tensor.ints()) {
      if (dtype == DType::UInt64 && value < 0) {
        literals.emplace_back(py::Expr::Kind::Literal, std::to_string(static_cast<std::uint64_t>(value)), py::Exprs{});
      } else {
        literals.push_back(dtype == DType::Bool ? py::Expr(value != 0) : py::Expr(value));
      }
    }
  }
  return literals;
}

}  // namespace nnferry::pytorch

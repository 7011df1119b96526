#include "nnferry/graph/type.h"

#include <utility>

#include "nnferry/graph/error.h"
#include "nnferry/graph/limits.h"

namespace nnferry {

Type Type::tensor(DType dtype, std::optional<Shape> shape) { return {Kind::Tensor, dtype, std::move(shape), nullptr}; }

Type Type::of(const Tensor& tensor) {
  return Type::tensor(tensor.dtype(), Shape(tensor.dims().begin(), tensor.dims().end()));
}

Type Type::container(Kind kind, Type element) {
  return {kind, DType::Undefined, std::nullopt, std::make_shared<const Type>(std::move(element))};
}

std::optional<std::int64_t> Type::rank() const { return shape ? std::optional(std::ssize(*shape)) : std::nullopt; }

std::optional<Ints> Type::static_dims() const { return shape ? static_values(*shape) : std::nullopt; }

Type Type::without_shape() const {
  return {kind, dtype, std::nullopt, element ? std::make_shared<const Type>(element->without_shape()) : nullptr};
}

std::string Type::to_string() const {
  switch (kind) {
    case Kind::Unknown: return "unknown";
    case Kind::Sequence: return fmt::format("sequence<{}>", element->to_string());
    case Kind::Optional: return fmt::format("optional<{}>", element->to_string());
    case Kind::Map: return fmt::format("map<{},{}>", name_of(dtype), element->to_string());
    case Kind::Tensor: break;
  }
  if (!shape) return std::string(name_of(dtype));
  std::string dims;
  for (const Dim& dim : *shape) dims += (dims.empty() ? "" : ",") + dim.to_string();
  return fmt::format("{}[{}]", name_of(dtype), dims);
}

Shape unknown_shape(std::int64_t rank) {
  if (std::cmp_greater(rank, limits::kRank)) fail("a rank of {} is above the limit of {}", rank, limits::kRank);
  Shape shape;
  while (std::ssize(shape) < rank) shape.push_back(Dim::size());
  return shape;
}

Type join(const Type& a, const Type& b) {
  using Kind = Type::Kind;
  if (a.kind == Kind::Optional && b.kind != Kind::Optional) return Type::container(a.kind, join(*a.element, b));
  if (b.kind == Kind::Optional && a.kind != Kind::Optional) return join(b, a);
  if (a.kind == Kind::Unknown || b.kind == Kind::Unknown) return (a.kind == Kind::Unknown ? b : a).without_shape();
  if (a.kind != b.kind || a.dtype != b.dtype) fail("a value is both {} and {}", a.to_string(), b.to_string());

  Type joined = a;
  if (a.element) joined.element = std::make_shared<const Type>(join(*a.element, *b.element));
  if (!joined.shape || !b.shape || a.rank() != b.rank()) {
    joined.shape.reset();
    return joined;
  }
  for (std::size_t i = 0; i < b.shape->size(); ++i) {
    if ((*joined.shape)[i] != (*b.shape)[i]) (*joined.shape)[i] = Dim::size();
  }
  return joined;
}

std::int64_t normalize_axis(std::int64_t axis, std::int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

}  // namespace nnferry

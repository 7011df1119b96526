// Tensors, types and attributes, to and from ONNX's messages.

#include <algorithm>
#include <cstring>

#include "nnferry/graph/limits.h"
#include "nnferry/schema/proto.h"

namespace nnferry::schema {
namespace {

template <typename Field>
std::string raw_bytes_of(const Field& field) {
  return {reinterpret_cast<const char*>(field.data()), field.size() * sizeof(field[0])};
}

/// Keeps the low `bits` of each entry of a field whose entries are wider than the elements.
template <typename Field>
std::string narrowed(const Field& field, int bits) {
  std::string data;
  std::uint64_t pending = 0;
  int pending_bits = 0;
  for (const auto entry : field) {
    pending |= (static_cast<std::uint64_t>(entry) & ((std::uint64_t{1} << bits) - 1)) << pending_bits;
    for (pending_bits += bits; pending_bits >= 8; pending_bits -= 8, pending >>= 8) data += static_cast<char>(pending);
  }
  if (pending_bits > 0) data += static_cast<char>(pending);
  return data;
}

std::string inline_data(const onnx::TensorProto& proto, DType dtype) {
  if (!proto.raw_data().empty()) return proto.raw_data();
  switch (dtype) {
    case DType::Float32:
    case DType::Complex64: return raw_bytes_of(proto.float_data());
    case DType::Float64:
    case DType::Complex128: return raw_bytes_of(proto.double_data());
    case DType::Int64: return raw_bytes_of(proto.int64_data());
    case DType::UInt64: return raw_bytes_of(proto.uint64_data());
    case DType::UInt32: return narrowed(proto.uint64_data(), 32);
    default:
      // An entry holds a whole byte of the 2-bit and 4-bit types, and one element of the others.
      return narrowed(proto.int32_data(), bit_width(dtype) <= 4 ? 8 : bit_width(dtype));
  }
}

template <typename TensorType>
Type read_tensor_type(const TensorType& proto, const DimReader& read_dim) {
  Type type = Type::tensor(dtype_from_code(proto.elem_type()));
  if (!proto.has_shape()) return type;
  if (std::cmp_greater(proto.shape().dim_size(), limits::kRank)) {
    fail("a rank of {} is above the limit of {}", proto.shape().dim_size(), limits::kRank);
  }
  type.shape.emplace();
  for (const auto& dim : proto.shape().dim()) {
    type.shape->push_back(dim.has_dim_value() && dim.dim_value() >= 0 ? dim.dim_value() : read_dim(dim.dim_param()));
  }
  return type;
}

struct AttributeWriter {
  using Kind = onnx::AttributeProto;
  onnx::AttributeProto* proto;

  Kind::AttributeType operator()(std::int64_t value) const {
    proto->set_i(value);
    return Kind::INT;
  }
  Kind::AttributeType operator()(double value) const {
    proto->set_f(static_cast<float>(value));
    return Kind::FLOAT;
  }
  Kind::AttributeType operator()(const std::string& value) const {
    proto->set_s(value);
    return Kind::STRING;
  }
  Kind::AttributeType operator()(const Ints& values) const {
    proto->mutable_ints()->Add(values.begin(), values.end());
    return Kind::INTS;
  }
  Kind::AttributeType operator()(const Floats& values) const {
    for (const double value : values) proto->add_floats(static_cast<float>(value));
    return Kind::FLOATS;
  }
  Kind::AttributeType operator()(const Strings& values) const {
    for (const std::string& value : values) proto->add_strings(value);
    return Kind::STRINGS;
  }
  Kind::AttributeType operator()(const Tensor& value) const {
    write_tensor(value, *proto->mutable_t());
    return Kind::TENSOR;
  }
  Kind::AttributeType operator()(const std::vector<Tensor>& values) const {
    for (const Tensor& value : values) write_tensor(value, *proto->add_tensors());
    return Kind::TENSORS;
  }
  Kind::AttributeType operator()(const Type& value) const {
    write_type(value, *proto->mutable_tp(), &Dim::name);
    return Kind::TYPE_PROTO;
  }
  Kind::AttributeType operator()(const std::shared_ptr<Graph>& /*graph*/) const {
    proto->mutable_g();
    return Kind::GRAPH;
  }
  Kind::AttributeType operator()(const AttributeReference& reference) const {
    proto->set_ref_attr_name(reference.name);
    return Kind::UNDEFINED;
  }
};

}  // namespace

Tensor read_tensor(const onnx::TensorProto& proto, const ExternalData& external) {
  const DType dtype = dtype_from_code(proto.data_type());
  Ints dims(proto.dims().begin(), proto.dims().end());
  if (dtype == DType::String) return {std::move(dims), Strings(proto.string_data().begin(), proto.string_data().end())};
  Bytes bytes = proto.data_location() == onnx::TensorProto::EXTERNAL
                    ? external(proto, byte_count(dtype, element_count(dims)))
                    : owned_bytes(inline_data(proto, dtype));
  return {dtype, std::move(dims), std::move(bytes)};
}

Tensor read_tensor(const onnx::SparseTensorProto& proto, const ExternalData& external) {
  const Tensor values = read_tensor(proto.values(), external);
  const Tensor indices = read_tensor(proto.indices(), external);
  const Ints dims(proto.dims().begin(), proto.dims().end());
  const std::int64_t count = element_count(dims);
  const std::int64_t width = bit_width(values.dtype()) / 8;
  if (width == 0) fail("sparse {} tensors are not supported", name_of(values.dtype()));
  if (count * width > limits::kDensifiedBytes) fail("a sparse tensor is too large to be made dense");
  // An index is one number in the flattened tensor, or one for each axis.
  const Ints extents = indices.rank() == 2 ? dims : Ints{count};
  if (indices.size() != values.size() * std::ssize(extents)) fail("a sparse tensor's indices do not fit its values");

  const Ints coordinates = indices.ints();
  const std::string stored = values.bytes()->read_all();
  std::string dense(static_cast<std::size_t>(count * width), '\0');
  auto coordinate = coordinates.begin();
  for (std::int64_t i = 0; i < values.size(); ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*coordinate < 0 || *coordinate >= extent) fail("a sparse tensor has an index out of range");
      position = (position * extent) + *coordinate++;
    }
    std::copy_n(stored.begin() + (i * width), width, dense.begin() + (position * width));
  }
  return {values.dtype(), dims, owned_bytes(std::move(dense))};
}

void write_tensor(const Tensor& tensor, onnx::TensorProto& proto) {
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  proto.mutable_dims()->Add(tensor.dims().begin(), tensor.dims().end());
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.strings()) proto.add_string_data(text);
  } else {
    proto.set_raw_data(tensor.bytes()->read_all());
  }
}

Type read_type(const onnx::TypeProto& proto, const DimReader& read_dim) {
  using Kind = Type::Kind;
  switch (proto.value_case()) {
    case onnx::TypeProto::kTensorType: return read_tensor_type(proto.tensor_type(), read_dim);
    case onnx::TypeProto::kSparseTensorType: return read_tensor_type(proto.sparse_tensor_type(), read_dim);
    case onnx::TypeProto::kSequenceType:
      return Type::container(Kind::Sequence, read_type(proto.sequence_type().elem_type(), read_dim));
    case onnx::TypeProto::kOptionalType:
      return Type::container(Kind::Optional, read_type(proto.optional_type().elem_type(), read_dim));
    case onnx::TypeProto::kMapType: {
      Type map = Type::container(Kind::Map, read_type(proto.map_type().value_type(), read_dim));
      map.dtype = dtype_from_code(proto.map_type().key_type());
      return map;
    }
    default: return {};
  }
}

void write_type(const Type& type, onnx::TypeProto& proto, const DimWriter& write_dim) {
  switch (type.kind) {
    case Type::Kind::Unknown: return;
    case Type::Kind::Sequence:
      write_type(*type.element, *proto.mutable_sequence_type()->mutable_elem_type(), write_dim);
      return;
    case Type::Kind::Optional:
      write_type(*type.element, *proto.mutable_optional_type()->mutable_elem_type(), write_dim);
      return;
    case Type::Kind::Map:
      proto.mutable_map_type()->set_key_type(static_cast<int>(type.dtype));
      write_type(*type.element, *proto.mutable_map_type()->mutable_value_type(), write_dim);
      return;
    case Type::Kind::Tensor: break;
  }
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : *type.shape) {
    auto& written = *shape.add_dim();
    if (const std::optional<std::int64_t> size = dim.value()) {
      written.set_dim_value(*size);
    } else if (std::string name = write_dim ? write_dim(dim) : ""; !name.empty()) {
      written.set_dim_param(std::move(name));
    }
  }
}

void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto) {
  proto.set_name(attribute.name);
  proto.set_type(std::visit(AttributeWriter{&proto}, attribute.value));
}

}  // namespace nnferry::schema

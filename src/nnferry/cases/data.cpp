#include "nnferry/cases/data.h"

#include <onnx/onnx-data.pb.h>

#include "nnferry/graph/limits.h"
#include "nnferry/schema/proto.h"

namespace nnferry::cases {
namespace {

Tensor tensor_of(const Data& data) {
  const std::optional<DType> dtype = dtype_from_name(data.dtype);
  if (!dtype) fail("'{}' is not an element type", printable(data.dtype));
  if (*dtype == DType::String) return {data.dims, data.strings};
  return {*dtype, data.dims, owned_bytes(data.bytes)};
}

Type infer_type(const Data& data, int depth) {
  if (depth > limits::kNesting) fail("it is nested more than {} deep", limits::kNesting);
  if (data.kind == Data::Kind::Tensor) return Type::of(tensor_of(data));
  if (data.items.empty()) fail("it is empty, so its type has to be given");
  const Type item = infer_type(data.items.front(), depth + 1);
  if (data.kind == Data::Kind::Optional) return Type::container(Type::Kind::Optional, item);
  return Type::container(Type::Kind::Sequence, item.without_shape());
}

void write(const Data& data, const Type& type, onnx::TensorProto& proto) {
  if (data.kind != Data::Kind::Tensor || !type.is_tensor()) fail("it is not of the type {}", type.to_string());
  const Tensor tensor = tensor_of(data);
  const auto fits = [](const Dim& dim, std::int64_t size) { return dim.value().value_or(size) == size; };
  if (tensor.dtype() != type.dtype || (type.shape && !std::ranges::equal(*type.shape, tensor.dims(), fits))) {
    fail("it is {}, not {}", Type::of(tensor).to_string(), printable(type.to_string()));
  }
  schema::write_tensor(tensor, proto);
}

void write(const Data& data, const Type& type, onnx::SequenceProto& proto) {
  if (data.kind != Data::Kind::Sequence) fail("it is not a sequence, as the type {} asks", printable(type.to_string()));
  const bool holds_sequences = type.element->kind == Type::Kind::Sequence;
  proto.set_elem_type(holds_sequences ? onnx::SequenceProto::SEQUENCE : onnx::SequenceProto::TENSOR);
  for (const Data& item : data.items) {
    if (holds_sequences) {
      write(item, *type.element, *proto.add_sequence_values());
    } else {
      write(item, *type.element, *proto.add_tensor_values());
    }
  }
}

void write(const Data& data, const Type& type, onnx::OptionalProto& proto) {
  const bool is_wrapped = data.kind == Data::Kind::Optional;
  if (is_wrapped && data.items.size() > 1) fail("an optional holds at most one value");
  if (is_wrapped && data.items.empty()) {
    proto.set_elem_type(onnx::OptionalProto::UNDEFINED);
  } else if (type.element->kind == Type::Kind::Sequence) {
    proto.set_elem_type(onnx::OptionalProto::SEQUENCE);
    write(is_wrapped ? data.items.front() : data, *type.element, *proto.mutable_sequence_value());
  } else {
    proto.set_elem_type(onnx::OptionalProto::TENSOR);
    write(is_wrapped ? data.items.front() : data, *type.element, *proto.mutable_tensor_value());
  }
}

template <typename Message>
std::string serialize_as(const Data& data, const Type& type, const std::string& name) {
  Message message;
  message.set_name(name);
  write(data, type, message);
  return message.SerializeAsString();
}

}  // namespace

Data data_of(const Tensor& tensor) {
  Data data{.dtype = std::string(name_of(tensor.dtype())), .dims = tensor.dims()};
  if (tensor.dtype() == DType::String) {
    data.strings = tensor.strings();
  } else {
    data.bytes = tensor.bytes()->read_all();
  }
  return data;
}

Bytes no_external_data(const onnx::TensorProto& /*tensor*/, std::int64_t /*size*/) {
  fail("a case cannot have external data");
}

onnx::TypeProto type_of(const Data& data) {
  onnx::TypeProto proto;
  schema::write_type(infer_type(data, 0), proto);
  return proto;
}

std::string serialize(const Data& data, const onnx::ValueInfoProto& declared) {
  const Type type = schema::read_type(declared.type());
  if (type.kind == Type::Kind::Sequence) return serialize_as<onnx::SequenceProto>(data, type, declared.name());
  if (type.kind == Type::Kind::Optional) return serialize_as<onnx::OptionalProto>(data, type, declared.name());
  return serialize_as<onnx::TensorProto>(data, type, declared.name());
}

}  // namespace nnferry::cases

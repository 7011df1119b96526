#pragma once

#include <onnx/onnx_pb.h>

#include <functional>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/model.h"

/// Between ONNX's messages and the graph. Only `schema/`, `onnx/` and `cases/` include this.
namespace nnferry::schema {

/// Finds the data of a tensor that has it elsewhere. It is given the size that the tensor needs.
using ExternalData = std::function<Bytes(const onnx::TensorProto&, std::int64_t size)>;
/// Turns a dimension that is no size into a Dim, and back.
using DimReader = std::function<Dim(const std::string& name)>;
using DimWriter = std::function<std::string(const Dim&)>;

Tensor read_tensor(const onnx::TensorProto& proto, const ExternalData& external);
Tensor read_tensor(const onnx::SparseTensorProto& proto, const ExternalData& external);
/// Loads the elements.
void write_tensor(const Tensor& tensor, onnx::TensorProto& proto);

Type read_type(const onnx::TypeProto& proto, const DimReader& read_dim = Dim::size);
/// Without `write_dim`, or where it gives an empty name, a symbolic dimension is left blank.
void write_type(const Type& type, onnx::TypeProto& proto, const DimWriter& write_dim = {});

/// A graph is written as an empty one.
void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto);

Opsets read_opsets(const google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports);
/// Resolves names, and puts the nodes in an order in which they can run.
std::shared_ptr<Graph> read_graph(const onnx::GraphProto& proto, const Opsets& opsets, const ExternalData& external);
/// `outer` gives the opsets that the function does not import itself.
Function read_function(const onnx::FunctionProto& proto, const Opsets& outer, const ExternalData& external);

}  // namespace nnferry::schema

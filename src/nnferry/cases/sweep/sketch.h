#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "nnferry/graph/attributes.h"

namespace nnferry::cases::sweep {

/// A value that the node, or a graph inside it, reads.
struct Operand {
  std::string name;
  DType dtype = DType::Undefined;
  std::vector<Tensor> items;  ///< The tensor, or those of the sequence.
  bool is_sequence = false;
  bool is_optional = false;
  bool is_absent = false;  ///< An optional that holds nothing. `items` then only give its type.
  bool is_constant = false;
  Ints free_axes;
  bool names_free_axes = false;
};

/// A drawn node with its operands.
struct Sketch {
  std::string op;
  int opset = 0;
  Strings inputs;  ///< An omitted one is empty, as is an omitted output.
  Strings outputs;
  std::vector<DType> output_dtypes;  ///< For the old operators that ONNX infers nothing of.
  Attributes attributes;
  std::vector<std::pair<std::string, std::string>> graphs;  ///< Attributes, in ONNX's text syntax.
  std::vector<Operand> operands;
};

/// The serialized model. Empty if ONNX's inference rejects the node.
std::optional<std::string> encode_model(const Sketch& sketch);
/// Whether the two make one model, if their inputs' sizes are left free.
bool share_a_model(const Sketch& a, const Sketch& b);
/// A TensorProto, SequenceProto or OptionalProto for each of the model's inputs.
Strings encode_inputs(const Sketch& sketch);

}  // namespace nnferry::cases::sweep

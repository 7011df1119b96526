#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "nnferry/graph/graph.h"

/// A TFLite file, with its indices checked and its weights still on the disk.
namespace nnferry::tflite {

/// Each real number is `(level - zero_point) * scale`. Empty for a tensor that is not quantized.
struct Quantization {
  Floats scales;  ///< One, or one for each index along `axis`.
  Ints zero_points;
  std::int64_t axis = 0;

  bool operator==(const Quantization&) const = default;
};

struct TensorInfo {
  std::string name;
  DType dtype = DType::Undefined;  ///< Undefined for the handle of a variable or a table.
  std::optional<Ints> dims;        ///< As recorded, with -1 for a free size.
  Quantization quantization;
  std::optional<Tensor> constant;
  bool is_variable = false;
  std::string problem;  ///< Why it cannot be used, like `is quantized in blocks`.

  /// Wider integers have a scale only as biases, which their layers see to.
  [[nodiscard]] bool is_quantized() const {
    return !quantization.scales.empty() && is_integer(dtype) && bit_width(dtype) <= 16;
  }
  [[nodiscard]] Type type() const;
};

/// A position in `Subgraph::tensors`, or -1 for an omitted operand.
using TensorId = std::int64_t;

struct Operation {
  std::string type;  ///< Like `CONV_2D`, or a custom operator's name.
  bool is_custom = false;
  Ints inputs;
  Ints outputs;
  Ints intermediates;
  Attributes options;  ///< A field that has its default may be absent.
  Ints raw_options;    ///< A custom operator's, as 32-bit words, if they are no FlexBuffer.
};

struct Subgraph {
  std::vector<TensorInfo> tensors;
  Ints inputs;
  Ints outputs;
  std::vector<Operation> operations;
};

struct Signature {
  std::string key;
  std::size_t graph;
};

struct Program {
  std::string description;
  std::vector<Subgraph> graphs;  ///< There is at least one.
  std::vector<Signature> signatures;
  Bytes facts;  ///< The note TFLITE_METADATA. Null if there is none.
};

Program parse(const std::filesystem::path& file);

/// The model's name and licence, and the normalisation and the labels of these inputs and outputs of its first graph.
Metadata read_metadata(const Program& program, const Bytes& file, const Strings& inputs, const Strings& outputs);

}  // namespace nnferry::tflite

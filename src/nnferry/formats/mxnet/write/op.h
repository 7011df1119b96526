#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>

#include "nnferry/convert/attribute_reader.h"
#include "nnferry/convert/registry.h"
#include "nnferry/formats/mxnet/write/arrays.h"
#include "nnferry/graph/graph.h"

namespace nnferry::mxnet::writing {

class Lowering;

/// The type that converters compute elements of `dtype` in: float32 for float16, and uint8 for bool.
DType working_type(DType dtype);

/// What a converter sees of its node, and how it answers. To refuse the node, it calls `fail` with the reason.
class Op : public AttributeReader {
 public:
  Op(Lowering& lowering, const Node& node) : AttributeReader(node.attributes), lowering_(&lowering), node_(&node) {}

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] Lowering& lowering() const { return *lowering_; }
  [[nodiscard]] Net& net() const;

  // Inputs.

  /// Whether the input is given, and not known to be empty.
  [[nodiscard]] bool has(std::size_t slot) const;
  /// Whether the input's elements depend on those of the model's inputs.
  [[nodiscard]] bool depends_on_data(std::size_t slot) const;
  /// The element type in ONNX.
  [[nodiscard]] DType dtype(std::size_t slot = 0) const { return node_->required_input(slot).type.dtype; }
  /// In its working type.
  [[nodiscard]] Sym input(std::size_t slot = 0) const;
  [[nodiscard]] std::optional<Sym> optional_input(std::size_t slot) const;
  /// An input with one element, at rank 0.
  [[nodiscard]] Sym scalar(std::size_t slot) const { return reshape(input(slot), {}); }
  /// Those that are not known to be empty.
  [[nodiscard]] Syms inputs() const;
  /// The elements of a small input, if they are known before the model runs.
  [[nodiscard]] std::optional<Tensor> known(std::size_t slot) const;
  /// These refuse an input whose elements are not known, and call it `what`. An omitted input has none.
  [[nodiscard]] Ints known_ints(std::size_t slot, std::string_view what) const;
  [[nodiscard]] Floats known_floats(std::size_t slot, std::string_view what) const;
  [[nodiscard]] std::int64_t known_int(std::size_t slot, std::string_view what) const;
  /// The elements of an input that may be made from free sizes.
  [[nodiscard]] Shape sizes(std::size_t slot, std::string_view what) const;

  // Results.

  /// Whether anything uses that output.
  [[nodiscard]] bool wants(std::size_t slot) const;
  /// The working type of an output.
  [[nodiscard]] DType result_dtype(std::size_t slot = 0) const;
  [[nodiscard]] const Shape& result_shape(std::size_t slot = 0) const;
  void result(const Sym& value) { result(0, value); }
  /// Casts it to the output's type. Does nothing for an output that is not wanted.
  void result(std::size_t slot, const Sym& value);

  /// Throws if an attribute was not read, or a wanted output not given.
  void check_finished() const;

 private:
  [[noreturn]] void fail_unknown(std::size_t slot, std::string_view what) const;

  Lowering* lowering_;
  const Node* node_;
};

using Converter = std::function<void(Op&)>;

/// The converters from operators, in their newest form, to MXNet.
class Converters : public Registry<Converter> {
 public:
  /// For an operator that is a function of its one input.
  void add_unary(std::string_view op, Sym (*formula)(const Sym&));
  /// For an operator that is a function of its two inputs.
  void add_binary(std::string_view op, Sym (*formula)(const Sym&, const Sym&));
};

void add_all_ops(Converters& registry);

}  // namespace nnferry::mxnet::writing

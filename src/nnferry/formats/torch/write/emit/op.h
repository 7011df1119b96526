#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/convert/attribute_reader.h"
#include "nnferry/formats/torch/write/emit/registry.h"
#include "nnferry/formats/torch/write/python/expr.h"
#include "nnferry/graph/graph.h"

namespace nnferry::pytorch {

class Emitter;
struct LayerTensor;

using py::Expr;
using py::Exprs;
using py::functional;
using py::kw;
using py::kw_unless;
using py::torch;

/// A call of a function or class from `helpers/`. The package will carry it.
Expr helper(std::string_view name, const Exprs& arguments);

/// Makes a uint64 that is held in an int64 sort right, and undoes that.
Expr flip_top_bit(const Expr& x);

/// What a converter sees of its node, and how it answers. To refuse the node, it calls `fail` with the reason.
class Op : public AttributeReader {
 public:
  Op(Emitter& emitter, const Node& node, Elements elements)
      : AttributeReader(node.attributes), emitter_(&emitter), node_(&node), elements_(elements) {}

  [[nodiscard]] const Node& node() const { return *node_; }
  [[nodiscard]] Emitter& emitter() const { return *emitter_; }

  // What is known of the inputs.

  [[nodiscard]] bool has(std::size_t slot) const { return node_->input(slot) != nullptr; }
  [[nodiscard]] const Type& type(std::size_t slot = 0) const { return node_->required_input(slot).type; }
  /// The element type of what `input` gives: see `Elements`.
  [[nodiscard]] DType dtype(std::size_t slot = 0) const { return carrier(type(slot).dtype); }
  [[nodiscard]] std::optional<std::int64_t> rank(std::size_t slot = 0) const { return type(slot).rank(); }
  /// Refuses if the rank is unknown.
  [[nodiscard]] std::int64_t known_rank(std::size_t slot = 0) const;
  /// A new symbol if the rank is unknown.
  [[nodiscard]] Dim dim(std::size_t slot, std::int64_t axis) const;
  /// Null unless the input is a constant, whatever form the file gave it. It may be a weight.
  [[nodiscard]] const Tensor* constant(std::size_t slot) const;
  [[nodiscard]] std::optional<Ints> constant_ints(std::size_t slot) const;
  /// The values of a constant that is not a weight.
  [[nodiscard]] std::optional<Floats> constant_floats(std::size_t slot) const;
  [[nodiscard]] bool is_weight(std::size_t slot) const { return has(slot) && node_->input(slot)->is_weight; }

  // The inputs in Python. Each of these may be used several times.

  /// A tensor, or the list, dict or array that stands for the input. `None` if it is omitted. A float has the type that
  /// the node computes in, unless it is a setting.
  Expr input(std::size_t slot = 0);
  Exprs inputs();
  /// A Python number, if the input has one element and that is known without reading a tensor.
  std::optional<Expr> number(std::size_t slot);
  /// The inputs `slots`, which are broadcast together: numbers where that gives the same, but at least one tensor.
  Exprs operands(std::initializer_list<std::size_t> slots);
  /// A Python number for an input with one element, read from the tensor if need be. `None` if it is omitted.
  Expr scalar(std::size_t slot);
  /// Python numbers for the input's elements, if their count is known.
  std::optional<Exprs> items(std::size_t slot);
  /// A flat Python sequence of the input's elements. `None` if it is omitted.
  Expr list(std::size_t slot);
  /// One size of an input, as a Python int.
  Expr size(std::size_t slot, std::int64_t axis);

  // The module.

  /// A dtype that follows the module where it is the model's own float type, unless the node is precise.
  Expr dtype_of(DType dtype);
  Expr device();
  /// A call that makes a tensor, with `dtype` and `device` added.
  Expr create(std::string_view function, Exprs arguments, DType dtype);
  /// A buffer that holds a tensor made by the converter.
  Expr buffer(std::string_view hint, const Tensor& tensor);
  /// A submodule that owns `tensors`, or nothing if one of them is needed in another layout. See `State::layer`.
  std::optional<Expr> layer(std::string_view kind, const Expr& constructor, const std::vector<LayerTensor>& tensors);
  /// The `dtype` argument for a layer whose weight is this input; left out for float32.
  [[nodiscard]] Expr layer_dtype(std::size_t slot) const;

  /// Calls a function that autocast would lower, such as a convolution, and keeps autocast off if the node needs that.
  [[nodiscard]] Expr product(const Expr& function, Exprs arguments) const;

  // Results.

  /// Computes `value` once, for several uses.
  Expr local(const Expr& value);
  /// Whether anything uses that output.
  [[nodiscard]] bool wants(std::size_t slot) const;
  [[nodiscard]] const Type& result_type(std::size_t slot = 0) const;
  [[nodiscard]] DType result_dtype(std::size_t slot = 0) const { return carrier(result_type(slot).dtype); }
  void result(const Expr& value) { result(0, value); }
  /// Does nothing for an output that is not wanted.
  void result(std::size_t slot, const Expr& value);
  /// For a wanted output whose `elements` are known: a Python number for each.
  void result_sizes(std::size_t slot, Exprs numbers);
  /// Unpacks a sequence of `count` values into the first outputs.
  void results(const Expr& sequence, std::size_t count);
  /// Unpacks a sequence into `count` variables.
  Exprs unpack(const Expr& sequence, std::size_t count);

  /// Throws if an attribute was not read, or a wanted output not given.
  void check_finished() const;

 private:
  [[nodiscard]] DType carrier(DType dtype) const;
  Expr string_table();

  Emitter* emitter_;
  const Node* node_;
  Elements elements_;
  std::vector<std::optional<Expr>> inputs_;
  std::vector<bool> given_;
  std::optional<Expr> string_table_;
};

}  // namespace nnferry::pytorch

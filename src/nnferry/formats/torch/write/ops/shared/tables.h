#pragma once

#include <string_view>

#include "nnferry/formats/torch/write/emit/op.h"

/// For operators whose data are lists in their attributes, as those of `ai.onnx.ml` are.
namespace nnferry::pytorch {

/// Empty if the attribute is missing.
Floats float_list(Op& op, std::string_view name);
Strings string_list(Op& op, std::string_view name);

/// 1-D tensors.
Tensor vector_of(const Floats& values, DType dtype = DType::Float32);
Tensor vector_of(const Strings& values);
/// The elements of a 1-D tensor at `positions`.
Tensor pick(const Tensor& values, const Ints& positions);

/// The one of two lists that the node has. Refuses if it has neither.
Tensor strings_or_ints(Op& op, std::string_view strings, std::string_view ints);

/// A Python list of string literals.
Expr string_literals(const Strings& values);

/// A submodule whose tensors, if it has any, come from no constant of the graph.
Expr own_layer(Op& op, std::string_view kind, const Expr& constructor,
               const std::vector<std::pair<std::string, Tensor>>& tensors = {});

/// Where the elements of input 0 stand in a list of keys.
struct Search {
  Expr found;    ///< An int64 tensor of indices into `origins`; its length for an element that is no key.
  Ints origins;  ///< For each distinct key, its position in the list.
};

enum class Repeated : std::uint8_t { FirstWins, LastWins };

/// A NaN key matches every NaN.
Search search_keys(Op& op, const Expr& x, const Tensor& keys, Repeated repeated);

/// `values[indices]`, for a table of numbers or strings.
Expr look_up(Op& op, std::string_view hint, const Tensor& values, const Expr& indices);

}  // namespace nnferry::pytorch

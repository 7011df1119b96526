#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "nnferry/graph/builder.h"
#include "nnferry/graph/questions.h"

/// What the steps down and the decompositions are written with. All of it builds nodes in their newest form.
namespace nnferry::opset {

/// The integers of an input that an older version takes as the attribute `name`. Empty for an omitted one.
Ints known_ints(const Node& node, std::size_t slot, std::string_view name);
bool fits_float32(double number);
void drop_omitted_operands(Node& node);

Value* cast(Builder& b, Value* x, DType to);
Value* int_scalar(Builder& b, std::int64_t number);
Value* concat(Builder& b, const Values& parts);
/// The size of one axis, as a scalar.
Value* size_of(Builder& b, Value* x, std::int64_t axis);
/// 0, 1, ... for each position of `axis`, with as many axes of size 1 after it as follow in a tensor of `rank`.
Value* positions(Builder& b, Value* x, std::int64_t axis, std::int64_t rank);
/// Whether no element is below zero, whatever the model's inputs are.
bool is_never_negative(const Value& indices);
/// The indices as int64, with the scalar `size` added to the negative ones.
Value* from_front(Builder& b, Value* indices, Value* size);

/// Replaces the node by the function body that its operator has in `opset`. Returns false if there is none.
bool expand(Node& node, int opset);

}  // namespace nnferry::opset

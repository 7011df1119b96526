#pragma once

#include <cstdint>
#include <utility>

#include "nnferry/paddle/op.h"

/// What the converters of several families do to their operands.
namespace nnferry::paddle {

/// Casts tensors to their common type. Floats outrank integers and those booleans. Within a class the wider type wins,
/// but a 0-D tensor gives way.
Values promote(Net& b, Values operands);
/// The operands `x` and `y`, promoted and ready to broadcast. With a legacy `axis`, the one of lower rank lines up
/// there.
std::pair<Value*, Value*> binary_operands(Op& op, Net& b);
/// Expands tensors to their common shape.
Values broadcast_all(Net& b, Values parts);
/// Paddle's functions of real numbers take integers as float32.
Value* as_real(Net& b, Value* x);
/// Appends axes of size 1.
Value* with_trailing_axes(Net& b, Value* x, std::int64_t count);
/// Prepends axes of size 1 up to `rank`.
Value* with_rank(Net& b, Value* x, std::int64_t rank);
/// The axes, each counted from the front of `x`.
Ints front_axes(Ints axes, const Value* x);
/// Element `index` of a 1-D tensor, as 0-D.
Value* element_of(Net& b, Value* list, std::int64_t index);
/// Whether it is made of sizes and numbers that are never negative.
bool is_never_negative(Value* x);
/// A tensor of the sizes and the type of `x` that is filled with `value`.
Value* filled_like(Net& b, Value* x, double value);
/// The attribute `shape`, with the size at `output_dim_idx` taken from axis `input_dim_idx` of the operand `input`.
Value* sizes_with_batch(Op& op, Net& b);
/// A tensor of the numbers in the attribute `values`, or in the legacy one for their type.
Tensor listed_values(Op& op, DType dtype, Ints dims);
/// The values in order along `axis` and their positions. Equal values keep their order.
Values sorted(Net& b, Value* x, std::int64_t axis, bool is_descending = false);

/// Element `index` of a tensor array.
Value* array_element(Net& b, Value* array, Value* index);
/// The elements of a tensor array, concatenated or stacked.
Value* array_joined(Net& b, Value* array, std::int64_t axis, bool is_stacked);
/// The elements from `begin` up to `end` of a tensor array whose length is known when converting.
Value* array_part(Net& b, Value* array, std::int64_t begin, std::int64_t end);

}  // namespace nnferry::paddle

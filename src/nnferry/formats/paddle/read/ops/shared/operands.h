#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <optional>
#include <string_view>
#include <utility>

#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/paddle/read/op.h"

/// What the converters of several families do to their operands.
namespace nnferry::paddle {

/// Bounds the settings that converters multiply with each other.
inline constexpr std::int64_t kLargestSetting = std::numeric_limits<std::int32_t>::max();

inline constexpr std::string_view kSavedInTraining =
    "it drops at random, since the model was saved in training mode: call eval() before saving it";

/// Throws unless the operand `name` has this rank.
Value* input_of_rank(Op& op, std::string_view name, std::int64_t rank);
/// A setting with one entry from 1 to 2^31 for each of `count` axes. All are 1 if it is omitted.
Ints positive_ints(Op& op, std::string_view name, std::size_t count);
std::int64_t positive_integer(Op& op, std::string_view name, std::optional<std::int64_t> fallback = std::nullopt);
/// A 1-D constant.
Value* numbers_like(Builder& b, const Value* like, const Floats& values);

/// Casts tensors to their common type. Floats outrank integers and those booleans. Within a class the wider type wins,
/// but a 0-D tensor gives way.
Values promote(Builder& b, Values operands);
/// The operands `x` and `y`, promoted and ready to broadcast. With a legacy `axis`, the one of lower rank lines up
/// there.
std::pair<Value*, Value*> binary_operands(Op& op, Builder& b);
/// Expands tensors to their common shape.
Values broadcast_all(Builder& b, Values parts);
/// Paddle's functions of real numbers take integers as float32.
Value* as_real(Builder& b, Value* x);
/// Prepends axes of size 1 up to `rank`.
Value* with_rank(Builder& b, Value* x, std::int64_t rank);
/// The axes, each counted from the front of `x`.
Ints front_axes(Ints axes, const Value* x);
/// Element `index` of a 1-D tensor, as 0-D.
Value* element_of(Builder& b, Value* list, std::int64_t index);
/// A tensor of the sizes and the type of `x` that is filled with `value`.
Value* filled_like(Builder& b, Value* x, double value);
/// The attribute `shape`, with the size at `output_dim_idx` taken from axis `input_dim_idx` of the operand `input`.
/// A constant fill takes the number of its sequences for that of its rows.
Value* sizes_with_batch(Op& op, Builder& b);
/// A tensor of the numbers in the attribute `values`, or in the legacy one for their type.
Tensor listed_values(Op& op, DType dtype, Ints dims);
/// The values in order along `axis` and their positions. Equal values keep their order.
Values sorted(Builder& b, Value* x, std::int64_t axis, bool is_descending = false);

/// Element `index` of a tensor array.
Value* array_element(Builder& b, Value* array, Value* index);
/// The elements of a tensor array, concatenated or stacked.
Value* array_joined(Builder& b, Value* array, std::int64_t axis, bool is_stacked);
/// The elements from `begin` up to `end` of a tensor array whose length is known when converting.
Value* array_part(Builder& b, Value* array, std::int64_t begin, std::int64_t end);

}  // namespace nnferry::paddle

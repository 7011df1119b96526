#pragma once

#include <cstdint>
#include <limits>
#include <optional>

#include "nnferry/graph/graph.h"

/// The common questions about a value.
namespace nnferry {

/// The end of an axis, as the bound of a slice.
inline constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

/// A converter needs a rank or a size that is not known before the model runs. Knowing the inputs' shapes may help.
class UnknownShape : public Error {
 public:
  using Error::Error;
};

/// Throws unless it is a tensor of a known type.
DType dtype_of(const Value* value);
/// These throw `UnknownShape` where the rank is not known. The dims are valid as long as the value is.
const Shape& dims_of(const Value* value);
std::int64_t rank_of(const Value* value);
/// The size of one axis, which may be negative, if it is a fixed number. Throws if no tensor is so large, so that
/// callers can add to it.
std::optional<std::int64_t> fixed_size(const Value* value, std::int64_t axis);
/// The dims of a tensor value, if they are static and it has at most `limit` elements.
std::optional<Ints> small_dims(const Value* value, std::int64_t limit);

/// False for null, like the next three.
bool is_used(const Value* value);
/// Whether it is an output of a graph.
bool is_output(const Value* value);
/// Whether it is a tensor of one element, whatever the inputs are.
bool is_single(const Value* value);
/// Whether the input is there and may have elements.
bool is_given(const Value* input);

/// The elements of a constant of integers or booleans. Empty for any other value, for null, and for a constant that is
/// too large to load.
std::optional<Ints> constant_ints(const Value* value);
/// Likewise for a constant of any real numbers.
std::optional<Floats> constant_floats(const Value* value);
/// The one element of such a constant, unless it is a weight, which training may change.
std::optional<double> constant_number(const Value* value);

}  // namespace nnferry

#pragma once

#include <functional>

#include "nnferry/build/builder.h"

/// Paddle's branches and loops pass on variables that have no value yet, as a number of any type. ONNX needs each to
/// have the type of what later takes its place.
namespace nnferry::paddle {

Values branch_with_placeholders(Builder& b, Value* condition, const std::function<Values()>& yes,
                                const std::function<Values()>& no);
Values loop_with_placeholders(Builder& b, Value* condition, const Values& seeds, const Builder::Body& body);

}  // namespace nnferry::paddle

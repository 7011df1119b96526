#pragma once

#include "nnferry/graph/graph.h"

namespace nnferry::schema {

/// The type, without shapes, that the operators which use `value` require of it: that of an input or output which
/// must have the same type. Unknown if they leave it open. It looks only at the nearest nodes.
Type required_type(const Value& value);

}  // namespace nnferry::schema

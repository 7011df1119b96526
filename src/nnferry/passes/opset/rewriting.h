#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "nnferry/build/builder.h"
#include "nnferry/graph/questions.h"

/// What the steps down and the decompositions ask of a node, beside what the Builder gives them.
namespace nnferry::opset {

/// The integers of an input that an older version takes as the attribute `name`. Empty for an omitted one.
Ints known_ints(const Node& node, std::size_t slot, std::string_view name);
bool fits_float32(double number);
void drop_omitted_operands(Node& node);

/// Replaces the node by the function body that its operator has in `opset`. Returns false if there is none.
bool expand(Node& node, int opset);

}  // namespace nnferry::opset

#pragma once

#include <string_view>
#include <vector>

#include "nnferry/graph/error.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// A reader leaves this node for an operator that it cannot convert, with the recorded types, so that the rest is still
/// tried. Its attributes are `reason`, `advice`, and `follows` if an earlier stand-in may be all that is wrong.
inline constexpr std::string_view kStandIn = "nnferry::Unconverted";

/// The problems of those that remain once dead nodes are gone.
std::vector<Problem> find_stand_ins(Graph& graph);

}  // namespace nnferry

#pragma once

#include "nnferry/graph/model.h"

namespace nnferry::pytorch {

/// Passes each input that has an initial state through an `nnferry::Default`, which gives that for a `None`. Returns
/// how many of the last inputs may then be left out.
std::size_t add_default_states(Model& model);

}  // namespace nnferry::pytorch

#pragma once

#include <functional>
#include <vector>

#include "nnferry/convert/input_spec.h"
#include "nnferry/graph/model.h"

namespace nnferry {

using ReadWith = std::function<Model(const std::vector<InputSpec>&)>;

/// The nodes that work only at the size which the source declares, for an axis that `specs` set free. It reads the
/// source with that size and with a few others.
std::vector<Problem> find_built_in_sizes(const std::vector<InputSpec>& specs, const ReadWith& read);

}  // namespace nnferry

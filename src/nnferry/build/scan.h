#pragma once

#include <functional>

#include "nnferry/build/term.h"

namespace nnferry {

/// What one turn of a scan gives, or all of them together.
struct ScanTurn {
  Terms states;
  Terms results;
};

/// Runs `turn` on the states and on each row of the `scanned` tensors. A state keeps its shape. Returns the last
/// states, and the turns' results stacked in the order of the rows.
ScanTurn scan(const Terms& states, const Terms& scanned, bool is_reversed,
              const std::function<ScanTurn(const Terms& states, const Terms& rows)>& turn);

}  // namespace nnferry

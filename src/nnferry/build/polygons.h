#pragma once

#include "nnferry/build/term.h"

namespace nnferry {

/// The area that two polygons share over the area that they cover, without the last axis. That axis has x and y of each
/// corner in turn, and the others broadcast. A polygon may be concave and run either way round, but not cross itself.
Term polygon_overlap(const Term& a, const Term& b);

}  // namespace nnferry

#pragma once

#include <string>

#include "nnferry/graph/bytes.h"

namespace nnferry {

/// Sixteen hex digits that tell whether bytes were changed by accident or by honest work, not by a forger. Packages
/// store it, so it must stay the same on every platform and in every release.
std::string checksum(const ByteSource& bytes);

}  // namespace nnferry

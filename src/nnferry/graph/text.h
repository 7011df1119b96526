#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace nnferry {

/// The parts of `text` between any of the `separators`, without the empty ones.
std::vector<std::string> split(std::string_view text, std::string_view separators);

}  // namespace nnferry

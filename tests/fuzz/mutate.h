#pragma once

#include <random>
#include <string>
#include <string_view>

namespace nnferry::fuzz {

/// Changes one number, name or list entry of a file in text or in protobuf, and keeps its syntax. Most changes of
/// single bytes get no further than the parser.
std::string mutate(std::string_view file, std::mt19937& random);

}  // namespace nnferry::fuzz

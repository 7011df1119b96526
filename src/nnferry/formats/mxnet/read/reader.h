#pragma once

#include <filesystem>
#include <vector>

#include "nnferry/convert/reader.h"

namespace nnferry::mxnet {

const Reader& reader();

/// The variables that the heads depend on, and that are neither in the params nor labels, in the symbol's order.
Strings input_names(const std::filesystem::path& program, const std::filesystem::path& weights);

/// The operators that `read` converts: for each, its name and then its aliases.
std::vector<Strings> readable_operators();

}  // namespace nnferry::mxnet

#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "nnferry/graph/tensor.h"

namespace nnferry::mxnet::reading {

/// The arrays of a params file, by name without `arg:` or `aux:`.
using Params = std::unordered_map<std::string, Tensor>;

/// Whether a file that starts with `head` is a params file.
bool is_params(std::string_view head);

/// Reads the arrays' headers. Dense data stays in `file`; sparse arrays are made dense, and empty ones are left out.
Params read_params(const Bytes& file);

}  // namespace nnferry::mxnet::reading

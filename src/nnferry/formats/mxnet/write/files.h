#pragma once

#include <string>
#include <vector>

#include "nnferry/formats/mxnet/write/net.h"

namespace nnferry::mxnet::writing {

/// The text of `-symbol.json`, with a node on each line.
std::string symbol_file(const std::vector<SymbolNode>& nodes, const std::vector<Entry>& outputs);

/// The parts of `.params`. No weight is read.
std::vector<Bytes> params_file(const std::vector<SymbolNode>& nodes);

}  // namespace nnferry::mxnet::writing

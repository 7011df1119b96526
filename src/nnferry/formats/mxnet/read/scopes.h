#pragma once

#include <cstddef>

#include "nnferry/formats/mxnet/read/files/params.h"
#include "nnferry/formats/mxnet/read/files/symbol.h"

namespace nnferry::mxnet::reading {

/// Names the layers after their nodes, without what Gluon puts before and after every name.
class Scopes {
 public:
  Scopes(const Symbol& symbol, const Params& params);

  /// Empty for a node without weights.
  [[nodiscard]] Strings of(const SymbolNode& node) const;

 private:
  [[nodiscard]] bool is_layer(const SymbolNode& node) const;

  const Symbol* symbol_;
  const Params* params_;
  std::size_t prefix_length_ = 0;
};

}  // namespace nnferry::mxnet::reading

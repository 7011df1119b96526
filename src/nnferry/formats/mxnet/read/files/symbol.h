#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "nnferry/graph/attributes.h"

namespace nnferry::mxnet::reading {

/// One output of a node.
struct Entry {
  std::size_t node = 0;
  std::size_t output = 0;

  friend auto operator<=>(const Entry&, const Entry&) = default;
};

struct SymbolNode {
  std::string op;  ///< `null` for a variable.
  std::string name;
  std::vector<Entry> inputs;
  Attributes settings;     ///< What the operator is given, all as text.
  Attributes annotations;  ///< `__shape__` and its kin.

  [[nodiscard]] bool is_variable() const { return op == "null"; }
};

/// A symbol file, brought up to date as MXNet does when it loads one.
struct Symbol {
  std::vector<SymbolNode> nodes;  ///< Each comes after its inputs. No two variables that are in use share a name.
  std::vector<Entry> heads;
  int version = 0;                ///< Of the MXNet that saved it: 10901 is 1.9.1.
  bool has_numpy_shapes = false;  ///< Whether 0 is a size, rather than a mark for an unknown one.
};

/// Throws unless `text` is a well-formed symbol file.
Symbol parse_symbol(std::string_view text);

}  // namespace nnferry::mxnet::reading

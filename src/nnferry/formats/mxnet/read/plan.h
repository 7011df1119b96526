#pragma once

#include <string>
#include <vector>

#include "nnferry/formats/mxnet/read/files/params.h"
#include "nnferry/formats/mxnet/read/files/symbol.h"
#include "nnferry/graph/type.h"
#include "nnferry/passes/normalize/interface.h"

namespace nnferry::mxnet::reading {

/// What of a symbol is to be converted.
struct Plan {
  struct Output {
    Entry entry;
    std::string name;  ///< Empty for one of the symbol's own heads.
  };
  struct Input {
    std::size_t node;
    Type type;
  };

  std::vector<Output> outputs;
  std::vector<bool> is_needed;  ///< For each node.
  std::vector<Input> inputs;
};

/// Makes variables of the inner values that are named.
void cut_at_inputs(Symbol& symbol, const std::vector<InputSpec>& specs);

/// For a message: the nodes whose names are nearest.
std::string suggest_node(const Symbol& symbol, const std::string& wrong);

/// Finds the named outputs, or without names the heads, and the nodes and inputs that they need. It types nothing.
Plan make_plan(const Symbol& symbol, const Params& params, const Strings& outputs);

/// Throws if a layer's weight is neither in the params nor one of the inputs that the user gives.
void check_weights(const Symbol& symbol, const Params& params, const Plan& plan, const std::vector<InputSpec>& specs);

/// The inputs that a node reads at inference: all but a label.
std::vector<Entry> live_inputs(const SymbolNode& node);

}  // namespace nnferry::mxnet::reading

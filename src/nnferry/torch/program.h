#pragma once

#include <string>
#include <vector>

#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"
#include "nnferry/torch/custom_calls.h"
#include "nnferry/torch/python/statement.h"
#include "nnferry/torch/state.h"

namespace nnferry::pytorch {

/// A model as a PyTorch module: syntax trees, and tensors that have not been read yet.
struct Program {
  py::Block declarations;  ///< The body of `__init__`, after its call of `super`.
  py::Statement forward;
  std::vector<StoredTensor> tensors;
  std::vector<Tie> ties;
  std::vector<CustomFunction> custom_functions;
};

struct TranslateOptions {
  std::vector<CustomOp> custom_ops;
  /// Without it, each statement comes from one node.
  bool merges_statements = true;
  /// One class and a statement for each node, with no idioms recovered.
  bool flat = false;
};

/// Runs the passes that the writer needs on `model`, and converts it. The result is of no use if anything is reported.
Program translate(Model& model, Diagnostics& diagnostics, const TranslateOptions& options = {});

}  // namespace nnferry::pytorch

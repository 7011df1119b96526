#pragma once

#include <map>
#include <string>
#include <vector>

#include "nnferry/convert/options.h"
#include "nnferry/formats/torch/write/emit/custom_calls.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/python/statement.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/model.h"

namespace nnferry::pytorch {

/// A model as a PyTorch module: syntax trees, and tensors that have not been read yet.
struct Program {
  py::Block classes;  ///< Of the modules inside it.
  py::Expr base;
  py::Block init;  ///< The body of `__init__`.
  py::Statement forward;
  std::vector<StoredTensor> tensors;
  std::vector<Tie> ties;
  std::vector<CustomFunction> custom_functions;
  bool has_quantized_weights = false;
  /// Without `merges_statements`: the path that each attribute has in the nested classes.
  std::map<std::string, std::string> paths;
  Metadata metadata;
  std::optional<ModuleReport> modules;  ///< With `describes_modules`.
};

struct TranslateOptions {
  std::vector<CustomOp> custom_ops;
  /// Without it, there is one class, and each statement comes from one node.
  bool merges_statements = true;
  /// One class and a statement for each node, with no idioms recovered.
  bool flat = false;
  bool dequantize = false;
  bool describes_modules = false;
};

/// Runs the passes that the writer needs on `model`, and converts it. The result is of no use if anything is reported.
Program translate(Model& model, Diagnostics& diagnostics, const TranslateOptions& options = {});

/// Like `1,204 parameters (12 frozen), 2 fixed tables`.
std::string summarize(const Program& program);

}  // namespace nnferry::pytorch

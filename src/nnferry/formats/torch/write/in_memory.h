#pragma once

#include <map>
#include <string>
#include <vector>

#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/graph/model.h"

namespace nnferry::pytorch {

/// The source's names for what a layer or a statement takes and gives.
struct SourceNames {
  Strings inputs;
  Strings outputs;
};

/// What Python needs to make a module of a model, with no package on disk.
struct InMemory {
  std::string model;  ///< The class `Model`, with its imports.
  std::string ops;
  Strings inputs;
  Strings aliases;  ///< What the code calls each of the user's functions, in the order in which they were given.
  std::vector<StoredTensor> tensors;
  std::vector<Tie> ties;
  /// The class is flat. This is where each of its attributes is in the nested classes of a package.
  std::map<std::string, std::string> paths;
  std::map<std::string, SourceNames> layers;
  std::vector<SourceNames> statements;  ///< One for each in the body of `forward`.
};

/// Each of `custom_ops` is `[DOMAIN::]NAME=FUNCTION[:TYPES]`. Throws a `Refusal` if the model has no exact form.
InMemory translate_in_memory(Model& model, const Strings& custom_ops);

/// The name in `torch` of the tensor's dtype.
std::string dtype_name(const StoredTensor& stored);

}  // namespace nnferry::pytorch

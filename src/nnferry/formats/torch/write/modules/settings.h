#pragma once

#include <vector>

#include "nnferry/formats/torch/write/modules/variants.h"
#include "nnferry/formats/torch/write/python/names.h"

namespace nnferry::pytorch::modules {

/// What a class's constructor takes, and what each of its instances passes.
struct Constructor {
  std::vector<py::Parameter> parameters;
  std::vector<py::Exprs> arguments;
};

/// Makes a parameter of each way in which the family's instances differ, and writes those into its draft. `names` holds
/// the names that no parameter may hide.
Constructor write_settings(Family& family, const Signatures& signatures, py::Names names);

}  // namespace nnferry::pytorch::modules

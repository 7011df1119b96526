#pragma once

#include <vector>

#include "nnferry/convert/options.h"

namespace nnferry::pytorch {

/// Every operator that ONNX defines or that a registry names, sorted by domain and name.
std::vector<OperatorSupport> operator_support();

}  // namespace nnferry::pytorch

#pragma once

#include <string>
#include <utility>
#include <vector>

namespace nnferry::mxnet::writing {

/// Each of ONNX's operators, by its full name, with how it gets to MXNet: `converter`, `function`, `step`, `pass` or
/// `refused`.
std::vector<std::pair<std::string, std::string>> operator_support();

}  // namespace nnferry::mxnet::writing

#pragma once

#include <string>
#include <vector>

#include "nnferry/cases/cases.h"

namespace onnx {
class ModelProto;
}

namespace nnferry::cases {

/// The case for a model of one node, followed by one for each function body of its operator. All of them get the data
/// and tolerances of `pattern`, and are named after the graph. Opsets and an IR version are added where they are
/// missing.
std::vector<Case> family_of(onnx::ModelProto model, const Case& pattern);

/// The same for a serialized model, with no data.
std::vector<Case> family_of(const std::string& model);

/// Throws unless `name` can be that of a case's folder.
void check_name(const std::string& name);

}  // namespace nnferry::cases

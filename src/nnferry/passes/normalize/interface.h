#pragma once

#include <vector>

#include "nnferry/convert/input_spec.h"
#include "nnferry/graph/model.h"

namespace nnferry {

/// Makes inputs of the inner values that are named, after the others. Removes the nodes and inputs that are then
/// unused, unless `select_outputs` is still to choose these `outputs`.
void cut_at_inputs(Model& model, const std::vector<InputSpec>& specs, const Strings& outputs);

/// Fixes or frees the inputs' dimensions.
void override_inputs(Graph& graph, const std::vector<InputSpec>& specs);

/// Makes constants of inputs. Each setting is `NAME=VALUE`: one number or truth value for all elements, or a list with
/// commas. Returns those constants.
Values set_inputs(Graph& graph, const Strings& settings);

/// Makes the named values the outputs, and removes the nodes and inputs that they do not need.
void select_outputs(Graph& graph, const Strings& names);

}  // namespace nnferry

#pragma once

#include "nnferry/formats/torch/write/python/names.h"
#include "nnferry/formats/torch/write/python/statement.h"

/// Turns a function body with one variable for each value into one that a person might write. Each step is linear.
namespace nnferry::py {

/// Removes assignments whose variables nothing reads. Every expression is taken to be free of side effects.
/// Run it once on a body: it counts the mentions of each variable.
void remove_unused(Block& body);

/// Writes a value that only the next statement reads into that statement, as long as the line stays short.
/// Needs the counts that `remove_unused` leaves.
void inline_temporaries(Block& body);

/// Names the variables. A name is used again once its value is dead, which frees that value; where that would not
/// happen before the next layer runs, a `del` is added. `parameters` are variables that have their values from the
/// start.
void name_variables(Block& body, Names& names, const Exprs& parameters = {});

/// Python compiles at most 20 loops inside each other. This moves deeper ones into inner functions. Needs the names.
void limit_nesting(Statement& function);

}  // namespace nnferry::py

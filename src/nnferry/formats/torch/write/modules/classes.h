#pragma once

#include "nnferry/formats/torch/write/modules/tree.h"
#include "nnferry/formats/torch/write/modules/variables.h"
#include "nnferry/formats/torch/write/program.h"

namespace nnferry::pytorch::modules {

/// Writes the program's classes, one for all modules that differ only in numbers, and the methods of `Model`.
/// `locals` holds the names that no method may hide; `root_names` holds those of the model's inputs too.
void write_classes(Tree& tree, const Variables& variables, const py::Names& locals, const py::Names& root_names,
                   Program& program);

}  // namespace nnferry::pytorch::modules

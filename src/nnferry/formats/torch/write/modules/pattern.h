#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "nnferry/formats/torch/write/python/statement.h"
#include "nnferry/graph/tensor.h"

namespace nnferry::pytorch::modules {

/// A place in a module's code where another module of its class may have another number.
struct Hole {
  py::Expr value;
  std::string name;       ///< For a parameter that fills it.
  std::string attribute;  ///< That the statement in `__init__` sets. Empty in `forward`.
  bool is_keyword = false;
  int shape = -1;  ///< Numbers the calls of `reshape` that have only positive sizes, one of which could be left open.
};

/// The parameters of a layer or a class.
struct Signature {
  Strings positional;
  std::vector<std::pair<std::string, py::Expr>> options;  ///< With their defaults.
};

/// By the name of a layer, or by a dot and the name of one of the model's own classes.
using Signatures = std::unordered_map<std::string, Signature>;
Signatures layer_signatures();

/// A module's code without its numbers. Modules with equal texts compute the same, given the same numbers.
struct Pattern {
  std::string text;
  std::vector<Hole> holes;
};

/// Takes the pattern of `__init__` and `forward`. With `fillings`, one for each hole, also writes those into them.
Pattern match(py::Block& init, const py::Exprs& inputs, py::Block& forward, const Signatures& signatures,
              const py::Exprs* fillings = nullptr);

/// A constructor that leaves out an option fits one that gives it, once both spell out all of them.
void add_default_options(py::Block& init, const Signatures& signatures);
void remove_default_options(py::Block& init, const Signatures& signatures);

}  // namespace nnferry::pytorch::modules

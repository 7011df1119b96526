#pragma once

#include <map>
#include <string>

#include "nnferry/formats/torch/write/modules/variants.h"
#include "nnferry/formats/torch/write/python/names.h"

namespace nnferry::pytorch::modules {

/// What its class should be called: as the source does, or else after its attribute, or else after what it holds.
std::string class_hint(const Module& module);

/// Tells apart the classes that have one hint, by what the later ones have or lack, or by where they stand.
class ClassNames {
 public:
  explicit ClassNames(py::Names names) : names_(std::move(names)) {}
  std::string name(const Draft& draft);

 private:
  py::Names names_;
  std::map<std::string, Strings> firsts_;  ///< The traits of the first class with each hint.
};

}  // namespace nnferry::pytorch::modules

#pragma once

#include <unordered_map>

#include "nnferry/convert/options.h"
#include "nnferry/formats/torch/write/modules/tree.h"

namespace nnferry::pytorch::modules {

/// Describes the modules for `inspect`.
class Outline {
 public:
  /// Notes what each module computes. Call it while the tree has its units.
  Outline(const Tree& tree, const Graph& graph);
  /// Notes what each gives. Call it once the bodies are written.
  void note_outputs(const Tree& tree);
  /// Call it once the classes have their names. `tensors` have the keys of the flat class.
  [[nodiscard]] ModuleReport report(const Tree& tree, const std::vector<StoredTensor>& tensors);

 private:
  struct Entry {
    Dim multiply_adds;
    std::int64_t parameters = 0;
    Strings outputs;
  };

  [[nodiscard]] ModuleReport describe(const Module& module, std::string name);

  std::unordered_map<const Module*, Entry> entries_;
};

}  // namespace nnferry::pytorch::modules

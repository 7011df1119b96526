#pragma once

#include <string>
#include <unordered_map>

#include "nnferry/analysis/inference.h"
#include "nnferry/analysis/premise.h"
#include "nnferry/graph/model.h"

namespace nnferry::idioms {

/// Infers types again as the graph is rewritten, since a rewrite often proves sizes equal that were not before.
class Sizes final : public Inference {
 public:
  /// The dynamo exporter proves sizes equal, names them alike, and then reads each from whichever input it likes. This
  /// makes one symbol of those that also meet in a broadcast, as a premise. The graph needs `infer` afterwards.
  Sizes(Graph& graph, const Provenance& provenance);

  /// Never loses what was known of the outputs. Does nothing for a node with graphs, or outside ONNX's domain.
  void infer(Node& node) override;

  /// Adds the premise that none of these sets of sizes are all zero. False, and adds none, unless the inputs have them.
  bool rule_out_zeros(const std::vector<Shape>& sets);
  [[nodiscard]] const std::vector<Premise>& premises() const { return premises_; }

 private:
  void unify_exported_sizes(Graph& graph);
  void amend(Node& node) override;
  void resolve_prefixes(Node& node);

  std::vector<Type> before_;  ///< The types of the outputs of the node that is being inferred.
  std::vector<Premise> premises_;
  std::unordered_map<std::string, Premise::Place> places_;  ///< Of the inputs' free sizes.
  /// For the size of each `table[:n]`, that `n`. Broadcast with `n`, it gives `n` or the model fails.
  std::unordered_map<std::string, Dim> prefixes_;
};

}  // namespace nnferry::idioms

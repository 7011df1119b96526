#pragma once

#include <map>
#include <string>
#include <unordered_map>

#include "nnferry/analysis/inference.h"
#include "nnferry/analysis/premise.h"
#include "nnferry/graph/model.h"

namespace nnferry::idioms {

/// What holds for two values of which one is taken. Each pair of sizes that differ gets one symbol.
class SizeJoiner {
 public:
  Shape join(const Shape& a, const Shape& b);
  Type join(const Type& a, const Type& b);
  /// Empty unless both hold as many sizes.
  std::optional<Shape> join_elements(const Value& a, const Value& b);

 private:
  std::map<std::pair<std::string, std::string>, Dim> symbols_;
};

/// Infers types again as the graph is rewritten, since a rewrite often proves sizes equal that were not before.
class Sizes final : public Inference {
 public:
  /// The dynamo exporter proves sizes equal, names them alike, and then reads each from whichever input it likes. This
  /// makes one symbol of those that also meet in a broadcast, as a premise. The graph needs `infer` afterwards.
  ///
  /// With `has_cache`, it does that for any exporter, and rules out a sum of 0 by a premise on the input's size in it.
  Sizes(Graph& graph, const Provenance& provenance, bool has_cache);

  /// Never loses what was known of the outputs. Does nothing for a loop, or outside ONNX's domain.
  void infer(Node& node) override;

  /// Adds the premise that none of these sets of sizes are all zero. False, and adds none, unless the inputs have them.
  bool rule_out_zeros(const std::vector<Shape>& sets);
  [[nodiscard]] const std::vector<Premise>& premises() const { return premises_; }

 private:
  void unify_exported_sizes(Graph& graph);
  void amend(Node& node) override;
  void resolve_prefixes(Node& node);

  bool has_cache_;
  std::vector<Dim> input_sizes_;
  SizeJoiner joiner_;
  std::vector<Type> before_;  ///< The types of the outputs of the node that is being inferred.
  std::vector<Premise> premises_;
  std::unordered_map<std::string, Premise::Place> places_;  ///< Of the inputs' free sizes.
  /// For the size of each `table[:n]`, that `n`. Broadcast with `n`, it gives `n` or the model fails.
  std::unordered_map<std::string, Dim> prefixes_;
};

}  // namespace nnferry::idioms

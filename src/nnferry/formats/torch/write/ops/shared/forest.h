#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "nnferry/graph/tensor.h"

namespace nnferry::pytorch {

class Op;

/// Decision trees in one form, whichever operator they came from.
/// The leaves are nodes 0 to `leaves.size() - 1`, and the splits follow.
struct Forest {
  struct Vote {
    std::int64_t target;
    double weight;
  };
  struct Split {
    std::int64_t feature;
    double threshold;
    /// The next node for a feature that is below the threshold, equal to it, above it, or NaN.
    std::array<std::int64_t, 4> children;
  };

  Ints roots;
  std::vector<std::vector<Vote>> leaves;
  std::vector<Split> splits;
  std::int64_t targets = 0;
  Floats base;  ///< Added to the scores. Empty for none.
  DType dtype = DType::Float32;

  /// The most splits on a path. Throws if there is a cycle.
  [[nodiscard]] std::int64_t depth() const;
  /// Whether some tree votes for `target` in every leaf. There must be no cycle.
  [[nodiscard]] bool always_votes_for(std::int64_t target) const;
};

/// From a TreeEnsembleClassifier, whose votes' attributes start with `class`, or a TreeEnsembleRegressor (`target`).
Forest read_node_lists(Op& op, const std::string& prefix, std::int64_t targets);
Forest read_tree_ensemble(Op& op);

}  // namespace nnferry::pytorch

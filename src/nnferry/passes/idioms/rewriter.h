#pragma once

#include <functional>
#include <memory>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/graph/graph.h"
#include "nnferry/passes/idioms/pattern.h"

namespace nnferry::idioms {

class Sizes;

/// Builds nodes at one place, and types each at once.
class Maker {
 public:
  /// Builds just before `node`, and gives the new nodes its origin.
  Maker(Node& node, Sizes& sizes) : before_(&node), origin_(node.origin), sizes_(&sizes) {}

  /// Builds at the same place, with the origin of another node.
  [[nodiscard]] Maker as(const Node& node) const;

  Value* op(std::string_view name, Values inputs, Attributes attributes = {});
  /// For an internal operator, or where more is known than inference can tell.
  Value* op(std::string_view name, Values inputs, Attributes attributes, Type type);
  Value* ints(const Ints& values);
  Value* scalar(DType dtype, double value);
  /// The same constant with other dims, and all else that is known of it.
  Value* reshaped(const Value& constant, Ints dims);
  [[nodiscard]] Sizes& sizes() const { return *sizes_; }

 private:
  Node* before_;
  std::shared_ptr<const Origin> origin_;
  Sizes* sizes_;
};

/// Computes the result of a match anew, or gives null to leave it. What it built by then is removed.
using Replacement = std::function<Value*(const Match&, Maker&)>;

/// Rewrites, tried in the order in which they were added. Each must leave the graph simpler, so that they end.
class Rules {
 public:
  void add(const Pattern& pattern, const Replacement& replacement);

  /// Visits each node once, and whatever replaces it. With `infers`, every type is worked out again on the way.
  void apply(Graph& graph, Sizes& sizes, bool infers) const;

 private:
  struct Rule {
    Pattern pattern;
    Replacement replacement;
  };

  Value* replacement_for(Node& node, Sizes& sizes) const;

  std::unordered_map<std::string_view, std::vector<Rule>> rules_;
};

/// Erases the nodes that were needed only for these values, which have just lost a use.
void release(Values values);

}  // namespace nnferry::idioms

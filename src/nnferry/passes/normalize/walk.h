#pragma once

#include <cstddef>

#include "nnferry/analysis/inference.h"
#include "nnferry/graph/diagnostics.h"
#include "nnferry/graph/graph.h"

namespace nnferry {

/// Steps need their inputs' types, types need constants, and constants need the newest forms. So one walk does all of
/// it node by node, and goes over whatever replaces a node before it moves on. What a node throws is reported.
class Walk {
 public:
  explicit Walk(Diagnostics& diagnostics) : diagnostics_(&diagnostics) {}
  Walk(const Walk&) = delete;
  Walk& operator=(const Walk&) = delete;
  virtual ~Walk() = default;

  void visit(Graph& graph);

 protected:
  /// Returns whether it changed the graph at this place, so that the place needs another look.
  virtual bool rewrite(Node& node) = 0;

  /// Visits the graphs of a control flow node and types its outputs. Returns false for any other node.
  bool infer_graphs(Node& node);
  /// Types the outputs of a node in its newest form that passes its schema's check.
  void infer(Node& node) { inference_.infer(node); }
  /// Counts the nodes that functions expand to, and throws once they are too many.
  void count_expanded(std::size_t nodes);
  /// 1 in the main graph.
  [[nodiscard]] int depth() const { return depth_; }

 private:
  Diagnostics* diagnostics_;
  Inference inference_;
  int depth_ = 0;
  std::size_t expanded_nodes_ = 0;
};

/// Replaces an If with a constant condition by its branch. Like the next, it returns false for any other node.
bool take_branch(Node& node);
/// Makes a Cast of a CastLike whose type is known.
bool resolve_cast_like(Node& node);

}  // namespace nnferry

#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "nnferry/graph/graph.h"

namespace nnferry {

/// Adds nodes, in their operators' newest form, at one place in a graph.
class Builder {
 public:
  /// Builds just before `node`, and gives the new nodes its origin.
  explicit Builder(Node& node) : Builder(node.graph(), &node, node.origin) {}
  /// Builds before `before`, or at the end if that is null.
  Builder(Graph& graph, Node* before, std::shared_ptr<const Origin> origin)
      : graph_(&graph), before_(before), origin_(std::move(origin)) {}
  /// Builds just after `node`, and gives the new nodes its origin.
  static Builder after(Node& node) { return {node.graph(), node.next(), node.origin}; }

  /// `name` is `Add`, or `domain::Name`. Trailing null inputs are dropped.
  Node& node(std::string_view name, Values inputs, Attributes attributes, std::size_t output_count);
  /// A node with one output, which it returns.
  Value* op(std::string_view name, Values inputs, Attributes attributes = {});

  Value* constant(Tensor tensor) { return graph_->add_constant(std::move(tensor)); }
  /// A 1-D int64 constant.
  Value* ints(const Ints& values) { return constant(Tensor::of(values)); }
  Value* scalar(DType dtype, double value) { return constant(Tensor::from_floats(dtype, {}, {value})); }
  /// A scalar of the element type of `like`, whether or not that is known yet.
  Value* scalar_like(Value* like, double value);

 private:
  Graph* graph_;
  Node* before_;
  std::shared_ptr<const Origin> origin_;
};

/// Gives `node` a new value as its output `slot`, and lets `finish` compute the old output from it.
void postprocess(Node& node, std::size_t slot, const std::function<Value*(Builder&, Value*)>& finish);

}  // namespace nnferry

#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "nnferry/analysis/inference.h"
#include "nnferry/mxnet/read/term.h"

namespace nnferry::mxnet::reading {

/// Appends nodes to a graph that has no outputs yet. It types each at once, and folds what is small and no weight.
class Emitter {
 public:
  explicit Emitter(Graph& graph) : graph_(&graph) {}

  /// The nodes from here on are made of this source node.
  void begin(std::shared_ptr<const Origin> origin) { origin_ = std::move(origin); }
  /// For after a fault, when the types are guesses: inputs that do not fit then throw `UnknownShape`.
  void set_lenient(bool is_lenient) { is_lenient_ = is_lenient; }

  /// Throws if the inputs do not fit the operator.
  Terms node(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count);

  Term constant(Tensor tensor) { return {*this, graph_->add_constant(std::move(tensor))}; }
  /// A constant that holds what a params file stores. It is never evaluated, if it is of floats.
  Term stored(Tensor tensor, std::string name);
  /// For an integer type, the numbers are truncated.
  Term numbers(DType dtype, Ints dims, const Floats& values);
  Term ints(const Ints& values) { return constant(Tensor::of(values)); }
  /// A 1-D int64 value.
  Term list(const Sizes& sizes);
  /// 0, 1, ... up to `count`, in int64.
  Term positions(const Size& count);
  Term filled(const Term& shape, DType dtype, double number);

  /// A graph for a Loop or a Scan, with inputs of these types and the outputs that `body` makes of them.
  std::shared_ptr<Graph> subgraph(const std::vector<Type>& inputs, const std::function<Terms(const Terms&)>& body);
  /// A node with graphs, whose outputs' types the caller knows.
  Terms control_flow(std::string_view op, const Terms& inputs, Attributes attributes, const std::vector<Type>& outputs);

 private:
  Node& append(std::string_view op, const Terms& inputs, Attributes attributes, std::size_t output_count);

  Graph* graph_;
  std::shared_ptr<const Origin> origin_;
  Inference inference_;
  std::size_t nodes_made_ = 0;  ///< One counts once for each output, since a setting gives their number.
  bool is_lenient_ = false;
};

}  // namespace nnferry::mxnet::reading

#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "nnferry/graph/attributes.h"
#include "nnferry/graph/tensor.h"
#include "nnferry/graph/type.h"

namespace nnferry {

class Graph;
class Node;

using Metadata = std::vector<std::pair<std::string, std::string>>;

/// The source node that a node came from. Every node that a pass makes of it shares the same Origin.
struct Origin {
  std::string name;
  std::string op;  ///< `Resize`, or `domain::Name` outside the default domain.
  int version = 0;
  Strings inputs;
  Strings outputs;
  Strings scope;  ///< The path of the source's module that held it, outermost first.
  /// Set if `scope` was recovered from the data flow: the class at each of its levels, or nothing for a list or a
  /// layer.
  std::optional<Strings> inferred_classes;
  /// In a file where only the weights tell their modules: the path of the one whose part of the data flow holds it.
  Strings region;
  std::string doc;
  Metadata metadata;

  /// What a message calls the node: its name, or else its first output's.
  [[nodiscard]] std::string label() const;
};

/// What the file says of a constant, where its exporter recorded that.
enum class Role : std::uint8_t {
  Unstated,
  State,  ///< A parameter or a buffer of the source module, under its own name and in its own layout.
  Parameter,
  Buffer,       ///< One that its state dict lacks.
  SavedBuffer,  ///< One that its state dict has.
};

struct Use {
  Node* node;
  std::size_t slot;
};

/// A graph's input, a constant, or a node's output. Nodes in nested graphs use it directly.
class Value {
 public:
  std::string name;  ///< The source's. Passes leave it empty or repeat it; nothing is looked up by it.
  Type type;
  std::optional<Tensor> constant;
  Role role = Role::Unstated;
  bool is_weight = false;  ///< Set by `mark_weights`.
  /// The elements of a small integer or boolean tensor that is made from sizes, in row-major order.
  std::optional<std::vector<Dim>> elements;

  [[nodiscard]] Node* producer() const { return producer_; }
  /// In no particular order. Being a graph's output is a use by that graph's `sink()`.
  [[nodiscard]] const std::vector<Use>& uses() const { return uses_; }
  /// The one node that uses it, if it is used exactly once and that is not as a graph's output.
  [[nodiscard]] Node* sole_user() const;
  void replace_uses_with(Value* other);

 private:
  friend class Node;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
};

using Values = std::vector<Value*>;

/// An operator with ONNX's semantics. An omitted optional input or output is null.
class Node {
 public:
  Node(Graph& graph, std::string domain, std::string op)
      : domain(std::move(domain)), op(std::move(op)), graph_(&graph) {}
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node() = default;

  /// The `version` of a node in the newest form of its operator.
  static constexpr int kNewest = 1 << 30;

  std::string domain;  ///< Empty for ONNX's default domain.
  std::string op;
  std::string overload;
  int version = kNewest;  ///< The opset of `domain` whose definition of `op` this node follows.
  Attributes attributes;
  std::shared_ptr<const Origin> origin;

  [[nodiscard]] Graph& graph() const { return *graph_; }
  /// `Resize`, or `domain::Name` outside the default domain. Registries are keyed by it.
  [[nodiscard]] std::string full_name() const;
  /// Whether it is this operator of the default domain.
  [[nodiscard]] bool is(std::string_view name) const { return domain.empty() && op == name; }

  [[nodiscard]] const Values& inputs() const { return inputs_; }
  [[nodiscard]] const Values& outputs() const { return outputs_; }
  /// Null when omitted, also past the end.
  [[nodiscard]] Value* input(std::size_t slot) const { return slot < inputs_.size() ? inputs_[slot] : nullptr; }
  [[nodiscard]] Value* output(std::size_t slot = 0) const { return slot < outputs_.size() ? outputs_[slot] : nullptr; }
  /// Throws when omitted.
  [[nodiscard]] Value& required_input(std::size_t slot) const;

  void set_input(std::size_t slot, Value* value);
  void set_inputs(const Values& values);
  /// Makes this node the producer of `value`.
  void set_output(std::size_t slot, Value* value);
  /// Gives it a new value as one more output.
  Value* add_output();
  void truncate_outputs(std::size_t count);

  /// Throws if there is no such graph attribute.
  [[nodiscard]] Graph& subgraph(std::string_view attribute) const;
  [[nodiscard]] std::vector<Graph*> subgraphs() const;

  [[nodiscard]] Node* next() const;
  [[nodiscard]] Node* previous() const;

 private:
  friend class Graph;
  Graph* graph_;
  std::list<Node>::iterator position_;
  Values inputs_;
  std::vector<std::size_t> use_positions_;  ///< Where each input lists this use, so that unlinking takes one step.
  Values outputs_;
};

/// Whether the node is this operator, which is `Add` or `domain::Name`. False for null.
bool is(const Node* node, std::string_view name);
bool is_any(const Node* node, std::initializer_list<std::string_view> names);

/// The name and declared type of a graph's output. They outlast the value that stands there.
struct Port {
  std::string name;
  Type declared;
};

/// Nodes in an order in which they can run, and the values that they make.
class Graph {
 public:
  Graph() : sink_(*this, "", "") {}

  std::string name;
  Values inputs;

  [[nodiscard]] const Values& outputs() const { return sink_.inputs(); }
  [[nodiscard]] const std::vector<Port>& ports() const { return ports_; }
  void add_output(Value* value, Port port = {});
  void clear_outputs();
  /// Not an operator: its inputs are the graph's outputs.
  [[nodiscard]] Node& sink() { return sink_; }

  Value* add_value(std::string value_name = {}, Type type = {});
  Value* add_constant(Tensor tensor, std::string value_name = {});
  /// Every value that this graph owns, including those that nothing uses any more.
  [[nodiscard]] std::list<Value>& values() { return values_; }
  [[nodiscard]] const std::list<Value>& values() const { return values_; }

  /// Inserts a node without inputs or outputs before `before`, or at the end if that is null.
  Node& insert(Node* before, std::string domain, std::string op);
  /// Removes a node. Its outputs live on without a producer.
  void erase(Node& node);
  void move_to_end(Node& node) { nodes_.splice(nodes_.end(), nodes_, node.position_); }
  /// Moves all of `other`'s nodes and values to before `before`. Returns what were its outputs.
  Values absorb(Graph& other, Node* before);
  /// Ends every use that this graph and those inside it make of values. Call it before dropping a nested graph.
  void unlink();

  [[nodiscard]] std::list<Node>& nodes() { return nodes_; }
  [[nodiscard]] const std::list<Node>& nodes() const { return nodes_; }
  [[nodiscard]] Node* first() { return nodes_.empty() ? nullptr : &nodes_.front(); }
  [[nodiscard]] Node* last() { return nodes_.empty() ? nullptr : &nodes_.back(); }

 private:
  std::list<Value> values_;
  std::list<Node> nodes_;
  Node sink_;
  std::vector<Port> ports_;
};

/// Visits the nodes of `graph` and of the graphs inside it, each before those that it holds.
/// `visit` may erase the node that it is given.
void for_each_node(Graph& graph, const std::function<void(Node&)>& visit);
/// Visits `graph` and every graph inside it.
void for_each_graph(Graph& graph, const std::function<void(Graph&)>& visit);

}  // namespace nnferry

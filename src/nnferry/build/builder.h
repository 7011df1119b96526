#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/graph/questions.h"

namespace nnferry {

class Inference;

/// A node that a Builder was asked for does not fit its inputs.
class Misfit : public Error {
 public:
  using Error::Error;
};

/// Adds ONNX nodes, in their operators' newest form, at one place in a graph.
///
/// With an `Inference`, it checks, types and folds each node as it is made. Every value that comes back then has its
/// type and shape, and is a constant if it can be. A pass inside a `Walk` gives none: the walk does the same to
/// whatever was built, at the opset that it is heading for.
class Builder {
 public:
  /// Builds just before `node`, and gives the new nodes its origin.
  explicit Builder(Node& node, Inference* inference = nullptr) : Builder(node.graph(), &node, node.origin, inference) {}
  /// Builds before `before`, or at the end if that is null.
  Builder(Graph& graph, Node* before, std::shared_ptr<const Origin> origin, Inference* inference = nullptr)
      : graph_(&graph), before_(before), origin_(std::move(origin)), inference_(inference) {}
  /// Builds just after `node`, and gives the new nodes its origin.
  static Builder after(Node& node) { return {node.graph(), node.next(), node.origin}; }

  /// Builds at the same place, with the origin of another node.
  [[nodiscard]] Builder as(const Node& node) const { return {*graph_, before_, node.origin, inference_}; }
  /// The origin of the nodes that are made from now on. Returns the one before.
  std::shared_ptr<const Origin> set_origin(std::shared_ptr<const Origin> origin);
  /// For a source whose framework has no empty tensors. More sizes can then be written as -1.
  void assume_no_empty_tensors() { has_empty_tensors_ = false; }
  [[nodiscard]] Inference* inference() const { return inference_; }

  /// A node with one output. `name` is `Add`, or `domain::Name`. A null input is an omitted one.
  Value* op(std::string_view name, Values inputs, Attributes attributes = {});
  /// A node with `count` outputs.
  Values ops(std::string_view name, Values inputs, Attributes attributes, std::size_t count);
  /// For an operator that no schema describes, or where more is known than inference can tell. These never fold.
  Value* op(std::string_view name, Values inputs, Attributes attributes, Type type);
  Values opaque(std::string_view name, Values inputs, Attributes attributes, const std::vector<Type>& types);
  /// A node that is left just as it is given.
  Node& node(std::string_view name, Values inputs, Attributes attributes, std::size_t count);

  Value* constant(Tensor tensor, std::string name = {}) {
    return graph_->add_constant(std::move(tensor), std::move(name));
  }
  /// The same constant with other dims, and all else that is known of it.
  Value* reshaped(const Value& constant, Ints dims);
  /// A 1-D int64 constant.
  Value* ints(const Ints& values) { return constant(Tensor::of(values)); }
  /// A 0-D int64 constant.
  Value* integer(std::int64_t value) { return constant(Tensor::from_ints(DType::Int64, {}, {value})); }
  /// For an integer type, the values are truncated. Throws on one for which C++ leaves that undefined.
  Value* numbers(DType dtype, Ints dims, const Floats& values);
  Value* scalar(DType dtype, double value) { return numbers(dtype, {}, {value}); }
  /// A scalar of the element type of `like`, whether or not that is known yet.
  Value* scalar_like(Value* like, double value);

  Value* add(Value* a, Value* b) { return op("Add", {a, b}); }
  Value* sub(Value* a, Value* b) { return op("Sub", {a, b}); }
  Value* mul(Value* a, Value* b) { return op("Mul", {a, b}); }
  Value* div(Value* a, Value* b) { return op("Div", {a, b}); }
  /// These make no node for a number that changes nothing.
  Value* add(Value* a, double b) { return b == 0 ? a : add(a, scalar_like(a, b)); }
  Value* sub(Value* a, double b) { return b == 0 ? a : sub(a, scalar_like(a, b)); }
  Value* mul(Value* a, double b) { return b == 1 ? a : mul(a, scalar_like(a, b)); }
  Value* div(Value* a, double b) { return b == 1 ? a : div(a, scalar_like(a, b)); }
  Value* where(Value* condition, Value* yes, Value* no) { return op("Where", {condition, yes, no}); }
  /// Arithmetic on sizes that was done in int32 is redone in int64, rather than cast there and back.
  Value* cast(Value* x, DType to);

  /// A 0 keeps the input's size, and one -1 takes the rest. Sizes that need no computing are written as constants.
  Value* reshape(Value* x, Value* sizes);
  Value* reshape(Value* x, const Ints& sizes) { return reshape(x, ints(sizes)); }
  /// Gives `x` just these sizes: a 0 is a 0.
  Value* reshape_exactly(Value* x, Value* sizes);
  /// Merges the axes from `first` to `last`, both included.
  Value* flatten(Value* x, std::int64_t first = 0, std::int64_t last = -1);
  /// A tensor of one element, as 0-D.
  Value* as_scalar(Value* x);
  /// With no axes, these return `x`.
  Value* unsqueeze(Value* x, const Ints& axes);
  Value* squeeze(Value* x, const Ints& axes);
  /// Appends axes of size 1.
  Value* with_trailing_axes(Value* x, std::int64_t count);
  /// The 1-D `list` with axes of size 1 after it, so that it lines up with `axis` in a tensor of this rank.
  Value* along_axis(Value* list, std::int64_t axis, std::int64_t rank);
  Value* transpose(Value* x, Ints permutation);
  Value* move_axis(Value* x, std::int64_t from, std::int64_t to);
  Value* concat(const Values& parts, std::int64_t axis = 0) { return op("Concat", parts, {{"axis", axis}}); }
  Value* stack(Values parts, std::int64_t axis = 0);
  Value* gather(Value* x, Value* indices, std::int64_t axis = 0) {
    return op("Gather", {x, indices}, {{"axis", axis}});
  }
  Value* slice(Value* x, std::int64_t axis, std::int64_t begin, std::int64_t end, std::int64_t step = 1);
  /// The bounds are int64 tensors of one element.
  Value* slice(Value* x, std::int64_t axis, Value* begin, Value* end);
  /// `name` is like `ReduceSum`. With no axes it returns `x`.
  Value* reduce(std::string_view name, Value* x, const Ints& axes, bool keep_axes = false);

  /// The sizes of the axes from `begin` up to `end`, as 1-D int64.
  Value* shape(Value* x, std::int64_t begin = 0, std::optional<std::int64_t> end = std::nullopt);
  /// The size of one axis, as 0-D int64.
  Value* size(Value* x, std::int64_t axis);
  /// Integer tensors of rank 0 or 1, joined as 1-D int64.
  Value* int_list(const Values& parts);
  /// 0, 1, ... up to a 0-D int64 `count`.
  Value* range(Value* count) { return op("Range", {integer(0), count, integer(1)}); }
  /// A tensor of these sizes that is filled with the 0-D `value`.
  Value* full(Value* sizes, Value* value);

  /// A graph for a Loop or a Scan, with inputs of these types. `body` builds in it through this same Builder, and
  /// returns its outputs.
  std::shared_ptr<Graph> subgraph(const std::vector<Type>& inputs, const std::function<Values(const Values&)>& body);

  /// Given one side's result of a branch and the other's, returns what is to stand for the first.
  using Reconcile = std::function<Value*(Value* own, const Value* other)>;
  /// An If. Each function builds one side, and returns its results.
  Values branch(Value* condition, const std::function<Values()>& yes, const std::function<Values()>& no,
                const Reconcile& reconcile = {});

  /// What one turn of a loop gives.
  struct Turn {
    Values carried;
    Value* condition = nullptr;  ///< Whether to go on. Null for always.
  };
  /// Gets the 0-D int64 counter, and what the turn before gave.
  using Body = std::function<Turn(Value* counter, const Values& carried)>;
  /// Returns another first value for what a loop carries, now that a turn's result is known, or null to keep `seed`.
  using Reseed = std::function<Value*(Value* seed, const Value* carried, const Type& result)>;
  /// A Loop of at most `count` turns while `condition` holds; either may be null. Returns the last carried values.
  /// `body` is called again, with less assumed, if a carried value changes its shape.
  Values loop(Value* count, Value* condition, Values seeds, const Body& body, const Reseed& reseed = {});

 private:
  class Inside;
  /// Values of the current graph that need not be made twice.
  struct Known {
    std::unordered_map<const Value*, Value*> widened;
    std::unordered_map<std::string, Value*> sizes;
  };

  Value* widen(Value* x, int depth);

  Graph* graph_;
  Node* before_;
  std::shared_ptr<const Origin> origin_;
  Inference* inference_;
  Known known_;
  int depth_ = 0;
  std::size_t outputs_made_ = 0;
  bool has_empty_tensors_ = true;
};

/// Gives `node` a new value as its output `slot`, and lets `finish` compute the old output from it.
void postprocess(Node& node, std::size_t slot, const std::function<Value*(Builder&, Value*)>& finish);

/// The type of a sequence that holds what either does. A sequence whose elements have no shape is empty so far.
Type join_sequences(const Type& a, const Type& b);

}  // namespace nnferry

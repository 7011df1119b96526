#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "nnferry/analysis/inference.h"
#include "nnferry/graph/graph.h"
#include "nnferry/graph/questions.h"

namespace nnferry::paddle {

/// The end of an axis, as the bound of a slice.
inline constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

/// The type of a tensor array that holds what either does. An array whose elements have no shape is empty so far.
Type join_arrays(const Type& a, const Type& b);

/// Appends ONNX nodes in their newest form. Each is checked, typed and folded as it is made, so every value that
/// comes back has its type and shape, and is a constant if it can be. An invalid node throws.
class Net {
 public:
  explicit Net(Graph& graph) : graph_(&graph) {}

  /// A node with one output. A null input is an omitted one.
  Value* op(std::string_view name, Values inputs, Attributes attributes = {});
  /// A node with `count` outputs.
  Values ops(std::string_view name, Values inputs, Attributes attributes, std::size_t count);

  Value* constant(Tensor tensor) { return graph_->add_constant(std::move(tensor)); }
  /// A 1-D int64 constant.
  Value* ints(const Ints& values) { return constant(Tensor::of(values)); }
  /// A 0-D int64 constant.
  Value* integer(std::int64_t value) { return constant(Tensor::from_ints(DType::Int64, {}, {value})); }
  /// A 0-D constant. For an integer type, the value is truncated.
  Value* scalar(DType dtype, double value);
  Value* scalar_like(const Value* like, double value) { return scalar(dtype_of(like), value); }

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
  /// Arithmetic on sizes that Paddle does in int32 is redone in int64, rather than cast there and back.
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

  /// An If. Each function builds one side through this same Net, and returns its results.
  Values branch(Value* condition, const std::function<Values()>& yes, const std::function<Values()>& no);
  /// What one turn of a loop gives.
  struct Turn {
    Values carried;
    Value* condition = nullptr;  ///< Whether to go on. Null for always.
  };
  /// A Loop of at most `count` turns while `condition` holds; either may be null. Returns the last carried values.
  /// `body` gets the 0-D int64 counter. It is called again, with less assumed, if a carried value changes its shape.
  Values loop(Value* count, Value* condition, const Values& initial,
              const std::function<Turn(Value* counter, const Values& carried)>& body);

  /// A node that no schema describes, with results of these types.
  Values opaque(std::string_view name, Values inputs, Attributes attributes, const std::vector<Type>& types);
  /// The origin of the nodes that are made from now on. Returns the one before.
  std::shared_ptr<const Origin> set_origin(std::shared_ptr<const Origin> origin);

 private:
  class Inside;
  /// Values of the current graph that need not be made twice.
  struct Known {
    std::unordered_map<const Value*, Value*> widened;
    std::unordered_map<std::string, Value*> sizes;
  };

  Node& append(std::string_view name, Values inputs, Attributes attributes, std::size_t count);
  Value* widen(Value* x, int depth);

  Graph* graph_;
  int depth_ = 0;
  std::shared_ptr<const Origin> origin_;
  Inference inference_;
  Known known_;
  std::size_t nodes_made_ = 0;
};

}  // namespace nnferry::paddle

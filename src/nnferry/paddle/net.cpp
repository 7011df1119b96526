#include "nnferry/paddle/net.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <utility>

#include "nnferry/graph/builder.h"
#include "nnferry/graph/limits.h"
#include "nnferry/passes/fold.h"
#include "nnferry/passes/rearrange.h"
#include "nnferry/schema/schema.h"

namespace nnferry::paddle {
namespace {

/// Uses some values for a while, so that it follows them when folding replaces them.
class Pins {
 public:
  explicit Pins(const Values& values) {
    for (Value* value : values) graph_.add_output(value);
  }
  Pins(const Pins&) = delete;
  Pins& operator=(const Pins&) = delete;
  ~Pins() { graph_.clear_outputs(); }
  [[nodiscard]] Values values() const { return graph_.outputs(); }

 private:
  Graph graph_;
};

/// Whether it holds only sizes and fixed numbers, which no integer type wraps.
bool holds_sizes(const Value* value) {
  return value->elements &&
         std::ranges::all_of(*value->elements, [](const Dim& dim) { return dim.is_static() || dim.at_least(0); });
}

/// Whether it gives the same numbers in any integer type that holds them.
bool is_size_arithmetic(const Node& node) {
  constexpr std::array kNames{"Cast", "Add", "Sub", "Mul", "Div",   "Mod",
                              "Neg",  "Abs", "Max", "Min", "Where", "ReduceProd"};
  return is_rearrangement(node) || std::ranges::count(kNames, node.op) > 0;
}

std::int64_t truncated(double number) {
  return std::abs(number) < 0x1p63 ? static_cast<std::int64_t>(number) : std::numeric_limits<std::int64_t>::min();
}

}  // namespace

std::shared_ptr<const Origin> Net::set_origin(std::shared_ptr<const Origin> origin) {
  return std::exchange(origin_, std::move(origin));
}

Node& Net::append(std::string_view name, Values inputs, Attributes attributes, std::size_t count) {
  ++nodes_made_;
  return Builder(*graph_, nullptr, origin_).node(name, std::move(inputs), std::move(attributes), count);
}

Values Net::ops(std::string_view name, Values inputs, Attributes attributes, std::size_t count) {
  if (nodes_made_ > limits::kExpandedNodes) fail("the program expands to more than {} nodes", limits::kExpandedNodes);
  for (const Value* input : inputs) {
    if (input != nullptr && input->type.kind == Type::Kind::Unknown) fail("the type of an operand is not known");
  }
  Node& node = append(name, std::move(inputs), std::move(attributes), count);
  schema::check(node);
  inference_.infer(node);
  const Pins results(node.outputs());
  fold(node);
  return results.values();
}

Value* Net::op(std::string_view name, Values inputs, Attributes attributes) {
  Value* result = ops(name, std::move(inputs), std::move(attributes), 1).front();
  if (result->constant || !holds_sizes(result)) return result;
  // Sizes that are provably equal are computed once.
  std::string key = result->type.to_string();
  for (const Dim& element : result->elements.value()) key += ' ' + element.key();
  return known_.sizes.try_emplace(key, result).first->second;
}

Values Net::opaque(std::string_view name, Values inputs, Attributes attributes, const std::vector<Type>& types) {
  const Node& node = append(name, std::move(inputs), std::move(attributes), types.size());
  for (std::size_t slot = 0; slot < types.size(); ++slot) node.output(slot)->type = types[slot];
  return node.outputs();
}

Value* Net::scalar(DType dtype, double value) {
  if (is_trainable(dtype)) return constant(Tensor::from_floats(dtype, {}, {value}));
  if (dtype == DType::Bool) return constant(Tensor::from_ints(dtype, {}, {value != 0 ? 1 : 0}));
  if (!is_integer(dtype)) fail("it computes with {}, which has no converter", name_of(dtype));
  return constant(Tensor::from_ints(dtype, {}, {truncated(value)}));
}

Value* Net::cast(Value* x, DType to) {
  if (dtype_of(x) == to) return x;
  if (to == DType::Int64 && dtype_of(x) == DType::Int32 && !x->constant) {
    if (Value* wide = widen(x, 0)) return wide;
  }
  return op("Cast", {x}, {{"to", static_cast<std::int64_t>(to)}});
}

/// Null unless `x` is made of sizes and constants alone.
Value* Net::widen(Value* x, int depth) {
  constexpr int kDeepest = 32;
  if (x->constant) return cast(x, DType::Int64);
  const Node* node = x->producer();
  if (node == nullptr || !x->elements || depth > kDeepest || node->outputs().size() != 1 || !is_size_arithmetic(*node))
    return nullptr;
  if (node->is("Cast"))
    return node->input(0)->type.dtype == DType::Int64 && holds_sizes(node->input(0)) ? node->input(0) : nullptr;
  if (const auto found = known_.widened.find(x); found != known_.widened.end()) return found->second;
  Values inputs = node->inputs();
  for (Value*& input : inputs) {
    if (input == nullptr || input->type.dtype != DType::Int32) continue;
    input = widen(input, depth + 1);
    if (input == nullptr) return known_.widened[x] = nullptr;
  }
  return known_.widened[x] = op(node->op, inputs, node->attributes);
}

Value* Net::reshape(Value* x, Value* sizes) {
  const std::optional<Shape> wanted = sizes->constant ? std::nullopt : elements_of(sizes);
  if (!wanted || !x->type.shape) return op("Reshape", {x, sizes});
  const Shape& from = dims_of(x);
  Ints fixed;
  std::size_t computed = 0;
  for (const Dim& dim : *wanted) {
    const bool is_kept = fixed.size() < from.size() && dim == from[fixed.size()];
    computed += dim.is_static() || is_kept ? 0 : 1;
    fixed.push_back(dim.value().value_or(is_kept ? 0 : -1));
  }
  // One computed size is what the others leave, as long as none of those can be zero.
  const bool is_rest = computed == 1 && std::ranges::count_if(fixed, [](std::int64_t size) { return size <= 0; }) == 1;
  return op("Reshape", {x, computed == 0 || is_rest ? ints(fixed) : sizes});
}

Value* Net::reshape_exactly(Value* x, Value* sizes) {
  const std::optional<Shape> wanted = elements_of(sizes);
  bool is_plain = wanted && x->type.shape;
  for (std::size_t axis = 0; is_plain && axis < wanted.value().size(); ++axis) {
    const Dim& dim = wanted.value()[axis];
    is_plain = dim.at_least(1) || dim == -1 || (dim.at_least(0) && axis < dims_of(x).size() && dim == dims_of(x)[axis]);
  }
  return is_plain ? reshape(x, sizes) : op("Reshape", {x, sizes}, {{"allowzero", std::int64_t{1}}});
}

Value* Net::flatten(Value* x, std::int64_t first, std::int64_t last) {
  const std::int64_t rank = rank_of(x);
  if (rank == 0) return unsqueeze(x, {0});
  first = normalize_axis(first, rank);
  last = normalize_axis(last, rank);
  if (first > last) fail("axis {} comes after axis {}", first, last);
  if (first == last) return x;
  if (first == 1 && last == rank - 1) return op("Flatten", {x}, {{"axis", first}});
  Ints sizes(static_cast<std::size_t>(first), 0);
  const std::int64_t merged = product({dims_of(x).begin() + first, dims_of(x).begin() + last + 1}).value().value_or(-1);
  sizes.push_back(merged > 0 ? merged : -1);
  return reshape(x, last == rank - 1 ? ints(sizes) : concat({ints(sizes), shape(x, last + 1)}));
}

Value* Net::as_scalar(Value* x) {
  if (x->type.rank() == 0) return x;
  const Node* source = x->producer();
  if (source != nullptr && keeps_element_order(*source) && source->input(0)->type.rank() == 0) return source->input(0);
  if (x->type.static_dims() && !is_single(x)) fail("an operand is {}, not a single number", x->type.to_string());
  return x->type.shape ? squeeze(x, iota(rank_of(x))) : reshape(x, Ints{});
}

Value* Net::unsqueeze(Value* x, const Ints& axes) { return axes.empty() ? x : op("Unsqueeze", {x, ints(axes)}); }
Value* Net::squeeze(Value* x, const Ints& axes) { return axes.empty() ? x : op("Squeeze", {x, ints(axes)}); }

Value* Net::transpose(Value* x, Ints permutation) {
  if (!std::ranges::is_permutation(permutation, iota(x->type.rank().value_or(std::ssize(permutation)))))
    fail("its axes are no permutation of its operand's");
  if (const Node* earlier = x->producer(); earlier != nullptr && earlier->is("Transpose")) {
    const Ints first = permutation_of(*earlier, std::ssize(permutation));
    for (std::int64_t& axis : permutation) axis = first[axis];
    x = earlier->input(0);
  }
  return std::ranges::is_sorted(permutation) ? x : op("Transpose", {x}, {{"perm", permutation}});
}

Value* Net::move_axis(Value* x, std::int64_t from, std::int64_t to) {
  const std::int64_t rank = rank_of(x);
  Ints order = iota(rank);
  order.erase(order.begin() + normalize_axis(from, rank));
  order.insert(order.begin() + normalize_axis(to, rank), normalize_axis(from, rank));
  return transpose(x, order);
}

Value* Net::stack(Values parts, std::int64_t axis) {
  for (Value*& part : parts) part = unsqueeze(part, {axis});
  return concat(parts, axis);
}

Value* Net::slice(Value* x, std::int64_t axis, std::int64_t begin, std::int64_t end, std::int64_t step) {
  if (begin == 0 && step == 1 && end >= (x->type.shape ? fixed_size(x, axis).value_or(kEnd) : kEnd)) return x;
  return op("Slice", {x, ints({begin}), ints({end}), ints({axis}), step == 1 ? nullptr : ints({step})});
}

Value* Net::slice(Value* x, std::int64_t axis, Value* begin, Value* end) {
  return op("Slice", {x, int_list({begin}), int_list({end}), ints({axis})});
}

Value* Net::reduce(std::string_view name, Value* x, const Ints& axes, bool keep_axes) {
  return axes.empty() ? x : op(name, {x, ints(axes)}, {{"keepdims", std::int64_t{keep_axes}}});
}

Value* Net::shape(Value* x, std::int64_t begin, std::optional<std::int64_t> end) {
  return slice(op("Shape", {x}), 0, begin, end.value_or(kEnd));
}

Value* Net::size(Value* x, std::int64_t axis) { return gather(shape(x), integer(normalize_axis(axis, rank_of(x)))); }

Value* Net::int_list(const Values& parts) {
  Values lists;
  for (Value* part : parts) lists.push_back(flatten(cast(part, DType::Int64)));
  return lists.empty() ? ints({}) : concat(lists);
}

Value* Net::full(Value* sizes, Value* value) {
  if (sizes->type.static_dims() == Ints{0}) return value;
  if (!value->constant || value->is_weight) return op("Expand", {value, sizes});
  return op("ConstantOfShape", {sizes}, {{"value", value->constant->reshaped({1})}});
}

}  // namespace nnferry::paddle

// Reshapes lose the arithmetic on sizes that exporters wrap them in, wherever the shapes say as much.

#include "nnferry/passes/idioms/reshapes.h"

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/passes/idioms/families.h"
#include "nnferry/passes/idioms/sizes.h"

namespace nnferry::idioms {
namespace {

bool is_free(const Dim& dim) { return !dim.is_static(); }

/// A constant for Reshape, in which 0 keeps a size and -1 stands for the rest. Empty if that takes sizes at run time.
/// A -1 cannot be worked out beside a size that turns out to be 0: `may_guess` allows that where the source did so too.
std::optional<Ints> constant_target(const Shape& from, const Shape& to, bool may_guess) {
  const bool has_one_free = std::ranges::count_if(to, is_free) == 1;
  Ints target;
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const bool is_kept = !has_one_free && axis < from.size() && from[axis] == to[axis];
    if (to[axis] == 0) return std::nullopt;
    target.push_back(to[axis].value().value_or(is_kept ? 0 : -1));
  }
  const auto guesses = std::ranges::count(target, -1);
  const bool is_safe = guesses == 0 || has_one_free || may_guess || merged_axes(from, to);
  return guesses <= 1 && is_safe ? std::optional(target) : std::nullopt;
}

/// The axes of size 1 that `to` has beyond those of `from`, if that is all that differs.
std::optional<Ints> inserted_axes(const Shape& from, const Shape& to) {
  Ints axes;
  auto next = from.begin();
  for (const std::int64_t axis : iota(std::ssize(to))) {
    if (next != from.end() && *next == to[axis]) {
      ++next;
    } else if (to[axis] == 1) {
      axes.push_back(axis);
    } else {
      return std::nullopt;
    }
  }
  return next == from.end() ? std::optional(axes) : std::nullopt;
}

/// In ONNX, a -1 fails beside a size that turns out to be 0. So it may stand beside a free size only where the source
/// has it too.
Value* reshaped_in_onnx(const Match& m, Value* x, const Type& type, Builder& b) {
  const Shape& from = *x->type.shape;
  const Shape& to = *type.shape;
  if (const std::optional<Ints> axes = inserted_axes(to, from)) return b.op("Squeeze", {x, b.ints(*axes)}, {}, type);
  for (std::int64_t axis = 1; to.size() == 2 && axis < std::ssize(from); ++axis) {
    const auto split = from.begin() + axis;
    if (to == Shape{nnferry::product({from.begin(), split}), nnferry::product({split, from.end()})})
      return b.op("Flatten", {x}, {{"axis", axis}}, type);
  }
  const std::optional<Ints> target = constant_target(from, to, true);
  if (!target) return nullptr;
  const Shape sizes = m.root().is("Reshape") ? elements_of(m.root().input(1)).value_or(Shape()) : Shape();
  const auto guess = static_cast<std::size_t>(std::ranges::find(*target, -1) - target->begin());
  const bool is_safe = guess == target->size() || std::ranges::count(*target, 0) == 0 ||
                       (type.shape == m.result()->type.shape && guess < sizes.size() && sizes[guess] == -1);
  return is_safe ? b.op("Reshape", {x, b.ints(*target)}, {}, type) : nullptr;
}

/// `x` in another shape, without reading any size. Null if that cannot be written.
Value* reshaped(const Match& m, Value* x, const Shape& shape, Builder& b, bool may_guess = false) {
  if (!x->type.shape) return nullptr;
  if (x->type.shape == shape) return x;
  const Type type = Type::tensor(x->type.dtype, shape);
  if (const std::optional<Ints> axes = inserted_axes(*x->type.shape, shape))
    return b.op("Unsqueeze", {x, b.ints(*axes)}, {}, type);
  if (m.opset()) return reshaped_in_onnx(m, x, type, b);
  if (const std::optional<Ints> target = constant_target(*x->type.shape, shape, may_guess))
    return b.op("Reshape", {x, b.ints(*target)}, {}, type);
  return nullptr;
}

/// Sizes and constants are left to the writer's arithmetic on the host, and to folding.
bool is_data(const Value& x) { return !x.constant && !x.elements; }

bool guesses(const Node& node) {
  const std::optional<Shape> sizes = node.is("Reshape") ? elements_of(node.input(1)) : std::nullopt;
  return sizes && std::ranges::count(*sizes, Dim(-1)) > 0;
}

/// In ONNX, a size that turns out to be 0 is copied from the input instead. If the sizes account for every element,
/// that mostly fails. These are the smallest sets of free sizes at whose zero it gives another empty tensor.
std::optional<std::vector<Shape>> zeros_that_copy(const Shape& from, const Shape& sizes) {
  constexpr std::size_t kMostCauses = 6;
  Shape causes;
  const auto bits_of = [&](const Dim& size) {
    unsigned bits = 0;
    for (const Dim& cause : size.zero_causes()) {
      if (std::ranges::count(causes, cause) == 0) causes.push_back(cause);
      bits |= 1U << std::min<std::size_t>(std::ranges::find(causes, cause) - causes.begin(), kMostCauses);
    }
    return bits;
  };
  std::vector<std::pair<unsigned, unsigned>> axes;
  for (std::size_t axis = 0; axis < sizes.size(); ++axis) {
    const unsigned wanted = bits_of(sizes[axis]);
    axes.emplace_back(wanted, wanted != 0 && axis < from.size() ? bits_of(from[axis]) : 0);
  }
  if (causes.size() > kMostCauses) return std::nullopt;
  std::vector<unsigned> found;
  std::vector<Shape> sets;
  for (unsigned zeros = 1; zeros < 1U << causes.size(); ++zeros) {
    bool copies = false;
    bool stays_empty = false;
    bool fails = false;
    for (std::size_t axis = 0; axis < axes.size(); ++axis) {
      if ((axes[axis].first & zeros) == 0) continue;
      (axis >= from.size() ? fails : ((axes[axis].second & zeros) != 0 ? stays_empty : copies)) = true;
    }
    const auto is_inside = [&](unsigned other) { return (other & zeros) == other; };
    if (fails || !copies || !stays_empty || std::ranges::any_of(found, is_inside)) continue;
    found.push_back(zeros);
    Shape& set = sets.emplace_back();
    for (std::size_t i = 0; i < causes.size(); ++i) {
      if (is_inside(1U << i)) set.push_back(causes[i]);
    }
  }
  return sets;
}

/// Whether the rows of a linear layer's result are given their axes back here.
bool follows_linear_layer(const Value& x) {
  const Node* node = x.producer();
  if (is(node, "Add") && node->input(1)->is_weight) node = node->input(0)->producer();
  return is_any(node, {"Gemm", "MatMul"}) && node->input(1)->is_weight;
}

/// Where the framework that the file came from took a 0 as 0, it is worth a premise to rule out the difference.
Value* take_sizes_literally(const Match& m, Builder& b, Sizes& known, bool is_from_pytorch) {
  const std::optional<Shape> sizes = elements_of(m["sizes"]);
  const std::optional<Shape>& from = m["x"]->type.shape;
  if (!sizes || !from || sizes == m.result()->type.shape || !is_data(*m["x"])) return nullptr;
  const auto is_size = [](const Dim& dim) { return dim.at_least(0) && dim != 0; };
  if (!std::ranges::all_of(*sizes, is_size) || nnferry::product(*sizes) != nnferry::product(*from)) return nullptr;
  const std::optional<std::vector<Shape>> zeros = zeros_that_copy(*from, *sizes);
  if (!zeros || (!zeros->empty() && !is_from_pytorch && !follows_linear_layer(*m["x"]))) return nullptr;
  if (!known.rule_out_zeros(*zeros)) return nullptr;
  return b.op("Reshape", {m["x"], m["sizes"]}, {{"allowzero", std::int64_t{1}}},
              Type::tensor(m["x"]->type.dtype, sizes));
}

Value* drop_size_arithmetic(const Match& m, Builder& b) {
  const std::optional<Shape>& shape = m.result()->type.shape;
  return shape && !m["sizes"]->constant && is_data(*m["x"]) ? reshaped(m, m["x"], *shape, b, guesses(m.root()))
                                                            : nullptr;
}

/// Whether a Reshape's result does not depend on its input's sizes.
bool copies_no_size(const Node& reshape) {
  const std::optional<Shape> sizes = reshape.is("Reshape") ? elements_of(reshape.input(1)) : std::nullopt;
  const auto is_not_zero = [](const Dim& size) { return size == -1 || size.at_least(1); };
  return sizes && (reshape.attributes.integer("allowzero", 0) != 0 || std::ranges::all_of(*sizes, is_not_zero));
}

Value* merge_reshapes(const Match& m, Builder& b) {
  const std::optional<Shape>& shape = m.result()->type.shape;
  if (m.opset()) {
    Value* merged = shape ? reshaped(m, m["x"], *shape, b) : nullptr;
    if (merged != nullptr || !copies_no_size(m.root())) return merged;
    return b.op("Reshape", {m["x"], m.root().input(1)}, m.root().attributes, m.result()->type);
  }
  if (!shape || m["x"]->elements || m.result()->elements || m["x"]->constant) return nullptr;
  if (m["x"]->type.shape == shape) return m["x"];
  if (m["inner"]->sole_user() == nullptr || m.crosses_modules("inner")) return nullptr;
  const auto is_axes_only = [](const Node& node) { return node.is("Squeeze") || node.is("Unsqueeze"); };
  // `x.squeeze(1).unsqueeze(0)` says more than a list of sizes would.
  if (is_axes_only(m.root()) && is_axes_only(m.node("inner")) && m.root().op != m.node("inner").op) return nullptr;
  return reshaped(m, m["x"], *shape, b, guesses(m.root()));
}

/// Exporters flatten the rows for a linear layer, which takes any rank here.
Value* unflatten_linear(const Match& m, Builder& b) {
  const Node& layer = m.node("layer");
  const std::optional<Shape>& shape = m.result()->type.shape;
  const std::optional<Shape>& rows = layer.input(0)->type.shape;
  const std::optional<Shape>& from = m["x"]->type.shape;
  if (!shape || !from || !rows || rows->size() != 2 || m["layer"]->type.rank() != 2) return nullptr;
  if (!layer.input(1)->constant || layer.input(1)->type.rank() != 2 || layer.attributes.integer("transA", 0) != 0)
    return nullptr;
  if (layer.input(2) != nullptr && layer.input(2)->type.rank().value_or(2) > 1) return nullptr;
  const Dim& width = m["layer"]->type.shape->back();
  // The rows are counted by the result's leading axes, or by the input's where the result splits its last.
  Shape lead = *shape;
  if (shape->empty() || shape->back() != width) {
    if (from->empty() || from->back() != rows->back()) return nullptr;
    lead = *from;
    lead.back() = width;
  }
  if (lead.size() < 3) return nullptr;
  const Type type = Type::tensor(m.result()->type.dtype, lead);
  lead.back() = rows->back();
  // ONNX's Gemm becomes a MatMul and an Add, so it gains only if both reshapes go.
  if (m.opset() && (from != lead || shape != type.shape)) return nullptr;
  Values inputs = layer.inputs();
  Builder outer = b.as(m["x"]->producer() != nullptr ? *m["x"]->producer() : m.root());
  inputs[0] = reshaped(m, m["x"], lead, outer);
  if (inputs[0] == nullptr) return nullptr;
  return reshaped(m, b.as(layer).op(layer.op, inputs, layer.attributes, type), *shape, b);
}

/// Between two reshapes, a linear layer may as well take a matrix, and is one Gemm then.
Value* flatten_linear(const Match& m, Builder& b) {
  const std::optional<Shape>& from = m["rows"]->type.shape;
  const std::optional<Shape>& shape = m.result()->type.shape;
  if (!from || !shape || from->size() < 3 || m["weight"]->type.rank() != 2 || m["bias"]->type.rank() != 1 ||
      m["sum"]->type.shape != m["product"]->type.shape || m["sum"]->type.dtype != DType::Float32)
    return nullptr;
  Value* rows = reshaped(m, m["x"], {nnferry::product({from->begin(), from->end() - 1}), from->back()}, b);
  if (rows == nullptr) return nullptr;
  return reshaped(m, b.as(m.node("product")).op("Gemm", {rows, m["weight"], m["bias"]}), *shape, b);
}

/// A transposition that moves only axes of size 1 is a reshape, and merges with one beside it.
Value* merge_idle_transpose(const Match& m, Builder& b) {
  const Node& transpose = m.node("turned");
  const std::optional<Shape>& from = transpose.input(0)->type.shape;
  if (!from || !m.result()->type.shape) return nullptr;
  Ints order = permutation_of(transpose, std::ssize(*from));
  std::erase_if(order, [&](std::int64_t axis) { return from->at(axis) == 1; });
  return std::ranges::is_sorted(order) ? reshaped(m, m["x"], *m.result()->type.shape, b) : nullptr;
}

/// The dynamo exporter merges the leading axes to swap the last two.
Value* transpose_matrices(const Match& m, Builder& b) {
  const std::optional<Shape>& shape = m["x"]->type.shape;
  if (!shape || shape->size() < 3 || m["merged"]->type.rank() != 3) return nullptr;
  Shape swapped = *shape;
  std::swap(swapped.end()[-1], swapped.end()[-2]);
  if (elements_of(m["sizes"]) != swapped || permutation_of(m.node("turned"), 3) != Ints{0, 2, 1}) return nullptr;
  const Shape merged = elements_of(m.node("merged").input(1)).value_or(Shape{});
  if (merged.size() != 3 || !std::equal(merged.begin() + 1, merged.end(), shape->end() - 2)) return nullptr;
  if (std::ranges::count(*shape, Dim(0)) > 0) return nullptr;
  // Only the first size and the last may turn out to be 0: for the last, ONNX then has no size to copy.
  const auto takes_zeros = [](const Node& node) { return node.attributes.integer("allowzero", 0) != 0; };
  const auto is_positive = [](const Dim& size) { return size.at_least(1); };
  const bool are_positive = std::all_of(swapped.begin() + 1, swapped.end() - (swapped.size() > 3 ? 1 : 0), is_positive);
  if (!are_positive && !(takes_zeros(m.root()) && takes_zeros(m.node("merged")))) return nullptr;
  Ints order = iota(std::ssize(*shape));
  std::swap(order.end()[-1], order.end()[-2]);
  return b.op("Transpose", {m["x"]}, {{"perm", order}});
}

}  // namespace

std::optional<AxisRun> merged_axes(const Shape& from, const Shape& to) {
  const auto count = std::ssize(from) - std::ssize(to) + 1;
  // The last place that fits, so that axes of size 1 join the one before them.
  for (std::int64_t first = std::ssize(to) - 1; first >= 0 && count > 1; --first) {
    const auto begin = from.begin() + first;
    // Equal counts of elements prove the product too, unless another axis is empty.
    if (std::equal(from.begin(), begin, to.begin()) && std::equal(begin + count, from.end(), to.begin() + first + 1) &&
        nnferry::product({begin, begin + count}) == to[first]) {
      return AxisRun{first, first + count - 1};
    }
  }
  return std::nullopt;
}

void add_reshape_rules(Rules& rules, Sizes& sizes, bool is_from_pytorch) {
  const Pattern turned = op("Transpose", {op("Reshape", {"x"}).as("merged")}).as("turned");
  rules.add(op("Reshape", {turned, "sizes"}), transpose_matrices);
  rules.add(
      op("Reshape", {"x", "sizes"}),
      [=, &sizes](const Match& m, Builder& b) { return take_sizes_literally(m, b, sizes, is_from_pytorch); },
      Serves::Torch);

  const Pattern rows = either({shared("Reshape", {"x"}), shared("Flatten", {"x"})});
  rules.add(op("Reshape", {either({op("Gemm", {rows}), op("MatMul", {rows})}).as("layer")}), unflatten_linear);

  const Pattern inner =
      either({shared("Reshape", {"x"}), shared("Flatten", {"x"}), shared("Squeeze", {"x"}), shared("Unsqueeze", {"x"})})
          .as("inner");
  const auto reshape_of = [](const Pattern& x) {
    return either({op("Reshape", {x}), op("Flatten", {x}), op("Squeeze", {x}), op("Unsqueeze", {x})});
  };
  rules.add(reshape_of(inner), merge_reshapes);
  rules.add(either({reshape_of(op("Transpose", {"x"}).as("turned")), op("Transpose", {reshape_of("x")}).as("turned")}),
            merge_idle_transpose, Serves::Onnx);
  const Pattern product = op("MatMul", {reshape_of("x").as("rows"), "weight"}).as("product");
  rules.add(reshape_of(op("Add", {product, "bias"}).as("sum")), flatten_linear, Serves::Onnx);
  rules.add(op("Reshape", {"x", "sizes"}), drop_size_arithmetic);
}

}  // namespace nnferry::idioms

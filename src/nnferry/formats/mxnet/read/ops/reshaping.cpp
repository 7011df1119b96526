#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

/// Reads Reshape's codes with a cursor over the input's axes, from the back if `is_reversed`.
Sizes decode(const Term& x, Ints codes, bool is_reversed) {
  if (is_reversed) std::ranges::reverse(codes);
  Sizes shape;
  std::int64_t cursor = 0;
  const auto next_size = [&] { return x.size(is_reversed ? -1 - cursor++ : cursor++); };
  for (std::size_t i = 0; i < codes.size(); ++i) {
    const std::int64_t code = codes[i];
    if (code > 0 || code == -1) {
      shape.emplace_back(code);
      ++cursor;
    } else if (code == 0) {
      shape.push_back(next_size());
    } else if (code == -2) {
      while (cursor < x.rank()) shape.push_back(next_size());
    } else if (code == -3) {
      const Size first = next_size();
      shape.push_back(first * next_size());
    } else if (code == -4 && i + 2 < codes.size()) {
      const Size whole = next_size();
      const std::int64_t a = codes[++i];
      const std::int64_t b = codes[++i];
      if (std::max(a, b) < 1 || std::min(a, b) < -1 || a * b == 0)
        fail("its shape splits an axis into {} and {}", a, b);
      shape.insert(shape.end(), {a == -1 ? whole / b : a, b == -1 ? whole / a : b});
    } else {
      fail("its shape holds {}, which means nothing there", code);
    }
  }
  if (is_reversed) std::ranges::reverse(shape);
  return shape;
}

Term checked_reshape(const Term& x, const Sizes& shape) {
  if (std::ranges::count(shape, -1, &Size::known) > 1) fail("its shape has more than one -1");
  if (x.value()->type.shape) {
    const std::optional<std::int64_t> total = product(*x.value()->type.shape).value();
    const std::optional<std::int64_t> given = product_of(shape).known();
    if (total && given && (*given < 0 ? *total % *given != 0 : *total != *given)) {
      fail("its shape does not fit its input, {}", x.value()->type.to_string());
    }
  }
  return x.reshape(shape);
}

void convert_reshape(Op& op) {
  const Ints codes = op.ints("shape");
  const bool is_reversed = op.flag("reverse");
  const bool keeps_first = op.flag("keep_highest");
  // In the old setting, 0 is what is left over.
  Ints old = op.ints("target_shape");
  if (!codes.empty()) return op.result(checked_reshape(op.input(), decode(op.input(), codes, is_reversed)));
  if (old.empty() || std::ranges::min(old) < 0) fail("it has no shape");
  std::ranges::replace(old, 0, -1);
  if (keeps_first) old[0] = 0;
  op.result(checked_reshape(op.input(), decode(op.input(), old, false)));
}

void relate_reshape(Relations& node) {
  same_type(node);
  const Ints codes = node.ints("shape");
  if (codes.empty() || std::ranges::count(codes, -2) > 0) return;
  const auto splits = std::ranges::count(codes, -4);
  node.has_dims(kResult, Ints(std::ssize(codes) - splits, -1));
}

void convert_reshape_like(Op& op) {
  const Term x = op.input(0);
  const Term like = op.input(1);
  const auto bound = [&](const Term& of, std::string_view name, std::int64_t fallback) {
    const std::int64_t given = op.integer(name, fallback);
    if (given < -of.rank() || given > of.rank()) fail("{} is {}, but there are {} axes", name, given, of.rank());
    return given < 0 ? given + of.rank() : given;
  };
  Sizes shape = x.sizes(0, bound(x, "lhs_begin", 0));
  shape = joined(shape, like.sizes(bound(like, "rhs_begin", 0), bound(like, "rhs_end", like.rank())));
  op.result(checked_reshape(x, joined(shape, x.sizes(bound(x, "lhs_end", x.rank())))));
}

void convert_squeeze(Op& op) {
  const Term x = op.input();
  Ints axes = op.ints("axis");
  if (!op.text("axis")) {
    for (const std::int64_t axis : iota(x.rank())) {
      if (x.known_size(axis) == 1) axes.push_back(axis);
    }
  }
  op.result(x.squeeze(axes).at_least_1d());
}

void relate_squeeze(Relations& node) {
  same_type(node);
  if (const Ints axes = node.ints("axis"); !axes.empty()) node.rank_differs(kResult, 0, std::ssize(axes));
}

void convert_transpose(Op& op) {
  const Term x = op.input();
  Ints axes = op.ints("axes");
  for (std::int64_t& axis : axes) axis = x.axis(axis);
  if (axes.empty()) {
    axes = iota(x.rank());
    std::ranges::reverse(axes);
  }
  if (!std::ranges::is_permutation(axes, iota(x.rank()))) fail("its axes are no order of {} axes", x.rank());
  op.result(x.transpose(axes));
}

void relate_transpose(Relations& node) {
  same_rank(node);
  if (const Ints axes = node.ints("axes"); !axes.empty()) node.has_dims(0, Ints(axes.size(), -1));
}

void convert_swap_axes(Op& op) {
  const Term x = op.input();
  Ints axes = iota(x.rank());
  std::swap(axes[x.axis(op.integer("dim1", 0))], axes[x.axis(op.integer("dim2", 0))]);
  op.result(x.transpose(axes));
}

void gains_axis(Relations& node) {
  same_type(node);
  node.rank_differs(0, kResult, 1);
}

}  // namespace

void add_reshaping_ops(Converters& registry) {
  registry.add("Reshape reshape", convert_reshape, relate_reshape);
  registry.add("reshape_like", convert_reshape_like, same_type);
  registry.add(
      "Flatten flatten", [](Op& op) { op.result(op.input().apply("Flatten")); },
      [](Relations& node) {
        same_type(node);
        node.has_dims(kResult, {-1, -1});
        node.likely_has_dims(0, {-1, -1});
      });
  registry.add("expand_dims", [](Op& op) { op.result(op.input().unsqueeze({op.integer("axis")})); }, gains_axis);
  registry.add("squeeze", convert_squeeze, relate_squeeze);
  registry.add("transpose", convert_transpose, relate_transpose);
  registry.add("SwapAxis swapaxes", convert_swap_axes, same_rank);
  registry.add(
      "depth_to_space",
      [](Op& op) { op.result(op.input().apply("DepthToSpace", {{"blocksize", op.count("block_size")}})); },
      has_rank(4));
  registry.add(
      "space_to_depth",
      [](Op& op) { op.result(op.input().apply("SpaceToDepth", {{"blocksize", op.count("block_size")}})); },
      has_rank(4));
  registry.add("shape_array", [](Op& op) { op.result(op.input().apply("Shape")); });
  registry.add("size_array", [](Op& op) { op.result(op.input().apply("Size").unsqueeze({0})); });
}

}  // namespace nnferry::mxnet::reading

#include <algorithm>

#include "nnferry/formats/mxnet/read/op.h"
#include "nnferry/formats/mxnet/read/relations.h"

namespace nnferry::mxnet::reading {
namespace {

void convert_concat(Op& op) {
  op.ignore({"num_args"});
  op.result(concat(op.inputs(), op.integer("dim", 1)));
}

void convert_stack(Op& op) {
  op.ignore({"num_args"});
  const std::int64_t axis = op.integer("axis", 0);
  Terms parts;
  for (const Term& input : op.inputs()) parts.push_back(input.unsqueeze({axis}));
  op.result(concat(parts, axis));
}

void relate_stack(Relations& node) {
  for (const Slot input : node.inputs()) {
    node.same_shape(input, 0);
    node.same_type(input, kResult);
  }
  node.rank_differs(0, kResult, 1);
}

void give_parts(Op& op, const Terms& parts, std::int64_t axis) {
  const bool squeezes = op.flag("squeeze_axis");
  for (const Term& part : parts) {
    op.result(squeezes ? part.squeeze({axis}).at_least_1d() : part, fmt::format("output{}", op.results().size()));
  }
}

Terms equal_parts(const Term& x, std::int64_t axis, std::int64_t count) {
  constexpr std::int64_t kMostParts = 1 << 16;
  if (count > kMostParts) fail("it has {} outputs", count);
  const std::optional<std::int64_t> size = x.size(axis).known();
  if (size.value_or(0) % count != 0) fail("an axis of size {} does not fall into {} equal parts", *size, count);
  if (!size) return call_many("Split", {x}, {{"axis", axis}, {"num_outputs", count}}, count);
  return call_many("Split", {x, ints_of(x.builder(), Ints(count, *size / count))}, {{"axis", axis}}, count);
}

void convert_slice_channel(Op& op) {
  const std::int64_t axis = op.integer("axis", 1);
  give_parts(op, equal_parts(op.input(), axis, op.count("num_outputs")), axis);
}

/// `indices` are where the parts start.
void convert_split(Op& op) {
  const std::int64_t axis = op.integer("axis", 1);
  const Ints starts = op.ints("indices");
  if (op.integer("sections", 0) > 0) return give_parts(op, equal_parts(op.input(), axis, op.count("sections")), axis);
  if (starts.empty() || starts.front() < 0 || !std::ranges::is_sorted(starts)) fail("its indices do not rise from 0");
  Terms parts;
  for (std::size_t i = 0; i < starts.size(); ++i) {
    parts.push_back(op.input().slice(axis, starts[i], i + 1 < starts.size() ? starts[i + 1] : kEnd));
  }
  give_parts(op, parts, axis);
}

void relate_split(Relations& node) {
  same_type(node);
  node.rank_differs(kResult, 0, node.flag("squeeze_axis") ? 1 : 0);
}

void convert_tile(Op& op) {
  Ints repeats = op.ints("reps");
  if (repeats.empty()) return op.result(op.input());
  if (std::ranges::min(repeats) < 1) fail("reps holds {}", std::ranges::min(repeats));
  const Term x = op.input().unsqueeze(iota(std::max<std::int64_t>(std::ssize(repeats) - op.input().rank(), 0)));
  repeats.insert(repeats.begin(), x.rank() - std::ssize(repeats), 1);
  op.result(call("Tile", {x, ints_of(op.builder(), repeats)}));
}

void convert_repeat(Op& op) {
  const std::int64_t repeats = op.count("repeats");
  const Term x = op.text("axis") ? op.input() : op.input().reshape({-1});
  const std::int64_t axis = x.axis(op.integer("axis", 0));
  Sizes factors(x.rank() + 1, 1);
  factors[axis + 1] = repeats;
  Sizes shape = x.sizes();
  shape[axis] = shape[axis] * repeats;
  op.result(x.unsqueeze({axis + 1}).expand(factors).reshape(shape));
}

void convert_broadcast_axis(Op& op) {
  const Term x = op.input();
  const Ints axes = op.ints("axis");
  const Ints sizes = op.ints("size");
  if (axes.size() != sizes.size()) fail("it has {} sizes for {} axes", sizes.size(), axes.size());
  Sizes shape(x.rank(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 1) fail("size holds {}", sizes[i]);
    shape[x.axis(axes[i])] = sizes[i];
  }
  op.result(x.expand(shape));
}

void convert_broadcast_to(Op& op) {
  Ints shape = op.ints("shape");
  std::ranges::replace(shape, op.unknown_size(), 1);
  if (std::ssize(shape) != op.input().rank() || shape.empty() || std::ranges::min(shape) < 0)
    fail("its shape does not fit its input");
  op.result(op.input().expand(sizes_of(shape)));
}

void convert_broadcast_like(Op& op) {
  const Term x = op.input(0);
  const Term like = op.input(1);
  const Ints axes = op.ints("lhs_axes");
  const Ints like_axes = op.ints("rhs_axes");
  if (axes.size() != like_axes.size()) fail("lhs_axes and rhs_axes differ in length");
  if (axes.empty()) return op.result(call("Expand", {x, like.apply("Shape")}));
  Sizes shape(x.rank(), 1);
  for (std::size_t i = 0; i < axes.size(); ++i) shape[x.axis(axes[i])] = like.size(like_axes[i]);
  op.result(x.expand(shape));
}

/// MXNet lists both ends of each axis in turn.
void convert_pad(Op& op) {
  const Term x = op.input();
  const Ints widths = op.ints("pad_width");
  if (std::ssize(widths) != 2 * x.rank() || widths.empty() || std::ranges::min(widths) < 0)
    fail("pad_width does not fit its input");
  Ints pads;
  for (const std::size_t end : {0, 1}) {
    for (std::size_t i = end; i < widths.size(); i += 2) pads.push_back(widths[i]);
  }
  const std::string mode(op.choice("mode", {"constant", "edge", "reflect"}));
  const double number = op.real("constant_value", 0);
  op.result(call("Pad", {x, ints_of(op.builder(), pads), mode == "constant" && number != 0 ? x.scalar(number) : Term()},
                 {{"mode", mode}}));
}

/// The input has one axis for each `per_axis` numbers of the setting.
Relate rank_by_setting(std::string_view name, std::size_t per_axis) {
  return [=](Relations& node) {
    same_rank(node);
    if (const std::size_t rank = node.ints(name).size() / per_axis) node.has_dims(0, Ints(rank, -1));
  };
}

}  // namespace

void add_joining_ops(Converters& registry) {
  registry.add("Concat concat", convert_concat, all_same_rank);
  registry.add("_rnn_param_concat", convert_concat, all_same_rank);
  registry.add("stack", convert_stack, relate_stack);
  registry.add("SliceChannel split", convert_slice_channel, relate_split, "r");
  registry.add("_split_v2", convert_split, relate_split);
  registry.add("tile", convert_tile, broadcasts);
  registry.add("repeat", convert_repeat,
               [](Relations& node) { node.text("axis") ? same_rank(node) : same_type(node); });
  registry.add("broadcast_axis broadcast_axes", convert_broadcast_axis, same_rank);
  registry.add("broadcast_to", convert_broadcast_to, rank_by_setting("shape", 1));
  registry.add("broadcast_like", convert_broadcast_like, [](Relations& node) {
    same_rank(node);
    if (!node.text("lhs_axes")) node.same_shape(1, kResult);
  });
  registry.add("Pad pad", convert_pad, rank_by_setting("pad_width", 2));
}

}  // namespace nnferry::mxnet::reading

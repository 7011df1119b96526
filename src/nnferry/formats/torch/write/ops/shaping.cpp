#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/analysis/symbols.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/indexing.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"
#include "nnferry/passes/idioms/reshapes.h"

namespace nnferry::pytorch {
namespace {

using enum Elements;

/// Sizes as the arguments of a method like `reshape`.
Exprs spread(const Exprs& sizes) { return sizes.empty() ? Exprs{py::tuple({})} : sizes; }

/// What is provable of the elements of an integer input.
Shape known_elements(const Op& op, std::size_t slot, std::size_t count) {
  Shape known = elements_of(op.node().input(slot)).value_or(Shape{});
  while (known.size() < count) known.push_back(Dim::integer());
  return known;
}

/// `flatten`, if that is what the reshape does. Its counterpart `unflatten` is not written, because the TorchScript
/// exporter freezes every size that is read after it.
std::optional<Expr> flattened(Op& op) {
  const std::optional<Shape>& from = op.type().shape;
  const std::optional<Shape>& to = op.result_type().shape;
  const std::optional<idioms::AxisRun> run = from && to ? idioms::merged_axes(*from, *to) : std::nullopt;
  if (!run) return std::nullopt;
  if (run->last + 1 < std::ssize(*from)) return op.input().method("flatten", {run->first, run->last});
  return op.input().method("flatten", run->first == 0 ? Exprs{} : Exprs{run->first});
}

void convert_reshape(Op& op) {
  const bool zero_copies = !op.flag("allowzero");
  if (const std::optional<Expr> plain = flattened(op)) {
    op.result(*plain);
    return;
  }
  std::optional<Exprs> sizes = op.items(1);
  if (!sizes || (zero_copies && !op.rank())) {
    op.result(zero_copies ? helper("reshape", {op.input(), op.list(1)}) : op.input().method("reshape", {op.list(1)}));
    return;
  }
  const Shape known = known_elements(op, 1, sizes->size());
  for (std::int64_t axis = 0; zero_copies && axis < std::min(std::ssize(*sizes), op.known_rank()); ++axis) {
    Expr& size = (*sizes)[axis];
    if (known[axis] == 0) {
      size = op.size(0, axis);
    } else if (!known[axis].is_static() && !known[axis].at_least(1) && !op.dim(0, axis).divided_by(known[axis])) {
      size = py::binary(size, "or", op.size(0, axis));  // In ONNX, a 0 stands for the input's size.
    }
  }
  // PyTorch cannot work out a -1 beside a size of 0, so it gets the number where that is known.
  const Shape result = op.result_type().shape.value_or(Shape{});
  for (std::size_t axis = 0; axis < std::min(sizes->size(), result.size()); ++axis) {
    const std::optional<std::int64_t> size = result[axis].value();
    if (known[axis] == -1 && size) (*sizes)[axis] = *size;
  }
  op.result(op.input().method("reshape", spread(*sizes)));
}

void convert_flatten(Op& op) {
  std::int64_t axis = op.integer("axis", 1);
  if (op.rank() && axis < 0) axis += op.known_rank();
  if (axis == 1 && op.rank() >= 2) {
    op.result(op.input().method("flatten", {1}));
  } else if (op.rank() >= 2 && axis == op.known_rank() - 1) {
    op.result(op.input().method("flatten", {0, -2}));
  } else {
    op.result(axis == 0 ? op.input().method("reshape", {1, -1}) : helper("flatten", {op.input(), axis}));
  }
}

void convert_squeeze(Op& op) {
  const std::optional<Exprs> axes = op.has(1) ? op.items(1) : Exprs{};
  op.result(axes ? op.input().method("squeeze", *axes) : helper("squeeze", {op.input(), op.list(1)}));
}

void convert_unsqueeze(Op& op) {
  std::optional<Ints> axes = op.constant_ints(1);
  if (!axes || (!op.rank() && axes->size() > 1)) {
    op.result(helper("unsqueeze", {op.input(), op.list(1)}));
    return;
  }
  for (std::int64_t& axis : *axes)
    axis = axes->size() == 1 ? axis : normalize_axis(axis, op.known_rank() + std::ssize(*axes));
  std::ranges::sort(*axes);
  if (axes->size() == 1) {
    op.result(op.input().method("unsqueeze", {axes->front()}));
    return;
  }
  std::map<std::int64_t, Expr> indices;
  for (const std::int64_t axis : *axes) indices[axis] = Expr();
  op.result(subscript(op.input(), indices));
}

void convert_transpose(Op& op) {
  const Ints stated = op.ints("perm");
  if (stated.empty() && !op.rank()) {
    op.result(op.input().method("permute",
                                {py::builtin("tuple", {py::builtin("range", {op.input().attr("ndim") - 1, -1, -1})})}));
    return;
  }
  const Ints permutation = permutation_of(op.node(), op.rank().value_or(std::ssize(stated)));
  Ints moved;
  for (const std::int64_t axis : iota(std::ssize(permutation))) {
    if (permutation[axis] != axis) moved.push_back(axis);
  }
  op.result(moved.size() == 2 ? op.input().method("transpose", py::literals(moved))
                              : op.input().method("permute", spread(py::literals(permutation))));
}

void convert_split(Op& op) {
  const std::int64_t axis = op.integer("axis", 0);
  const auto count = std::ssize(op.node().outputs());
  op.ignore({"num_outputs"});
  Expr sizes = op.list(1);
  if (!op.has(1)) {
    const std::optional<std::int64_t> size = op.dim(0, axis).value();
    sizes = size > 0 && *size % count == 0 ? Expr(*size / count) : helper("even_parts", {op.size(0, axis), count});
  }
  const Ints listed = op.constant_ints(1).value_or(Ints{});
  if (listed.size() > 1 && listed[0] > 0 && std::ranges::count(listed, listed[0]) == count) sizes = listed[0];
  op.results(op.input().method("split", {sizes, kw_unless(axis == 0, "dim", axis)}), op.node().outputs().size());
}

void convert_expand(Op& op) {
  std::optional<Exprs> sizes = op.rank() ? op.items(1) : std::nullopt;
  if (sizes) {
    Shape known = known_elements(op, 1, sizes->size());
    for (; std::ssize(*sizes) < op.known_rank(); known.insert(known.begin(), 1)) sizes->insert(sizes->begin(), 1);
    // ONNX broadcasts both ways: a 1 in the shape keeps the input's size.
    for (std::int64_t back = 1; sizes && back <= op.known_rank(); ++back) {
      const Dim have = op.dim(0, -back);
      const Dim& want = known[known.size() - back];
      if (have == 1 || want.at_least(2) || want == 0) continue;
      if (want == 1 || want == have || have.is_static()) {
        (*sizes)[sizes->size() - back] = -1;
      } else {
        sizes.reset();
      }
    }
  }
  op.result(sizes ? op.input().method("expand", spread(*sizes)) : helper("expand", {op.input(), op.list(1)}));
}

void convert_tile(Op& op) {
  const std::optional<Exprs> repeats = op.items(1);
  op.result(op.input().method("repeat", repeats ? spread(*repeats) : Exprs{op.list(1)}));
}

/// The pads for every axis, in ONNX's order.
std::optional<Exprs> pads_of(Op& op) {
  std::optional<Exprs> pads = op.items(1);
  if (!op.has(3) || !pads) return pads;
  const std::optional<Ints> axes = op.constant_ints(3);
  if (!axes || !op.rank()) return std::nullopt;
  if (pads->size() != 2 * axes->size()) fail("its pads do not fit its axes");
  Exprs all(2 * op.known_rank(), 0);
  for (std::size_t i = 0; i < axes->size(); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i], op.known_rank());
    all[axis] = (*pads)[i];
    all[axis + op.known_rank()] = (*pads)[i + axes->size()];
  }
  return all;
}

/// Whether `F.pad` mirrors or repeats as ONNX does. It wants one or two leading axes, and a mirror that fits.
bool has_native_border(Op& op, const Exprs& ordered, bool mirrors) {
  const auto padded_axes = std::ssize(ordered) / 2;
  if (!is_float(op.dtype()) || padded_axes > 3 || op.rank() <= padded_axes || op.rank() > padded_axes + 2) return false;
  // It takes no empty axis but the first of two leading ones. ONNX takes none that it pads.
  for (std::int64_t back = 0; back <= padded_axes; ++back) {
    const bool is_padded =
        back < padded_axes && (ordered[2 * back].as_int() != 0 || ordered[(2 * back) + 1].as_int() != 0);
    if (!is_padded && !op.dim(0, -1 - back).at_least(1)) return false;
  }
  for (std::int64_t i = 0; i < std::ssize(ordered); ++i) {
    const std::int64_t pad = ordered[i].as_int().value_or(-1);
    if (pad < 0 || (mirrors && pad > 0 && !(op.dim(0, -1 - (i / 2)) - 1).at_least(pad))) return false;
  }
  return true;
}

void convert_pad(Op& op) {
  const std::string mode = op.choice("mode", {"constant", "reflect", "edge", "wrap"});
  const std::optional<Exprs> pads = pads_of(op);
  const Exprs ordered = torch_pad_order(pads.value_or(Exprs{}));
  const bool is_zero = !op.has(2) || (op.dtype(2) == op.type(2).dtype && op.constant_floats(2) == Floats{0}) ||
                       op.type(2).static_dims() == Ints{0};
  if (pads && ordered.empty()) {
    op.result(op.input());
  } else if (pads && mode == "constant" && (is_zero || (is_float(op.dtype()) && op.number(2)))) {
    op.result(functional(
        "pad", {op.input(), py::tuple(ordered), kw_unless(is_zero, "value", is_zero ? Expr() : op.scalar(2))}));
  } else if (pads && (mode == "reflect" || mode == "edge") && has_native_border(op, ordered, mode == "reflect")) {
    op.result(
        functional("pad", {op.input(), py::tuple(ordered), kw("mode", py::str(mode == "edge" ? "replicate" : mode))}));
  } else {
    op.result(helper(
        "pad", {op.input(), op.list(1), py::str(mode), kw_unless(is_zero, "value", is_zero ? Expr() : op.input(2)),
                kw_unless(!op.has(3), "axes", op.list(3))}));
  }
}

/// PyTorch's function `native` has only the mode CRD.
auto block_shuffle(std::string_view native, std::string_view other) {
  return [=](Op& op) {
    const Exprs arguments{op.input(), op.integer("blocksize", 1)};
    op.result(op.choice("mode", {"DCR", "CRD"}) == "CRD" ? functional(native, arguments) : helper(other, arguments));
  };
}

void convert_trilu(Op& op) {
  op.result(op.input().method(op.flag("upper", true) ? "triu" : "tril", op.has(1) ? Exprs{op.scalar(1)} : Exprs{}));
}

}  // namespace

void add_shaping_ops(Converters& registry) {
  registry.add("Identity", [](Op& op) { op.result(op.input()); });
  registry.add("Reshape", convert_reshape, Moved);
  registry.add("Flatten", convert_flatten, Moved);
  registry.add("Squeeze", convert_squeeze, Moved);
  registry.add(
      "nnferry::SqueezeOnes", [](Op& op) { op.result(op.input().method("squeeze", {py::ints(op.ints("axes"))})); },
      Moved);
  registry.add("Unsqueeze", convert_unsqueeze, Moved);
  registry.add("Transpose", convert_transpose, Moved);
  registry.add(
      "Concat",
      [](Op& op) {
        const std::int64_t axis = op.integer("axis", 0);
        op.result(torch("cat", {py::list(op.inputs()), kw_unless(axis == 0, "dim", axis)}));
      },
      Moved);
  registry.add("Split", convert_split, Moved);
  registry.add("Expand", convert_expand, Moved);
  registry.add("Tile", convert_tile, Moved);
  registry.add("Pad", convert_pad, Moved);
  registry.add("DepthToSpace", block_shuffle("pixel_shuffle", "depth_to_space"), Moved);
  registry.add("SpaceToDepth", block_shuffle("pixel_unshuffle", "space_to_depth"), Moved);
  registry.add("Trilu", convert_trilu, Moved);
  // These give Python numbers, so `emit_on_host` writes them.
  for (const std::string_view name : {"Shape", "Size", "SequenceLength"}) registry.add(name, nullptr);
}

}  // namespace nnferry::pytorch

// Padding joins the convolution or the pooling after it, and pixel shuffles get their name back.

#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/passes/idioms/families.h"

namespace nnferry::idioms {
namespace {

/// The zeros that a Pad adds on the spatial axes, as a window's `pads`. Empty if it does anything else.
std::optional<Ints> spatial_zeros(const Node& pad) {
  const std::optional<Ints> pads = constant_ints(pad.input(1));
  const std::int64_t rank = pad.input(0)->type.rank().value_or(0);
  const std::optional<Ints> axes = pad.input(3) != nullptr ? constant_ints(pad.input(3)) : iota(rank);
  if (!pads || !axes || rank < 3 || pads->size() != 2 * axes->size()) return std::nullopt;
  if (pad.attributes.text("mode", "constant") != "constant") return std::nullopt;
  if (pad.input(2) != nullptr && constant_number(pad.input(2)) != 0) return std::nullopt;
  Ints found(2 * (rank - 2));
  for (std::size_t i = 0; i < pads->size(); ++i) {
    const std::int64_t axis = normalize_axis((*axes)[i % axes->size()], rank);
    const std::int64_t amount = (*pads)[i];
    if (amount < 0 || amount > (1 << 20) || (axis < 2 && amount != 0)) return std::nullopt;
    if (axis >= 2) found[axis - 2 + (i < axes->size() ? 0 : rank - 2)] = amount;
  }
  return found;
}

Value* absorb_padding(const Match& m, Builder& b) {
  const Node& window = m.root();
  std::optional<Ints> pads = spatial_zeros(m.node("padded"));
  Attributes attributes = window.attributes;
  const std::string mode = attributes.take<std::string>("auto_pad").value_or("");
  if (!pads || mode.starts_with("SAME")) return nullptr;
  const Ints none(pads->size(), 0);
  const Ints own = mode == "VALID" ? none : attributes.get<Ints>("pads").value_or(none);
  if (own.size() != pads->size() || std::ranges::min(own) < 0 || std::ranges::max(own) > (1 << 20)) return nullptr;
  if (window.is("MaxPool")) {
    // A zero wins no window that holds an element of a Relu.
    const Ints kernel = attributes.require<Ints>("kernel_shape");
    if (own != none || attributes.integer("ceil_mode", 0) != 0 || 2 * kernel.size() != pads->size()) return nullptr;
    for (std::size_t i = 0; i < pads->size(); ++i) {
      const std::size_t axis = i % kernel.size();
      if ((*pads)[i] >= kernel[axis] ||
          attributes.get<Ints>("dilations").value_or(Ints(kernel.size(), 1)).at(axis) != 1)
        return nullptr;
    }
  } else if (window.is("AveragePool")) {
    // PyTorch's own pooling pads both ends alike, by at most half a kernel.
    const Ints kernel = attributes.require<Ints>("kernel_shape");
    if (own != none || attributes.integer("ceil_mode", 0) != 0 || 2 * kernel.size() != pads->size()) return nullptr;
    for (std::size_t axis = 0; axis < kernel.size(); ++axis) {
      if ((*pads)[axis] != (*pads)[axis + kernel.size()] || (*pads)[axis] > kernel[axis] / 2) return nullptr;
      // What a window counts that is larger than the padded input depends on more than this attribute.
      const std::int64_t least = kernel[axis] - (2 * (*pads)[axis]);
      if (least > 1 && !(*m["x"]->type.shape)[axis + 2].at_least(least)) return nullptr;
    }
    attributes.set("count_include_pad", std::int64_t{1});
  }
  std::ranges::transform(*pads, own, pads->begin(), std::plus());
  attributes.set("pads", *pads);
  Values inputs = window.inputs();
  inputs[0] = m["x"];
  return b.op(window.op, inputs, attributes, m.result()->type);
}

Value* pixel_shuffle(const Match& m, Builder& b) {
  const std::optional<Shape>& from = m["x"]->type.shape;
  const std::optional<Shape>& to = m.result()->type.shape;
  if (m["x"]->type.rank() != 4 || m["blocks"]->type.rank() != 6 || !is_trainable(m["x"]->type.dtype)) return nullptr;
  const Shape& s = *m["blocks"]->type.shape;
  const std::int64_t size = s[3].value().value_or(0);
  if (size < 2 || m.opset().value_or(Node::kNewest) < 11) return nullptr;
  const Ints order = permutation_of(m.node("turned"), 6);
  const Attributes attributes{{"blocksize", size}, {"mode", std::string("CRD")}};
  if (order == Ints{0, 1, 4, 2, 5, 3} && s[2] == size && from == Shape{s[0], s[1] * size * size, s[4], s[5]} &&
      to == Shape{s[0], s[1], s[4] * size, s[5] * size}) {
    return b.op("DepthToSpace", {m["x"]}, attributes, m.result()->type);
  }
  if (order == Ints{0, 1, 3, 5, 2, 4} && s[5] == size && from == Shape{s[0], s[1], s[2] * size, s[4] * size} &&
      to == Shape{s[0], s[1] * size * size, s[2], s[4]} && m.opset().value_or(Node::kNewest) >= 28) {
    return b.op("SpaceToDepth", {m["x"]}, attributes, m.result()->type);
  }
  return nullptr;
}

}  // namespace

void add_window_rules(Rules& rules) {
  const Pattern padded = op("Pad", {"x"}).as("padded");
  rules.add(either({op("Conv", {padded}), op("AveragePool", {padded})}), absorb_padding);
  rules.add(op("MaxPool", {op("Pad", {shared("Relu", {}).as("x")}).as("padded")}), absorb_padding, Serves::Onnx);
  rules.add(op("Reshape", {op("Transpose", {op("Reshape", {"x"}).as("blocks")}).as("turned")}), pixel_shuffle);
}

}  // namespace nnferry::idioms

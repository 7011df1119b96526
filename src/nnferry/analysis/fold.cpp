#include "nnferry/analysis/fold.h"

#include <algorithm>
#include <span>

#include "nnferry/analysis/evaluate.h"
#include "nnferry/analysis/rearrange.h"
#include "nnferry/graph/clone.h"
#include "nnferry/graph/limits.h"
#include "nnferry/graph/views.h"

namespace nnferry {
namespace {

bool has_same_shape(const Value& a, const Value& b) { return a.type.shape && a.type.shape == b.type.shape; }

bool is_no_op(const Node& node) {
  if (node.outputs().size() != 1 || node.input(0) == nullptr || node.output() == nullptr) return false;
  const Value& in = *node.input(0);
  const Value& out = *node.output();
  if (node.is("Identity")) return true;
  if (node.is("Cast"))
    return in.type.dtype == out.type.dtype && bit_width(in.type.dtype) != 0 &&
           (!is_float(in.type.dtype) || is_trainable(in.type.dtype));  // Float8 saturates.
  if (node.is("Concat") || node.is("Split")) return node.is("Split") || node.inputs().size() == 1;
  if (node.is("Transpose")) return in.type.rank() && std::ranges::is_sorted(permutation_of(node, *in.type.rank()));
  return (keeps_element_order(node) || node.is("Expand") || node.is("Tile")) && has_same_shape(in, out);
}

/// Views of the inputs for each output, if the node only rearranges or widens tensors that nothing else needs.
std::optional<std::vector<Tensor>> views_of(const Node& node) {
  const Tensor& source = *node.input(0)->constant;
  std::vector<Ints> results;
  for (const Value* output : node.outputs()) {
    std::optional<Ints> dims = output != nullptr ? output->type.static_dims() : std::nullopt;
    if (!dims) return std::nullopt;
    results.push_back(*std::move(dims));
  }
  if (keeps_element_order(node)) return {{source.reshaped(results[0])}};
  if (!view::is_addressable(source)) return std::nullopt;
  if (node.is("Transpose")) return {{view::transpose(source, permutation_of(node, source.rank()))}};
  if (node.is("Cast")) {
    const DType to = node.output()->type.dtype;
    // Only a weight is worth widening: it then is a parameter of the type that its layer computes in.
    const bool widens = bit_width(to) > bit_width(source.dtype());
    if (!is_trainable(source.dtype()) || !is_trainable(to) || (widens && !node.input(0)->is_weight))
      return std::nullopt;
    return {{view::cast(source, to)}};
  }
  if (node.is("Slice")) {
    const auto ranges = slice_ranges(node, source.dims());
    if (!ranges) return std::nullopt;
    Tensor sliced = source;
    for (std::int64_t axis = 0; const SliceRange& range : *ranges) {
      if (range.step != 1) return std::nullopt;
      if (range.count != source.dims()[axis])
        sliced = view::slice(sliced, axis, range.first, range.first + range.count);
      ++axis;
    }
    return {{sliced}};
  }
  if (!node.is("Split") && !node.is("Concat")) return std::nullopt;
  const std::int64_t axis = normalize_axis(node.attributes.integer("axis", 0), source.rank());
  std::vector<Tensor> parts;
  if (node.is("Concat")) {
    for (const Value* input : node.inputs()) parts.push_back(*input->constant);
    return {{view::concat(parts, axis)}};
  }
  for (std::int64_t begin = 0; const Ints& dims : results) {
    if (begin + dims[axis] > source.dims()[axis]) return std::nullopt;
    parts.push_back(view::slice(source, axis, begin, begin + dims[axis]));
    begin += dims[axis];
  }
  return parts;
}

/// Whether the value's uses are slices that share no element, so that their views hold none twice.
bool is_only_cut_apart(const Value& value) {
  constexpr std::size_t kMostSlices = 16;
  if (value.uses().size() > kMostSlices) return false;
  std::vector<std::vector<SliceRange>> taken;
  for (const Use& use : value.uses()) {
    const bool is_ready = use.node->is("Slice") && use.slot == 0 && use.node->version >= 10;
    auto ranges = is_ready ? slice_ranges(*use.node, value.constant->dims()) : std::nullopt;
    if (!ranges || std::ranges::any_of(*ranges, [](const SliceRange& range) { return range.step != 1; })) return false;
    const auto meets = [](const SliceRange& a, const SliceRange& b) {
      return a.first < b.first + b.count && b.first < a.first + a.count;
    };
    for (const std::vector<SliceRange>& other : taken) {
      if (std::ranges::equal(*ranges, other, meets)) return false;
    }
    taken.push_back(*std::move(ranges));
  }
  return true;
}

/// Whether the node only helps to put a recurrent layer's gates in ONNX's order, which the writer undoes.
bool reorders_gates(const Node* node) {
  constexpr int kLongestWay = 6;
  for (int step = 0; step < kLongestWay && node != nullptr && is_rearrangement(*node); ++step) {
    node = node->output() != nullptr ? node->output()->sole_user() : nullptr;
  }
  return node != nullptr && (node->is("LSTM") || node->is("GRU") || node->is("RNN"));
}

bool may_become_view(const Node& node) {
  const std::size_t data_inputs = node.is("Concat") ? node.inputs().size() : 1;
  return std::ranges::all_of(std::span(node.inputs()).first(data_inputs), [&](const Value* input) {
    // A weight under its own name keeps its layout. One with other users would be stored twice.
    const bool keeps_layout =
        input->is_weight && input->role != Role::Unstated && !node.is("Cast") && !reorders_gates(&node);
    return !keeps_layout && (input->uses().size() == 1 || is_only_cut_apart(*input)) &&
           input->is_weight == node.input(0)->is_weight && input->constant->bytes()->depth() < limits::kViewDepth;
  });
}

void replace_by_constants(Node& node, const std::vector<Tensor>& tensors) {
  for (std::size_t slot = 0; slot < tensors.size(); ++slot) {
    Value& output = *node.output(slot);
    output.type = Type::of(tensors[slot]);
    output.constant = tensors[slot];
    output.elements.reset();
  }
  node.graph().erase(node);
}

bool fold_known_elements(Node& node) {
  const Value* output = node.output();
  if (node.outputs().size() != 1 || output == nullptr || !output->elements) return false;
  const std::optional<Ints> values = static_values(*output->elements);
  const std::optional<Ints> dims = output->type.static_dims();
  if (!values || !dims) return false;
  replace_by_constants(node, {Tensor::from_ints(output->type.dtype, *dims, *values)});
  return true;
}

}  // namespace

bool fold_by_types(Node& node) {
  if (!is_no_op(node)) return fold_known_elements(node);
  replace_node(node, {node.input(0)});
  return true;
}

bool fold(Node& node) {
  const auto is_constant = [](const Value* input) { return input == nullptr || input->constant; };
  if (node.input(0) == nullptr || !std::ranges::all_of(node.inputs(), is_constant) || is_no_op(node))
    return fold_by_types(node);

  const auto is_small = [](const Value* input) {
    return input == nullptr || (!input->is_weight && input->constant->size() <= limits::kFoldedElements);
  };
  if (std::ranges::all_of(node.inputs(), is_small)) {
    const std::optional<std::vector<Tensor>> results = evaluate(node);
    if (results) replace_by_constants(node, *results);
    return results || fold_known_elements(node);
  }
  const std::optional<std::vector<Tensor>> views = may_become_view(node) ? views_of(node) : std::nullopt;
  if (!views) return fold_known_elements(node);
  const Value& source = *node.input(0);
  for (Value* output : node.outputs()) {
    output->is_weight = source.is_weight;
    if (!node.is("Cast")) continue;
    output->role = source.role;
    output->name = source.name;
  }
  replace_by_constants(node, *views);
  return true;
}

}  // namespace nnferry

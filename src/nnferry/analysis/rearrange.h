#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "nnferry/graph/graph.h"
#include "nnferry/graph/questions.h"

/// Says where each element of a small result comes from. Folding applies that to numbers, shape tracking to
/// symbols and the PyTorch writer to Python expressions, so each operator's indexing is written once.
namespace nnferry {

struct ElementSource {
  std::size_t input;
  std::int64_t index;  ///< In row-major order.
};

/// Whether the operator only moves elements: Gather, Slice, Concat, Reshape and their kin.
bool is_rearrangement(const Node& node);
/// Whether it leaves them in their order, and changes at most the shape.
bool keeps_element_order(const Node& node);
/// Whether each element of its results is one of its first input.
bool picks_from_first_input(const Node& node);

/// The source of each element of the node's output `slot`. Empty unless the node is a rearrangement, the shapes are
/// static, its indices are constants, and the result has at most `limit` elements.
std::optional<std::vector<ElementSource>> element_sources(const Node& node, std::size_t slot, std::int64_t limit);

/// For each element of a tensor of shape `to`, the element of one of shape `from` that is broadcast to it.
Ints broadcast_indices(const Ints& from, const Ints& to);

/// What a Slice takes of one axis.
struct SliceRange {
  std::int64_t first;
  std::int64_t count;
  std::int64_t step;

  /// Applies ONNX's rules on negative and excessive bounds.
  static SliceRange clamp(std::int64_t start, std::int64_t end, std::int64_t step, std::int64_t size);
};

/// The axes of a Slice node as given, or their default. Empty if they are not constant.
std::optional<Ints> slice_axes(const Node& node);
/// The range for every axis, if a Slice's bounds are constant and its input has these dims.
std::optional<std::vector<SliceRange>> slice_ranges(const Node& node, const Ints& dims);

/// A Transpose's permutation, or its default, for an input of this rank.
Ints permutation_of(const Node& node, std::int64_t rank);

}  // namespace nnferry

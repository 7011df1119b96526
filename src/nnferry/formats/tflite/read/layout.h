#pragma once

#include <algorithm>
#include <vector>

#include "nnferry/formats/tflite/read/files/program.h"

/// TFLite has an image's channels last. ONNX and PyTorch have them after the batch, and so has the inside of a model.
namespace nnferry::tflite {

/// A list with an entry for each axis, in the other order.
template <typename Entry>
std::vector<Entry> channels_first(std::vector<Entry> list) {
  if (list.size() > 2) std::rotate(list.begin() + 1, list.end() - 1, list.end());
  return list;
}

/// Whether both layouts have the elements in one order. `dims` are in TFLite's.
bool has_one_order(const Shape& dims);

/// For each tensor, whether it is an image: a convolution, a pooling or their like takes or gives it, or a tensor that
/// is linked to it by operators that work in any layout.
std::vector<bool> find_images(const Subgraph& graph);

}  // namespace nnferry::tflite

#include "nnferry/formats/tflite/read/layout.h"

#include "nnferry/formats/tflite/read/registry.h"

namespace nnferry::tflite {

bool has_one_order(const Shape& dims) {
  return dims.size() < 3 || dims.back() == 1 || product({dims.begin() + 1, dims.end() - 1}) == 1;
}

std::vector<bool> find_images(const Subgraph& graph) {
  std::vector<Ints> links(graph.tensors.size());
  Ints pending;
  for (const Operation& operation : graph.operations) {
    const Converter* converter = registered<Converters>().find(operation.type);
    if (converter == nullptr || converter->layout == Layout::Plain) continue;
    Ints ids = operation.inputs;
    ids.insert(ids.end(), operation.outputs.begin(), operation.outputs.end());
    std::erase_if(ids, [&](TensorId id) {
      return id < 0 || graph.tensors[id].constant || graph.tensors[id].dims.value_or(Ints()).size() < 4;
    });
    if (converter->layout == Layout::First) pending.insert(pending.end(), ids.begin(), ids.end());
    for (std::size_t i = 1; i < ids.size(); ++i) {
      links[ids[i]].push_back(ids[0]);
      links[ids[0]].push_back(ids[i]);
    }
  }
  std::vector<bool> is_image(graph.tensors.size());
  while (!pending.empty()) {
    const TensorId id = pending.back();
    pending.pop_back();
    if (!is_image[id]) pending.insert(pending.end(), links[id].begin(), links[id].end());
    is_image[id] = true;
  }
  return is_image;
}

}  // namespace nnferry::tflite

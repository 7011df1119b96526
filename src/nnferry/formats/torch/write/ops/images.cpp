#include <algorithm>

#include "nnferry/analysis/rearrange.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"
#include "nnferry/graph/limits.h"

namespace nnferry::pytorch {
namespace {

bool are_all(const Ints& values, std::int64_t wanted) {
  return std::ranges::count(values, wanted) == std::ssize(values);
}

/// The number of spatial axes, from whichever input or attribute tells it. 0 if none does.
std::size_t spatial_rank(Op& op) {
  for (const std::size_t slot : {1, 2}) {
    const std::optional<Ints> dims = small_dims(op.node().input(slot), limits::kRank);
    if (dims) return static_cast<std::size_t>(element_count(*dims));
  }
  return std::max({op.ints("strides").size(), op.ints("dilations").size(), op.ints("pads").size() / 2});
}

void convert_col2im(Op& op) {
  if (op.type().dtype == DType::String) fail("strings cannot be added");
  const std::size_t rank = spatial_rank(op);
  const Window window = read_explicit_window(op, Ints(std::max<std::size_t>(rank, 1), 1));
  const auto option = [](std::string_view name, const Ints& values, std::int64_t fallback) {
    return kw_unless(are_all(values, fallback), name, py::ints(values));
  };
  const std::optional<Ints> padding = window.even_pads();
  if (rank == 2 && padding && is_trainable(op.dtype())) {
    op.result(functional("fold", {op.input(), op.list(1), op.list(2), option("dilation", window.dilations, 1),
                                  option("padding", *padding, 0), option("stride", window.strides, 1)}));
    return;
  }
  op.result(helper("columns_to_image", {op.input(), op.list(1), op.list(2), option("strides", window.strides, 1),
                                        option("dilations", window.dilations, 1), option("pads", window.pads, 0)}));
}

void convert_center_crop_pad(Op& op) {
  const Ints axes = op.ints("axes");
  op.result(helper("center_crop_pad", {op.input(), op.list(1), kw_unless(axes.empty(), "axes", py::ints(axes))}));
}

void convert_image_decoder(Op& op) {
  op.result(helper("decode_image", {op.input(), py::str(op.choice("pixel_format", {"RGB", "BGR", "Grayscale"}))}));
}

}  // namespace

void add_images_ops(Converters& registry) {
  registry.add("Col2Im", convert_col2im, Elements::Computed);
  registry.add("CenterCropPad", convert_center_crop_pad, Elements::Moved);
  registry.add("ImageDecoder", convert_image_decoder);
}

}  // namespace nnferry::pytorch

#include <algorithm>

#include "nnferry/formats/torch/write/emit/emitter.h"
#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"

namespace nnferry::pytorch {
namespace {

void convert_grid_sample(Op& op) {
  const std::string mode = op.choice("mode", {"linear", "nearest", "cubic"});
  const std::string padding = op.choice("padding_mode", {"zeros", "border", "reflection"});
  const DType dtype = op.type().dtype;
  if (mode != "nearest" && (dtype == DType::String || dtype == DType::Bool || dtype == DType::UInt64))
    fail("{} cannot be interpolated", name_of(dtype));
  const std::optional<std::int64_t> rank = op.rank(0) ? op.rank(0) : op.rank(1);
  // PyTorch's `nearest` breaks ties differently, and in 16 bits its coordinates are too coarse.
  const bool is_native = (dtype == DType::Float32 || dtype == DType::Float64) && op.dtype(1) == dtype &&
                         mode != "nearest" && (rank == 4 || (rank == 5 && mode == "linear"));
  // After `double()`, a fixed grid is still float32.
  const bool may_differ = is_native && op.emitter().precision().is_precise(op.node());
  const Expr grid = may_differ ? op.input(1).method("type_as", {op.input(0)}) : op.input(1);
  const Exprs arguments{op.input(0), grid, kw("mode", py::str(is_native ? "bi" + mode : mode)),
                        kw_unless(is_native && padding == "zeros", "padding_mode", py::str(padding)),
                        kw("align_corners", op.flag("align_corners"))};
  op.result(is_native ? functional("grid_sample", arguments) : helper("grid_sample", arguments));
}

void convert_affine_grid(Op& op) {
  const bool aligned = op.flag("align_corners");
  const std::optional<Ints> size = op.constant_ints(1);
  const bool is_native = !aligned || (size && size->size() > 2 && std::count(size->begin() + 2, size->end(), 1) == 0);
  // In 16 bits, PyTorch cannot make an axis of one element.
  const bool is_narrow = bit_width(op.dtype()) < 32;
  const Expr theta = is_narrow ? op.input(0).method("float") : op.input(0);
  const Expr grid = is_native ? functional("affine_grid", {theta, op.list(1), kw("align_corners", aligned)})
                              : helper("aligned_affine_grid", {theta, op.list(1)});
  op.result(is_narrow ? grid.method("to", {op.dtype_of(op.dtype())}) : grid);
}

void convert_deform_conv(Op& op) {
  const Window window = read_explicit_window(op, kernel_of(op, 1));
  Ints padding = window.pads;
  padding.resize(window.rank());
  const auto count = [&](std::string_view attribute, std::string_view name) {
    const std::int64_t groups = op.integer(attribute, 1);
    if (groups < 1) fail("{} is {}", attribute, groups);
    return kw_unless(groups == 1, name, groups);
  };
  op.result(helper("deform_conv", {op.input(0), op.input(1), op.input(2), kw_unless(!op.has(3), "bias", op.input(3)),
                                   kw_unless(!op.has(4), "mask", op.input(4)), kw("strides", py::ints(window.strides)),
                                   kw("padding", py::ints(padding)), kw("dilations", py::ints(window.dilations)),
                                   count("group", "groups"), count("offset_group", "offset_groups")}));
}

}  // namespace

void add_sampling_ops(Converters& registry) {
  registry.add("GridSample", convert_grid_sample, Elements::Moved);
  registry.add("AffineGrid", convert_affine_grid);
  registry.add("DeformConv", convert_deform_conv);
}

}  // namespace nnferry::pytorch

#include <algorithm>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"

namespace nnferry::pytorch {
namespace {

struct Pool {
  Window window;
  bool rounds_up;
  bool may_be_too_large = false;  ///< For the padded input. PyTorch then raises, and ONNX Runtime pools what there is.

  explicit Pool(Op& op)
      : window(read_window(op, op.ints("kernel_shape"), op.type().shape)), rounds_up(op.flag("ceil_mode")) {
    // SAME padding fixes the result's size by itself.
    if (op.node().attributes.text("auto_pad", "").starts_with("SAME")) rounds_up = false;
    for (std::int64_t axis = 0; window.knows_pads() && axis < window.rank(); ++axis) {
      const std::int64_t least = window.span(axis) - window.pads[axis] - window.pads[axis + window.rank()];
      // Only an empty batch may have an empty axis.
      const bool is_bounded = least > 1 || !op.dim(0, 0).at_least(1);
      const Dim size = op.dim(0, axis + 2);
      may_be_too_large |= is_bounded && !size.at_least(std::max<std::int64_t>(least, 1));
    }
  }

  /// `F.NAME`, or the helper that stands in for it.
  [[nodiscard]] Expr call_native(std::string_view kind, const Exprs& arguments) const {
    if (may_be_too_large) return helper(fmt::format("{}_pool_nd", kind), arguments);
    return functional(fmt::format("{}_pool{}d", kind, window.rank()), arguments);
  }

  /// PyTorch pools at most three axes, and pads both ends alike by at most half a kernel.
  [[nodiscard]] std::optional<Exprs> native_arguments(const Expr& x) const {
    const std::optional<Ints> pads = window.even_pads();
    if (!pads || window.rank() > 3 ||
        !std::ranges::equal(*pads, window.kernel, [](auto pad, auto size) { return pad <= size / 2; })) {
      return std::nullopt;
    }
    return Exprs{
        x, compact(window.kernel), kw_unless(window.strides == window.kernel, "stride", compact(window.strides)),
        kw_unless(std::ranges::max(*pads) == 0, "padding", compact(*pads)), kw_unless(!rounds_up, "ceil_mode", true)};
  }

  [[nodiscard]] Expr call_helper(std::string_view name, const Expr& x, const Exprs& options) const {
    Exprs arguments{
        x,        py::ints(window.kernel), py::ints(window.strides), py::ints(window.dilations), pads_for(window, x),
        rounds_up};
    arguments.insert(arguments.end(), options.begin(), options.end());
    return helper(name, arguments);
  }
};

void convert_max_pool(Op& op) {
  const Pool pool(op);
  const bool is_column_major = op.flag("storage_order");
  if (op.wants(1)) {
    op.results(pool.call_helper("max_pool_with_indices", op.input(), {is_column_major}), 2);
  } else if (std::optional<Exprs> arguments = is_float(op.dtype()) ? pool.native_arguments(op.input()) : std::nullopt) {
    arguments->push_back(kw_unless(!pool.window.is_dilated(), "dilation", compact(pool.window.dilations)));
    op.result(pool.call_native("max", *arguments));
  } else {
    op.result(pool.call_helper("max_pool", op.input(), {}));
  }
}

void convert_average_pool(Op& op) {
  const Pool pool(op);
  const bool counts_pads = op.flag("count_include_pad");
  // Before opset 19, ONNX Runtime divides by the whole of a window that is larger than the padded input.
  const bool is_old = op.node().origin->op == "AveragePool" && op.node().origin->version < 19;
  const Expr beyond =
      kw_unless(!(is_old && counts_pads && pool.may_be_too_large && !pool.rounds_up), "counts_beyond", true);
  std::optional<Exprs> arguments = pool.native_arguments(op.input());
  // The 3-D kernel takes no 16-bit floats, and no input that only its padding makes large enough.
  if (!arguments || pool.window.is_dilated() || pool.window.rank() == 3) {
    op.result(pool.call_helper("average_pool", op.input(), {counts_pads, beyond}));
    return;
  }
  const bool has_pads = pool.window.pads != Ints(2 * pool.window.rank());
  arguments->push_back(kw_unless(counts_pads || !has_pads, "count_include_pad", false));
  arguments->push_back(beyond);
  op.result(pool.call_native("avg", *arguments));
}

Expr spatial_axes(Op& op) {
  if (!op.rank()) return py::builtin("tuple", {py::builtin("range", {2, op.input().attr("ndim")})});
  if (op.known_rank() < 3) fail("its input has no spatial axes");
  const Ints axes = iota(op.known_rank());
  return py::ints({axes.begin() + 2, axes.end()});
}

void convert_max_unpool(Op& op) {
  const Window window = read_explicit_window(op, op.ints("kernel_shape"));
  op.result(helper("max_unpool", {op.input(0), op.input(1), py::ints(window.kernel), py::ints(window.strides),
                                  pads_for(window, {}), op.list(2)}));
}

}  // namespace

void add_pooling_ops(Converters& registry) {
  registry.add("MaxPool", convert_max_pool);
  registry.add("AveragePool", convert_average_pool);
  registry.add("LpPool", [](Op& op) { op.result(Pool(op).call_helper("lp_pool", op.input(), {op.integer("p", 2)})); });
  registry.add("MaxUnpool", convert_max_unpool);
  registry.add("GlobalAveragePool",
               [](Op& op) { op.result(op.input().method("mean", {spatial_axes(op), kw("keepdim", true)})); });
  registry.add("GlobalMaxPool",
               [](Op& op) { op.result(op.input().method("amax", {spatial_axes(op), kw("keepdim", true)})); });
  registry.add("GlobalLpPool", [](Op& op) {
    op.result(py::name("torch").attr("linalg").method(
        "vector_norm", {op.input(), op.integer("p", 2), spatial_axes(op), kw("keepdim", true)}));
  });
}

}  // namespace nnferry::pytorch

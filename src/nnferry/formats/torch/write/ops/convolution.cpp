#include <algorithm>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"
#include "nnferry/formats/torch/write/ops/shared/quantized_layers.h"
#include "nnferry/formats/torch/write/ops/shared/window.h"

namespace nnferry::pytorch {
namespace {

constexpr std::int64_t kMostNativeAxes = 3;

Expr option(std::string_view name, const Ints& values, std::int64_t fallback) {
  return kw_unless(std::ranges::count(values, fallback) == std::ssize(values), name, compact(values));
}

std::int64_t groups_of(Op& op) {
  const std::int64_t groups = op.integer("group", 1);
  if (groups < 1) fail("group is {}", groups);
  return groups;
}

Exprs options_of(Op& op, const Window& window, const Ints& padding) {
  const std::int64_t groups = groups_of(op);
  return {option("stride", window.strides, 1), option("padding", padding, 0), option("dilation", window.dilations, 1),
          kw_unless(groups == 1, "groups", groups)};
}

Exprs joined(Exprs first, const Exprs& rest) {
  first.insert(first.end(), rest.begin(), rest.end());
  return first;
}

/// PyTorch's convolutions pad both ends alike. Any other padding is done first.
Expr padded(const Window& window, const Expr& x) {
  if (window.even_pads()) return x;
  if (!window.knows_pads()) return helper("pad_spatial", {x, pads_for(window, x)});
  return functional("pad", {x, py::tuple(torch_pad_order(py::literals(window.pads)))});
}

/// `kind` is `Conv` or `ConvTranspose`.
std::optional<Expr> as_layer(Op& op, std::string_view kind, const Window& window, const Exprs& options) {
  if (op.constant(1) == nullptr || (op.has(2) && op.constant(2) == nullptr) || window.rank() > kMostNativeAxes)
    return std::nullopt;
  const Ints& dims = op.constant(1)->dims();
  const std::int64_t groups = groups_of(op);
  if (std::ssize(dims) != window.rank() + 2 || dims[0] % groups != 0)
    fail("its weight does not fit its kernel and group");
  const bool is_transposed = kind != "Conv";
  const std::int64_t in_all_groups = element_count({dims[1], groups});
  const std::int64_t inputs = is_transposed ? dims[0] : in_all_groups;
  const std::int64_t outputs = is_transposed ? in_all_groups : dims[0];
  if (op.dim(0, 1).value().value_or(inputs) != inputs)
    fail("its input has {} channels, but its weight takes {}", op.dim(0, 1).to_string(), inputs);
  std::vector<LayerTensor> tensors{{"weight", op.node().input(1)}};
  if (op.has(2)) tensors.push_back({"bias", op.node().input(2)});
  if (op.has(2) && op.constant(2)->dims() != Ints{outputs}) fail("its bias does not fit its weight");
  const Exprs arguments = joined({inputs, outputs, compact(window.kernel)}, options);
  const std::string type = fmt::format("{}{}d", kind, window.rank());
  const std::string_view name = is_transposed ? "deconv" : "conv";
  if (std::optional<Expr> layer = quantized_layer(op, name, type, arguments, op.has(2))) return layer;
  if (!op.is_weight(1) || (op.has(2) && !op.is_weight(2))) return std::nullopt;
  return op.layer(name, py::nn(type, joined(arguments, {kw_unless(op.has(2), "bias", false), op.layer_dtype(1)})),
                  tensors);
}

/// For a weight whose size is known only when the model runs.
std::optional<Expr> with_free_kernel(Op& op) {
  if (read_kernel(op, op.type(1).shape)) return std::nullopt;
  const std::int64_t rank = op.rank(1).value_or(0) > 0 ? op.known_rank(1) : op.known_rank(0);
  if (rank < 3) fail("its weight has {} axes", rank);
  const Window window = read_explicit_window(op, Ints(rank - 2, 1));
  const std::string mode = op.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Expr x = op.input(0);
  const Expr weight = op.input(1);
  const Expr strides = py::ints(window.strides);
  const Expr dilations = py::ints(window.dilations);
  Ints pads = mode == "NOTSET" ? window.pads : Ints(window.pads.size());
  if (op.node().is("Conv")) {
    const Expr ends = mode.starts_with("SAME")
                          ? helper("same_pads", {x, helper("kernel_spans", {weight, dilations}), strides,
                                                 kw_unless(mode == "SAME_UPPER", "lower", true)})
                          : py::ints(pads);
    if (window.rank() > kMostNativeAxes)
      return helper("conv", {helper("pad_spatial", {x, ends}), weight, op.input(2), strides, dilations, groups_of(op)});
    const bool is_even = !mode.starts_with("SAME") &&
                         std::equal(pads.begin(), pads.begin() + window.rank(), pads.begin() + window.rank());
    pads.resize(is_even ? window.rank() : 0);
    return op.product(
        py::name("F").attr(fmt::format("conv{}d", window.rank())),
        joined({is_even ? x : helper("pad_spatial", {x, ends}), weight, kw_unless(!op.has(2), "bias", op.input(2))},
               options_of(op, window, pads)));
  }
  const Trimming trimming = read_trimming(op, window, op.type().shape);
  for (std::size_t axis = 0; axis < trimming.extra.size(); ++axis) pads[axis + window.rank()] -= trimming.extra[axis];
  Expr ends = py::ints(pads);
  if (!trimming.wanted.empty() || mode.starts_with("SAME")) {
    ends = helper("trim_to_shape",
                  {x, weight, strides, dilations, py::ints(trimming.extra),
                   trimming.wanted.empty() ? Expr() : py::ints(trimming.wanted), trimming.cuts_more_at_end});
  }
  return helper("conv_transpose", {x, weight, op.input(2), strides, dilations, groups_of(op), ends});
}

void convert_conv_transpose(Op& op) {
  if (const std::optional<Expr> y = with_free_kernel(op)) return op.result(*y);
  const Window window = read_explicit_window(op, kernel_of(op, 1));
  const std::int64_t rank = window.rank();
  const auto [extra, wanted, cuts_more_at_end, trim] = read_trimming(op, window, op.type().shape);

  // PyTorch takes `padding` off both ends, and gives back less than a stride as `output_padding`.
  Ints padding(rank);
  Ints output_padding(rank);
  Ints rest(2 * rank);
  bool is_native = trim && rank <= kMostNativeAxes;
  for (std::int64_t axis = 0; trim && axis < rank; ++axis) {
    const std::int64_t start = (*trim)[axis];
    const std::int64_t end = (*trim)[axis + rank];
    padding[axis] = std::clamp<std::int64_t>(end + window.strides[axis] - 1, 0, start);
    output_padding[axis] = std::max<std::int64_t>(padding[axis] - end, 0);
    is_native = is_native && output_padding[axis] < window.strides[axis];
    rest[axis] = padding[axis] - start;
    rest[axis + rank] = padding[axis] - output_padding[axis] - end;
  }
  if (!is_native) {
    const Expr ends =
        trim ? py::ints(*trim)
             : helper("trim_to_shape", {op.input(0), op.input(1), py::ints(window.strides), py::ints(window.dilations),
                                        py::ints(extra), py::ints(wanted), cuts_more_at_end});
    op.result(helper("conv_transpose", {op.input(0), op.input(1), op.input(2), py::ints(window.strides),
                                        py::ints(window.dilations), groups_of(op), ends}));
    return;
  }
  const Exprs options = joined(options_of(op, window, padding), {option("output_padding", output_padding, 0)});
  const std::optional<Expr> layer = as_layer(op, "ConvTranspose", window, options);
  const Expr y = layer ? layer->call({op.input(0)})
                       : op.product(py::name("F").attr(fmt::format("conv_transpose{}d", rank)),
                                    joined({op.input(0), op.input(1), op.input(2)}, options));
  const Exprs crop = torch_pad_order(py::literals(rest));
  op.result(crop.empty() ? y : functional("pad", {y, py::tuple(crop)}));
}

Expr convolve(Op& op, const Window& window, const Expr& x, const Expr& weight, const Expr& bias) {
  if (window.rank() > kMostNativeAxes) {
    return helper("conv", {helper("pad_spatial", {x, pads_for(window, x)}), weight, bias, py::ints(window.strides),
                           py::ints(window.dilations), groups_of(op)});
  }
  const Exprs options = options_of(op, window, window.even_pads().value_or(Ints(window.rank())));
  return op.product(py::name("F").attr(fmt::format("conv{}d", window.rank())),
                    joined({padded(window, x), weight, kw_unless(bias.is_none(), "bias", bias)}, options));
}

Expr convolution(Op& op) {
  if (std::optional<Expr> y = with_free_kernel(op)) return *y;
  const Window window = read_window(op, kernel_of(op, 1), op.type().shape);
  const std::optional<Expr> layer =
      as_layer(op, "Conv", window, options_of(op, window, window.even_pads().value_or(Ints(window.rank()))));
  return layer ? layer->call({padded(window, op.input(0))})
               : convolve(op, window, op.input(0), op.input(1), op.input(2));
}

}  // namespace

void add_convolution_ops(Converters& registry) {
  registry.add("Conv", [](Op& op) { op.result(convolution(op)); });
  registry.add("ConvTranspose", convert_conv_transpose);
}

}  // namespace nnferry::pytorch

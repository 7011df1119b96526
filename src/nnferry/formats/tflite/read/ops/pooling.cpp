#include <limits>

#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/window.h"

namespace nnferry::tflite {
namespace {

Window window_of(Op& op, const Term& x) {
  return window_over(x, per_axis(op, "kernel", 2, 0), per_axis(op, "stride", 2, 0), {}, has_same_padding(op));
}

Term pooled(std::string_view name, const Term& x, Window window) {
  if (window.pads == Ints(4) && x.size(2).known() == window.kernel[0] && x.size(3).known() == window.kernel[1])
    return x.apply(fmt::format("Global{}", name));
  if (window.knows_pads() || window.covers_strides()) return x.apply(name, window.attributes());
  // Runtimes differ on SAME where the windows leave gaps.
  Builder& b = x.builder();
  const Values pads = window.pads_for(b, x.value());
  const auto over = [&](const Term& y, double fill) {
    return Term(b, pad_spatial(b, y.value(), pads, fill)).apply(name, window.unpadded_attributes());
  };
  if (name == "MaxPool") return over(x, -std::numeric_limits<double>::infinity());
  const Term shares = over(x.filled(joined({1, 1}, x.sizes(2)), 1), 0);
  return over(x, 0) / shares;
}

void convert_pool(Op& op) {
  const Term x = op.input();
  const Window window = window_of(op, x);
  const std::string& type = op.operation().type;
  op.result(op.activated(type == "L2_POOL_2D" ? pooled("AveragePool", x * x, window).apply("Sqrt")
                                              : pooled(type == "MAX_POOL_2D" ? "MaxPool" : "AveragePool", x, window)));
}

/// MediaPipe's options are a C struct: the padding, which is 1 for SAME, the strides and the kernel, each across and
/// down, and the activation.
Window mediapipe_window(Op& op, const Term& x) {
  const Ints& options = op.operation().raw_options;
  if (options.size() < 6) fail("its options are missing");
  if (options[5] != 0) fail("it has a fused activation");
  Window window = window_over(x, {options[4], options[3]}, {options[2], options[1]}, {}, options[0] == 1);
  if (window.kernel != window.strides) fail("its stride is not its kernel's size");
  return window;
}

void convert_pool_with_argmax(Op& op) {
  const Term x = op.input();
  const Terms results = call_many("MaxPool", {x}, mediapipe_window(op, x).attributes(), 2);
  op.result(results[0]);
  op.result({.value = results[1].value(), .is_first = true, .image = x.value(), .has_maxima = true});
}

/// ONNX's indices count through the whole tensor, so the result must be as large as what was pooled.
void convert_unpooling(Op& op) {
  op.take_any_operand();
  if (!op.held(1).has_maxima) fail("its indices do not come straight from a MaxPoolingWithArgmax2D");
  const Term x = op.input(0);
  const Term source(op.builder(), op.held(1).image);
  const Window window = mediapipe_window(op, source);
  for (const std::int64_t axis : {0, 1}) {
    if (source.size(axis + 2).known().value_or(0) % window.strides[axis] != 0)
      fail("what was pooled was no whole number of windows");
  }
  op.result(call("MaxUnpool", {x, op.stored(1)}, window.unpadded_attributes()));
}

}  // namespace

void add_pooling_ops(Converters& r) {
  r.add("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D", convert_pool, Layout::First);
  r.add("MaxPoolingWithArgmax2D", convert_pool_with_argmax, Layout::First);
  r.add("MaxUnpooling2D", convert_unpooling, Layout::First);
}

}  // namespace nnferry::tflite

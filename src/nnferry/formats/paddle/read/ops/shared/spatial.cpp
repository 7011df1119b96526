#include "nnferry/formats/paddle/read/ops/shared/spatial.h"

#include <algorithm>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"

namespace nnferry::paddle {
namespace {

/// Paddle lists one padding for both ends of each axis, or the two ends axis by axis.
Ints explicit_pads(const Ints& listed, std::size_t rank) {
  if (listed.size() != rank && listed.size() != 2 * rank) fail("it has {} paddings for {} axes", listed.size(), rank);
  Ints pads(2 * rank);
  const std::size_t per_axis = listed.size() / rank;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    pads[axis] = listed[axis * per_axis];
    pads[axis + rank] = listed[((axis + 1) * per_axis) - 1];
  }
  return pads;
}

}  // namespace

bool has_channels_last(Op& op) {
  const std::string format = op.text("data_format", "NCHW");
  if (format == "NHWC" || format == "NDHWC" || format == "NLC" || format == "NWC") return true;
  if (format.starts_with("NC") || format == "AnyLayout" || format == "ANYLAYOUT") return false;
  fail("its data format '{}' is unknown", printable(format));
}

Value* with_channels_first(Op& op, Builder& b, Value* x, const std::function<Value*(Value*)>& compute) {
  if (rank_of(x) < 2) fail("its input has no channels");
  if (!has_channels_last(op)) return compute(x);
  Value* y = compute(b.move_axis(x, rank_of(x) - 1, 1));
  return b.move_axis(y, 1, rank_of(y) - 1);
}

Window window_over(Op& op, const Value* x, Ints kernel) {
  const std::size_t rank = kernel.size();
  if (rank == 0 || rank_of(x) != std::ssize(kernel) + 2)
    fail("its input has {} axes, but its kernel {}", rank_of(x), rank);
  const Ints listed = op.ints("paddings", Ints(rank));
  const std::string algorithm = op.text("padding_algorithm", "EXPLICIT");
  const bool is_explicit = algorithm != "SAME" && algorithm != "VALID";
  Window window =
      Window::checked(std::move(kernel), positive_ints(op, "strides", rank), positive_ints(op, "dilations", rank),
                      is_explicit ? explicit_pads(listed, rank) : Ints());
  if (algorithm == "SAME") {
    window.dilations = Ints(rank, 1);
    window.pad_as_same(x->type.shape);
  }
  return window;
}

}  // namespace nnferry::paddle

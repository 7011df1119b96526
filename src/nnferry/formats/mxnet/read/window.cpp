#include "nnferry/formats/mxnet/read/window.h"

#include <algorithm>

namespace nnferry::mxnet::reading {

bool has_channels_last(Settings& settings) {
  return settings.choice("layout", {"NCHW", "NCW", "NCDHW", "NWC", "NHWC", "NDHWC"}).ends_with('C');
}

Window window_of(Op& op) {
  const std::int64_t rank = std::ssize(op.ints("kernel"));
  if (rank < 1 || rank > 3) fail("its kernel has {} axes", rank);
  const Window window = Window::checked(per_axis(op, "kernel", rank, 1), per_axis(op, "stride", rank, 1), {}, {});
  return window.padded_evenly(per_axis(op, "pad", rank, 0));
}

Ints per_axis(Op& op, std::string_view name, std::int64_t rank, std::int64_t least) {
  Ints values = op.ints(name, Ints(rank, least));
  // MXNet's `same` pooling has one axis, but demands three pads.
  while (std::ssize(values) > rank && values.back() == least) values.pop_back();
  if (std::ssize(values) != rank) fail("{} has {} numbers for {} axes", name, values.size(), rank);
  if (std::ranges::min(values) < least) fail("{} holds {}", name, std::ranges::min(values));
  return values;
}

Term pad_spatial(const Term& x, const Ints& before, const Ints& after, double number) {
  Builder& b = x.builder();
  return {b, nnferry::pad_spatial(b, x.value(), {b.ints(before), b.ints(after)}, number)};
}

}  // namespace nnferry::mxnet::reading

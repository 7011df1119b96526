#include "nnferry/mxnet/read/window.h"

#include <algorithm>

namespace nnferry::mxnet::reading {

bool has_channels_last(Settings& settings) {
  return settings.choice("layout", {"NCHW", "NCW", "NCDHW", "NWC", "NHWC", "NDHWC"}).ends_with('C');
}

Window Window::read(Op& op) {
  Window window{op.ints("kernel")};
  if (window.rank() < 1 || window.rank() > 3) fail("its kernel has {} axes", window.rank());
  window.per_axis(op, "kernel", 1);
  window.strides = window.per_axis(op, "stride", 1);
  window.pads = window.per_axis(op, "pad", 0);
  return window;
}

Ints Window::per_axis(Op& op, std::string_view name, std::int64_t least) const {
  Ints values = op.ints(name, Ints(rank(), least));
  // MXNet's `same` pooling has one axis, but demands three pads.
  while (std::ssize(values) > rank() && values.back() == least) values.pop_back();
  if (std::ssize(values) != rank()) fail("{} has {} numbers for {} axes", name, values.size(), rank());
  if (std::ranges::min(values) < least) fail("{} holds {}", name, std::ranges::min(values));
  return values;
}

Attributes Window::attributes() const {
  Ints both_ends = pads;
  both_ends.insert(both_ends.end(), pads.begin(), pads.end());
  return {{"kernel_shape", kernel}, {"strides", strides}, {"pads", both_ends}};
}

Term pad_spatial(const Term& x, const Ints& before, const Ints& after, double number) {
  Ints pads;
  for (const Ints* side : {&before, &after}) {
    pads.insert(pads.end(), {0, 0});
    pads.insert(pads.end(), side->begin(), side->end());
  }
  if (pads == Ints(pads.size())) return x;
  return call("Pad", {x, ints_of(x.builder(), pads), number == 0 ? Term() : x.scalar(number)});
}

}  // namespace nnferry::mxnet::reading

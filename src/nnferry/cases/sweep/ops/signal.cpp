// Fourier transforms, and their windows and filters.

#include "nnferry/cases/sweep/draw.h"

namespace nnferry::cases::sweep {
namespace {

void draw_output_type(Draw& d) {
  const DType dtype = d.output_dtype(0);
  // Whether a value near 1 is cut to 0 or to 1 hangs on its last bit.
  if (d.percent(50) && is_float(dtype)) d.set_type("output_datatype", dtype);
}

void window(Draw& d) {
  d.ints(0, {}, {d.size(2, 12)});
  d.flag("periodic");
  d.coefficients({0.5, 0.25});
  draw_output_type(d);
}

void dft(Draw& d) {
  const Ints dims = d.full_shape(2, 3);
  const std::int64_t rank = std::ssize(dims) + 1;
  const bool is_inverse = d.flag("inverse");
  const bool is_one_sided = d.flag("onesided");
  const std::int64_t parts = is_one_sided ? (is_inverse ? 2 : 1) : d.between(1, 2);
  const std::int64_t axis = d.between(1, rank - 2);
  d.input(0, joined(with(dims, axis, dims[axis] + 1), {parts}), kUnit);
  if (d.wants(1, 40)) d.ints(1, {}, {d.between(2, 9)});
  d.maybe("axis", d.either_end(axis, rank));
  if (d.wants(2)) d.ints(2, {}, {d.either_end(axis, rank)});
}

void stft(Draw& d) {
  const std::int64_t frame = d.between(2, 8);
  const bool is_one_sided = d.flag("onesided");
  d.input(0, {d.size(1, 2), frame + d.size(0, 8), is_one_sided ? 1 : d.between(1, 2)}, kUnit);
  d.ints(1, {}, {d.between(1, 4)});
  if (!d.maybe_input(2, {frame}, {0, 1}) || d.wants(3)) d.ints(3, {}, {frame});
}

void mel_weight_matrix(Draw& d) {
  const std::int64_t rate = d.pick({8000, 16000});
  d.ints(0, {}, {d.size(1, 8)});
  d.ints(1, {}, {d.pick({16, 25, 32, 64})});
  d.ints(2, {}, {rate});
  d.input(3, {}, {0, 300, true});
  d.input(4, {}, {2000, static_cast<double>(rate) / 2, true});
  draw_output_type(d);
}

}  // namespace

void add_signal_ops(Recipes& registry) {
  registry.add("BlackmanWindow HammingWindow HannWindow", window);
  registry.add("DFT", dft);
  registry.add("STFT", stft);
  registry.add("MelWeightMatrix", mel_weight_matrix);
}

}  // namespace nnferry::cases::sweep

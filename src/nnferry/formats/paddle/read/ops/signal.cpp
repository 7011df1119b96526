// Fourier transforms and complex numbers, which travel as a last axis of their two parts.

#include <cmath>

#include "nnferry/formats/paddle/read/ops/shared/operands.h"
#include "nnferry/formats/paddle/read/registry.h"

namespace nnferry::paddle {
namespace {

Value* parts_of(Op& op) {
  Value* parts = op.complex_input("x");
  if (parts == nullptr) fail("its operand is not complex");
  return parts;
}

Value* conjugate(Builder& b, Value* parts) {
  return b.mul(parts, b.constant(Tensor::from_floats(dtype_of(parts), {2}, {1, -1})));
}

/// An unscaled transform along one axis. The inverse is the conjugate of the transform of the conjugate.
Value* transform(Builder& b, Value* parts, std::int64_t axis, bool is_forward, bool is_onesided = false) {
  if (!is_forward && fixed_size(parts, -1) == 2) parts = conjugate(b, parts);
  Value* spectrum = b.op("DFT", {parts, nullptr, b.integer(axis)}, {{"onesided", std::int64_t{is_onesided}}});
  return is_forward ? spectrum : conjugate(b, spectrum);
}

/// `signal` has the full length on every transformed axis.
Value* normalized(Op& op, Builder& b, Value* result, Value* signal, const Ints& axes) {
  const std::string mode = op.text("normalization", "backward");
  if (mode == (op.flag("forward", true) ? "backward" : "forward")) return result;
  Value* count = b.integer(1);
  for (const std::int64_t axis : axes) count = b.mul(count, b.size(signal, axis));
  count = b.cast(count, dtype_of(result));
  return b.div(result, mode == "ortho" ? b.op("Sqrt", {count}) : count);
}

Ints axes_of(Op& op, const Value* parts) {
  Ints axes = op.ints("axes");
  if (axes.empty()) fail("it has no axes");
  for (std::int64_t& axis : axes) axis = normalize_axis(axis, rank_of(parts) - 1);
  return axes;
}

/// Of a real signal, the last listed axis may keep only half of its spectrum.
Value* to_spectrum(Op& op, Builder& b) {
  Value* signal = op.type() == "fft_r2c" ? b.unsqueeze(op.input("x"), {-1}) : parts_of(op);
  const Ints axes = axes_of(op, signal);
  Value* spectrum = transform(b, signal, axes.back(), op.flag("forward", true), op.flag("onesided"));
  for (std::size_t i = 0; i + 1 < axes.size(); ++i)
    spectrum = transform(b, spectrum, axes[i], op.flag("forward", true));
  return normalized(op, b, spectrum, signal, axes);
}

/// The half that is left out mirrors the one that is given.
Value* to_real_signal(Op& op, Builder& b) {
  Value* parts = parts_of(op);
  const Ints axes = axes_of(op, parts);
  for (std::size_t i = 0; i + 1 < axes.size(); ++i) parts = transform(b, parts, axes[i], op.flag("forward"));
  const std::int64_t axis = axes.back();
  const std::int64_t given = op.integer("last_dim_size", 0);
  Value* length = given > 0 ? b.integer(given) : b.mul(b.sub(b.size(parts, axis), 1), 2);
  Value* mirrored = b.op("Range", {b.div(b.sub(length, 1), 2), b.integer(0), b.integer(-1)});
  Value* whole = b.concat(
      {b.slice(parts, axis, b.integer(0), b.add(b.div(length, 2), 1)), conjugate(b, b.gather(parts, mirrored, axis))},
      axis);
  Value* signal = b.gather(transform(b, whole, axis, op.flag("forward")), b.integer(0), -1);
  return normalized(op, b, signal, signal, axes);
}

/// Windows of the first or the last axis. Along the last, they stand side by side as columns.
Value* frames_of(Builder& b, Value* x, std::int64_t length, std::int64_t hop, bool is_last) {
  if (length < 1 || hop < 1) fail("its frames have a length of {} and a step of {}", length, hop);
  const std::int64_t axis = is_last ? rank_of(x) - 1 : 0;
  Value* starts = b.op("Range", {b.integer(0), b.sub(b.size(x, axis), b.integer(length - 1)), b.integer(hop)});
  Value* offsets = b.range(b.integer(length));
  return b.gather(x, is_last ? b.add(b.unsqueeze(offsets, {1}), starts) : b.add(b.unsqueeze(starts, {1}), offsets),
                  axis);
}

Value* frame(Op& op, Builder& b) {
  return frames_of(b, op.input("x"), op.integer("frame_length"), op.integer("hop_length"), op.integer("axis", -1) != 0);
}

Value* overlap_add(Op& op, Builder& b) {
  const bool is_last = op.integer("axis", -1) != 0;
  Value* x = op.input("x");
  if (!is_last) x = b.move_axis(b.move_axis(x, 1, -1), 0, -1);
  Value* hop = b.integer(op.integer("hop_length"));
  Value* places = b.flatten(b.add(b.unsqueeze(b.range(b.size(x, -2)), {1}), b.mul(b.range(b.size(x, -1)), hop)));
  Value* length = b.add(b.mul(b.sub(b.size(x, -1), 1), hop), b.size(x, -2));
  Value* silence = b.full(b.int_list({b.shape(x, 0, -2), length}), b.scalar_like(x, 0));
  Value* samples = b.flatten(x, -2);
  Value* sums = b.op("ScatterElements", {silence, b.op("Expand", {places, b.shape(samples)}), samples},
                     {{"axis", -1}, {"reduction", "add"}});
  return is_last ? sums : b.move_axis(sums, -1, 0);
}

Value* short_time_spectrum(Op& op, Builder& b) {
  const std::int64_t length = op.integer("n_fft");
  Value* frames =
      b.mul(frames_of(b, op.input("x"), length, op.integer("hop_length"), true), b.unsqueeze(op.input("window"), {1}));
  Value* spectrum = transform(b, b.unsqueeze(frames, {-1}), 1, true, op.flag("onesided", true));
  return op.flag("normalized") ? b.div(spectrum, std::sqrt(static_cast<double>(length))) : spectrum;
}

}  // namespace

void add_signal_ops(Converters& r) {
  r.add("frame: x -> out | =", frame);
  r.add("overlap_add: x -> out | =", overlap_add);
  r.add("stft: x window -> out | =: X Window -> Out", short_time_spectrum);
  r.add("fft_r2c: x -> out | =", to_spectrum);
  r.add("fft_c2c: x -> out | =", to_spectrum);
  r.add("fft_c2r: x -> out | =", to_real_signal);
  r.add("real: x -> out | =", [](Op& op, Builder& b) { return b.gather(parts_of(op), b.integer(0), -1); });
  r.add("imag: x -> out | =", [](Op& op, Builder& b) { return b.gather(parts_of(op), b.integer(1), -1); });
  r.add("conj: x -> out | =", [](Op& op, Builder& b) {
    return op.complex_input("x") != nullptr ? conjugate(b, parts_of(op)) : op.input("x");
  });
  r.add("as_real: x -> out | =", [](Op& op, Builder& /*b*/) { return parts_of(op); });
  r.add("as_complex: x -> out | =", [](Op& op, Builder& /*b*/) { return op.input("x"); });
  r.add("complex: real imag -> out | =",
        [](Op& op, Builder& b) { return b.stack(broadcast_all(b, {op.input("real"), op.input("imag")}), -1); });
}

}  // namespace nnferry::paddle

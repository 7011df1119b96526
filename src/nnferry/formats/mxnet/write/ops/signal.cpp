// Fourier transforms, as products with a table of sines and cosines, in float64.

#include <algorithm>
#include <numbers>

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

struct Complex {
  Sym real;
  std::optional<Sym> imaginary;
};

Complex components(const Sym& x) {
  const std::int64_t count = fixed(x.size(-1));
  if (count != 1 && count != 2) fail("its last axis has size {}, not 1 or 2", count);
  const Sym wide = cast(x, DType::Float64);
  return {pick(wide, -1, 0), count == 2 ? std::optional(pick(wide, -1, 1)) : std::nullopt};
}

/// The first `bins` sums over the last axis, for a transform of `length`. The parts of each are on a new last axis.
Sym transform(const Complex& x, std::int64_t length, std::int64_t bins, bool is_inverse) {
  constexpr std::int64_t kLongest = 8192;
  if (length < 1 || length > kLongest) fail("MXNet has a form of it only for a length from 1 to {}", kLongest);
  Net& net = *x.real.net;
  const Sym turns =
      truncated_mod(unsqueeze(positions(net, x.real.size(-1)), 1) * positions(net, bins), static_cast<double>(length));
  const Sym angles =
      cast(turns, DType::Float64) * ((is_inverse ? 2 : -2) * std::numbers::pi / static_cast<double>(length));
  const Sym cosines = unary("cos", angles);
  const Sym sines = unary("sin", angles);
  Syms parts{matmul(x.real, cosines), matmul(x.real, sines)};
  if (x.imaginary) parts = {parts[0] - matmul(*x.imaginary, sines), parts[1] + matmul(*x.imaginary, cosines)};
  return stack(parts, -1) / (is_inverse ? static_cast<double>(length) : 1);
}

void convert_dft(Op& op) {
  const Sym x = op.input();
  const std::int64_t axis = normalize_axis(op.has(2) ? op.known_int(2, "axis") : -2, x.rank());
  if (axis == x.rank() - 1) fail("its axis is that of the real and imaginary parts");
  const bool is_inverse = op.flag("inverse");
  const bool is_onesided = op.flag("onesided");
  const bool gives_real = is_inverse && is_onesided;
  const std::int64_t size = fixed(x.size(axis));
  const std::int64_t length = op.has(1) ? op.known_int(1, "length") : (gives_real ? 2 * (size - 1) : size);
  const std::int64_t half = (length / 2) + 1;
  Sym used = narrow(move_axis(x, axis, -2), -2, 0, std::min(size, gives_real ? half : length));
  if (!gives_real) {
    return op.result(move_axis(transform(components(used), length, is_onesided ? half : length, is_inverse), -2, axis));
  }
  // Each bin but the first and the middle one stands for its mirror image too.
  const Sym bin = positions(op.net(), used.size(-2));
  const Sym is_single = maximum(equal(bin, 0), equal(bin * 2, static_cast<double>(length)));
  used = used * unsqueeze(2 - cast(is_single, used.dtype), 1);
  op.result(move_axis(narrow(transform(components(used), length, length, true), -1, 0, 1), -2, axis));
}

void convert_stft(Op& op) {
  Net& net = op.net();
  const Sym x = op.input();
  if (x.rank() != 3) fail("its signal has rank {}, not 3", x.rank());
  const std::int64_t step = op.known_int(1, "frame step");
  const std::int64_t length =
      op.has(3) ? op.known_int(3, "frame length") : fixed(op.has(2) ? op.input(2).size(0) : x.size(1));
  if (step < 1 || length < 1) fail("its frame step and length must be positive");
  const Sym starts = slice(crop(positions(net, x.size(1)), 0, 0, length - 1), 0, 0, std::int64_t{1} << 31, step);
  Sym frames = cast(take(x, unsqueeze(starts, 1) + positions(net, length), 1), DType::Float64);
  if (op.has(2)) frames = frames * unsqueeze(cast(op.input(2), DType::Float64), 1);
  op.result(transform(components(frames), length, op.flag("onesided", true) ? (length / 2) + 1 : length, false));
}

}  // namespace

void add_signal_ops(Converters& registry) {
  registry.add("DFT", convert_dft);
  registry.add("STFT", convert_stft);
}

}  // namespace nnferry::mxnet::writing

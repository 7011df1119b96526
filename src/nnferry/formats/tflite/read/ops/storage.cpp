// The operators between the ways in which numbers are stored.

#include <algorithm>
#include <cmath>

#include "nnferry/build/arithmetic.h"
#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// A constant stays one, so that its layer can arrange it.
void convert_dequantize(Op& op) {
  if (Held weight = op.held(0); weight.constant != nullptr) {
    weight.is_widened = true;
    return op.result(weight);
  }
  op.result(op.input());
}

void convert_quantize(Op& op) {
  op.result({.value = quantized(op.input(), op.result_info()).value(), .is_first = op.is_first()});
}

/// The range is moved so that 0 is one of its levels.
void convert_fake_quant(Op& op) {
  if (op.flag("is_narrow")) fail("its range is narrow, which LiteRT does not run either");
  const std::int64_t bits = op.integer("bits", 0);
  const auto low = static_cast<float>(op.real("min", 0));
  const auto high = static_cast<float>(op.real("max", 0));
  if (bits < 1 || bits > 16 || !(low < high)) fail("its range has no levels");
  const auto most = static_cast<float>((1 << bits) - 1);
  const float scale = (high - low) / most;
  const float zero = std::round(std::clamp(-low / scale, 0.0F, most));
  const Term x = op.input();
  const Term shifted = x.clip(x.scalar(-zero * scale), x.scalar((most - zero) * scale)) + zero * scale;
  op.result(rounded_away(shifted * (1 / scale)) * scale - zero * scale);
}

void convert_densify(Op& op) {
  if (op.held(0).constant == nullptr) fail("its operand is not constant");
  op.result(op.held(0));
}

}  // namespace

void add_storage_ops(Converters& r) {
  r.add("DEQUANTIZE", convert_dequantize, Layout::Any);
  r.add("QUANTIZE", convert_quantize, Layout::Any);
  r.add("FAKE_QUANT", convert_fake_quant, Layout::Any);
  r.add("DENSIFY", convert_densify);
}

}  // namespace nnferry::tflite

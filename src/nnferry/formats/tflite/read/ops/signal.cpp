// Complex numbers travel as two real tensors.

#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

/// Cuts `axis` or pads it with zeros.
Term with_length(const Term& x, std::int64_t axis, std::int64_t length) {
  const Size lacking = Size(length) - smaller(x.size(axis), length);
  const Term cut = x.slice(axis, 0, length);
  return lacking.known() == 0
             ? cut
             : call("Pad", {cut, list_of(x.builder(), {0, lacking}), {}, ints_of(x.builder(), {axis})});
}

void convert_rfft2d(Op& op) {
  Builder& b = op.builder();
  const Ints lengths = op.known(1, "lengths");
  const Term given = op.input();
  const std::int64_t last = given.rank() - 1;
  if (lengths.size() != 2 || last < 1 || lengths[0] < 1 || lengths[1] < 1) fail("it needs two axes and their lengths");
  const Term x = with_length(with_length(given, last - 1, lengths[0]), last, lengths[1]).unsqueeze({-1});
  Term y = call("DFT", {x, {}, {b, b.integer(last)}}, {{"onesided", 1}});
  if (lengths[0] > 1) y = call("DFT", {y, {}, {b, b.integer(last - 1)}});
  op.result({.value = y.select(-1, 0).value(), .imaginary = y.select(-1, 1).value()});
}

std::pair<Term, Term> parts_of(Op& op) {
  if (op.held(0).imaginary == nullptr)
    fail("its complex operand is stored or is an input; give the model the two parts instead");
  const TensorId id = op.operation().inputs[0];
  return {op.frame().stored(id, {}), op.frame().stored(id, {.is_imaginary = true})};
}

void convert_complex_abs(Op& op) {
  const auto [real, imaginary] = parts_of(op);
  op.result(call("Add", {real * real, imaginary * imaginary}).apply("Sqrt"));
}

}  // namespace

void add_signal_ops(Converters& r) {
  r.add("RFFT2D", convert_rfft2d);
  r.add("REAL", [](Op& op) { op.result(parts_of(op).first); });
  r.add("IMAG", [](Op& op) { op.result(parts_of(op).second); });
  r.add("COMPLEX_ABS", convert_complex_abs);
}

}  // namespace nnferry::tflite

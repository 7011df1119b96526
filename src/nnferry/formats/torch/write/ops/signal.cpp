#include "nnferry/formats/torch/write/emit/op.h"

namespace nnferry::pytorch {
namespace {

void check_components(const Op& op) {
  const std::int64_t components = op.dim(0, -1).value().value_or(1);
  if (components != 1 && components != 2) fail("its last axis has size {}, not 1 or 2", components);
}

void check_positive(const Op& op, std::size_t slot, std::string_view name) {
  const std::optional<Ints> known = op.constant_ints(slot);
  if (known && (known->size() != 1 || known->front() < 1)) fail("{} must be one positive number", name);
}

void convert_dft(Op& op) {
  check_components(op);
  check_positive(op, 1, "dft_length");
  const bool is_inverse = op.flag("inverse");
  const bool is_onesided = op.flag("onesided");
  op.result(helper(
      "dft", {op.input(), kw_unless(!op.has(1), "length", op.scalar(1)), kw("axis", op.has(2) ? op.scalar(2) : -2),
              kw_unless(!is_inverse, "inverse", true), kw_unless(!is_onesided, "onesided", true)}));
}

void convert_stft(Op& op) {
  check_components(op);
  check_positive(op, 1, "frame_step");
  check_positive(op, 3, "frame_length");
  const Expr length = op.has(3) ? op.scalar(3) : op.has(2) ? op.size(2, 0) : op.size(0, 1);
  op.result(helper("stft", {op.input(), length, op.scalar(1), kw_unless(!op.has(2), "window", op.input(2)),
                            kw_unless(op.flag("onesided", true), "onesided", false)}));
}

/// A sum of cosines with alternating signs. `native` makes the same window when given `options`.
void convert_window(Op& op, const Exprs& coefficients, std::string_view native, const Exprs& options = {}) {
  op.ignore({"output_datatype"});
  const bool is_periodic = op.flag("periodic", true);
  const Expr size = op.scalar(0);
  const DType dtype = op.result_dtype();
  // PyTorch's windows of one element are 1, and in 16 bits it would round the angles.
  if (size.as_int() > 1 && is_float(dtype) && bit_width(dtype) >= 32) {
    Exprs arguments{size, is_periodic};
    arguments.insert(arguments.end(), options.begin(), options.end());
    op.result(op.create(native, arguments, dtype));
  } else {
    op.result(helper("cosine_window", {size, is_periodic, py::tuple(coefficients), op.dtype_of(dtype), op.device()}));
  }
}

void convert_hamming_window(Op& op) {
  const Exprs coefficients{py::float32(op.real("alpha", 0.54F)), py::float32(op.real("beta", 0.46F))};
  convert_window(op, coefficients, "hamming_window", coefficients);
}

void convert_mel_weight_matrix(Op& op) {
  op.ignore({"output_datatype"});
  check_positive(op, 2, "sample_rate");
  op.result(helper("mel_weight_matrix", {op.scalar(0), op.scalar(1), op.scalar(2), op.scalar(3), op.scalar(4),
                                         op.dtype_of(op.result_dtype()), op.device()}));
}

}  // namespace

void add_signal_ops(Converters& registry) {
  registry.add("DFT", convert_dft);
  registry.add("STFT", convert_stft);
  registry.add("HannWindow", [](Op& op) { convert_window(op, {0.5, 0.5}, "hann_window"); });
  registry.add("HammingWindow", convert_hamming_window);
  registry.add("BlackmanWindow", [](Op& op) { convert_window(op, {0.42, 0.5, 0.08}, "blackman_window"); });
  registry.add("MelWeightMatrix", convert_mel_weight_matrix);
}

}  // namespace nnferry::pytorch

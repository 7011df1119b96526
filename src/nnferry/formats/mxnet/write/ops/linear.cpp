// Products of matrices.

#include "nnferry/formats/mxnet/write/op.h"

namespace nnferry::mxnet::writing {
namespace {

void convert_gemm(Op& op) {
  const double alpha = op.real("alpha", 1);
  const double beta = op.real("beta", 1);
  Sym a = op.input(0);
  const Sym b = op.input(1);
  if (op.flag("transA") && a.rank() > 1) a = move_axis(a, -1, -2);
  const bool is_transposed = op.flag("transB");
  const std::optional<Sym> c = beta != 0 ? op.optional_input(2) : std::nullopt;
  const Dim& width = b.size(is_transposed ? 0 : 1);
  const bool is_bias =
      c && c->rank() > 0 && c->rank() <= a.rank() && c->size(-1) == width && product(c->shape) == width;
  if (alpha == 1 && beta == 1 && is_bias && (is_transposed || b.is_foldable())) {
    const Sym weight = is_transposed ? b : transpose(b, {1, 0});
    return op.result(dense(a, weight, flatten(*c)));
  }
  const bool is_scaled = alpha != 1 || (c && beta != 1);
  const auto real = [&](const Sym& x) { return is_scaled && is_integer(x.dtype) ? cast(x, DType::Float64) : x; };
  const Sym y = real(is_transposed ? dense(a, b) : matmul(a, b)) * alpha;
  op.result(c ? y + (real(*c) * beta) : y);
}

void convert_det(Op& op) {
  const Sym x = op.input();
  if (x.rank() < 2) fail("its input is no matrix");
  op.result(op.net().apply("_linalg_det", {x}, {}, x.dtype, {x.shape.begin(), x.shape.end() - 2}));
}

}  // namespace

void add_linear_ops(Converters& registry) {
  registry.add("Gemm", convert_gemm);
  registry.add_binary("MatMul", matmul);
  registry.add("Det", convert_det);
  // `translate` has decomposed all others.
  registry.add("Einsum", [](Op&) { fail("MXNet has no form of a diagonal, or of operands of unknown rank"); });
}

}  // namespace nnferry::mxnet::writing

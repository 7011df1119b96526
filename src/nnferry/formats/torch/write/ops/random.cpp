#include <algorithm>
#include <bit>

#include "nnferry/formats/torch/write/emit/op.h"
#include "nnferry/formats/torch/write/emit/state.h"

namespace nnferry::pytorch {
namespace {

/// A node with a seed draws from a generator of its own, and any other from PyTorch's.
Expr generator_argument(Op& op) {
  const std::optional<double> seed = op.attribute<double>("seed");
  if (!seed) return kw_unless(true, "generator", {});
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(*seed));
  const bool is_whole = *seed >= 0 && *seed < 0x1p32 && *seed == static_cast<std::uint32_t>(*seed);
  const Expr constructor = helper("SeededGenerator", {is_whole ? static_cast<std::uint32_t>(*seed) : bits});
  return kw("generator", op.layer("generator", constructor, {}).value_or(Expr()).call({op.device()}));
}

Expr draw(Op& op, std::string_view function) {
  op.ignore({"dtype"});
  const Ints dims = op.ints("shape");
  if (std::ranges::any_of(dims, [](std::int64_t size) { return size < 0; })) fail("a size is negative");
  const Expr shape = op.has(0) ? op.input().attr("shape") : py::ints(dims);
  return op.create(function, {shape, generator_argument(op)}, op.result_dtype());
}

Expr stretched(Expr x, double factor, double offset) {
  if (factor != 1) x = x * py::float32(factor);
  if (offset == 0) return x;
  return offset < 0 ? x - py::float32(-offset) : x + py::float32(offset);
}

void convert_normal(Op& op) { op.result(stretched(draw(op, "randn"), op.real("scale", 1), op.real("mean", 0))); }

void convert_uniform(Op& op) {
  const double low = op.real("low", 0);
  op.result(stretched(draw(op, "rand"), op.real("high", 1) - low, low));
}

void convert_bernoulli(Op& op) {
  op.ignore({"dtype"});
  const Expr drawn = torch("bernoulli", {op.input(), generator_argument(op)});
  op.result(op.result_dtype() == op.dtype() ? drawn : drawn.method("to", {op.dtype_of(op.result_dtype())}));
}

void convert_multinomial(Op& op) {
  op.ignore({"dtype"});
  const std::int64_t count = op.integer("sample_size", 1);
  if (count < 1) fail("sample_size is {}", count);
  const Expr logits = bit_width(op.dtype()) < 32 ? op.input().method("float") : op.input();
  const Expr drawn =
      torch("multinomial", {logits.method("softmax", {-1}), count, kw("replacement", true), generator_argument(op)});
  op.result(op.result_dtype() == DType::Int64 ? drawn : drawn.method("int"));
}

}  // namespace

void add_random_ops(Converters& registry) {
  registry.add("RandomNormal", convert_normal);
  registry.add("RandomNormalLike", convert_normal);
  registry.add("RandomUniform", convert_uniform);
  registry.add("RandomUniformLike", convert_uniform);
  registry.add("Bernoulli", convert_bernoulli);
  registry.add("Multinomial", convert_multinomial);
}

}  // namespace nnferry::pytorch

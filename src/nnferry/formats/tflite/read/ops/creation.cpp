#include "nnferry/formats/tflite/read/op.h"

namespace nnferry::tflite {
namespace {

Term number(Op& op, std::size_t slot) { return {op.builder(), op.builder().as_scalar(op.input(slot).value())}; }

/// The numbers follow LiteRT's distribution, not its generator.
void draw(Op& op, std::string_view name) {
  op.ignore({"seed", "other_seed"});
  op.result(numbers_of(op.builder(), DType::Float32, {}, {0}).filled(op.sizes(0), 0).apply(name));
}

void convert_multinomial(Op& op) {
  op.ignore({"seed", "other_seed"});
  const std::optional<std::int64_t> count = op.one_size(1).known();
  if (!count) fail("its number of samples must be constant");
  op.result(op.input().apply("Multinomial", {{"sample_size", *count}}));
}

}  // namespace

void add_creation_ops(Converters& r) {
  r.add(
      "FILL",
      [](Op& op) {
        const Term sizes = op.integers(0);
        op.result(Term(op.builder(), op.builder().full(sizes.value(), number(op, 1).value())));
      },
      Layout::Plain, Elements::Moved);
  r.add("RANGE", [](Op& op) { op.result(call("Range", {number(op, 0), number(op, 1), number(op, 2)})); });
  r.add("RANDOM_UNIFORM", [](Op& op) { draw(op, "RandomUniformLike"); });
  r.add("RANDOM_STANDARD_NORMAL", [](Op& op) { draw(op, "RandomNormalLike"); });
  r.add("MULTINOMIAL", convert_multinomial);
}

}  // namespace nnferry::tflite

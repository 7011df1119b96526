#include "nnferry/formats/tflite/read/ops/shared/recurrence.h"

namespace nnferry::tflite {

States::State& state_at(Op& op, std::size_t slot, const Term& x, std::int64_t batch_axis, std::int64_t width) {
  Translator& translator = op.frame().translator();
  if (!op.info(slot).is_variable) fail("its state is no variable");
  if (translator.depth() > 1) fail("it keeps a state inside a branch or a loop");
  const Shape dims{dims_of(x.value())[x.axis(batch_axis)], width};
  return translator.states().with_zeros(fmt::format("tensor {}", op.operation().inputs[slot]), op.info(slot).name,
                                        dims);
}

Term cell_activated(Op& op, const Term& x) {
  return op.integer("activation", 0) == 4 ? x.apply("Tanh") : op.activated(x);
}

void give_both(Op& op, const Term& forward, const Term& backward) {
  op.results(op.flag("merges") ? Terms{concat({forward, backward}, 2)} : Terms{forward, backward});
}

}  // namespace nnferry::tflite

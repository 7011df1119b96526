// The plain recurrent layers, and SVDF.

#include <cmath>

#include "nnferry/build/scan.h"
#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/recurrence.h"

namespace nnferry::tflite {
namespace {

/// One direction. Its weight, its recurrent weight, its bias and its state are the operands from `first` on.
class Rnn {
 public:
  Rnn(Op& op, std::size_t first)
      : op_(&op), first_(first), recurrent_(op.weight(first + 1)), is_symmetric_(!op.flag("asymmetric_inputs")) {}

  [[nodiscard]] Term projected(const Term& x, std::size_t weight, bool has_bias) const {
    const Term rounded = op_->rounded_for(weight, x, 1, is_symmetric_);
    const Term matrix = op_->weight(weight);
    return linear(rounded, matrix, has_bias ? op_->input(first_ + 2) : Term());
  }

  /// `inputs` are projected, and are one step or a sequence with its steps first.
  [[nodiscard]] Term run(const Term& inputs, bool is_reversed) const {
    States::State& state = state_at(*op_, first_ + 3, inputs, -2, recurrent_.known_size(0));
    const auto step = [&](const Terms& before, const Terms& now) {
      const Term next =
          cell_activated(*op_, now[0] + linear(op_->rounded_for(first_ + 1, before[0], 1, is_symmetric_), recurrent_));
      return ScanTurn{{next}, {next}};
    };
    const Terms before{{op_->builder(), state.current}};
    const ScanTurn all = inputs.rank() == 2 ? step(before, {inputs}) : scan(before, {inputs}, is_reversed, step);
    state.current = all.states[0].value();
    return all.results[0];
  }

 private:
  Op* op_;
  std::size_t first_;
  Term recurrent_;
  bool is_symmetric_;
};

void convert_rnn(Op& op) {
  const bool is_time_major = op.flag("time_major") || op.dims(0).size() == 2;
  const Rnn rnn(op, 1);
  op.result(by_step(rnn.run(rnn.projected(by_step(op.input(), is_time_major), 1, true), false), is_time_major));
}

/// A second input is added through weights of its own. Without those, it is the input of the backward direction.
void convert_bidirectional_rnn(Op& op) {
  const bool is_time_major = op.flag("time_major");
  Terms results;
  for (const std::size_t side : {0, 1}) {
    const std::size_t first = 1 + (4 * side);
    const Rnn rnn(op, first);
    const bool has_own_input = side == 1 && op.has(9) && !op.has(10);
    Term inputs = rnn.projected(by_step(op.input(has_own_input ? 9 : 0), is_time_major), first, true);
    if (op.has(10)) inputs = inputs + rnn.projected(by_step(op.input(9), is_time_major), 10 + side, false);
    results.push_back(by_step(rnn.run(inputs, side == 1), is_time_major));
  }
  give_both(op, results[0], results[1]);
}

/// Whether a unit's sum of `terms` products can pass 32 bits, where the kernel for integers wraps around.
bool may_overflow(const Op& op, std::int64_t terms) {
  const TensorInfo* weight = op.held(2).constant;
  if (weight == nullptr || !weight->is_quantized() || !op.info(4).is_quantized() || op.info(4).dtype != DType::Int16 ||
      op.frame().translator().options().dequantize)
    return false;
  std::int64_t sum = 0;
  for (std::int64_t i = 0; const std::int64_t level : weight->constant.value().ints()) {
    sum = (i++ % terms == 0 ? 0 : sum) + std::abs(level);
    if (sum >= 1 << 16) return true;
  }
  return false;
}

/// Each filter remembers its last few features, and weighs those. A unit is the sum of `rank` filters. The kernel for
/// integers applies no activation.
void convert_svdf(Op& op) {
  const Term x = op.input();
  const Term in_time = op.weight(2);
  const std::int64_t filters = in_time.known_size(0);
  const std::int64_t memory = in_time.known_size(1);
  const std::int64_t rank = op.integer("rank", 0);
  if (rank < 1 || filters % rank != 0) fail("its rank does not divide its filters");
  States::State& state = state_at(op, 4, x, 0, element_count({filters, memory}));
  const Term rounded = op.rounded_for(1, x, 1, !op.flag("asymmetric_inputs"));
  Term features = linear(rounded, op.weight(1));
  if (op.info(4).is_quantized()) features = rounded_like(features, op.info(4));
  const Term kept = Term(op.builder(), state.current).reshape({-1, filters, memory}).slice(2, 1, kEnd);
  const Term remembered = concat({kept, features.unsqueeze({2})}, 2);
  state.current = remembered.reshape({-1, filters * memory}).value();
  Term y = (remembered * in_time).reshape({-1, filters / rank, rank * memory}).reduce("ReduceSum", {2}, false);
  if (op.has(3)) y = y + op.bias(3, 4, 2);
  if (may_overflow(op, rank * memory)) {
    const double period = std::ldexp(op.info(4).quantization.scales[0] * op.info(2).quantization.scales[0], 32);
    y = y - (y / period).apply("Round") * period;
  }
  op.ignore({"activation"});
  op.result(op.info(0).is_quantized() ? y : cell_activated(op, y));
}

}  // namespace

void add_recurrent_ops(Converters& r) {
  r.add("RNN UNIDIRECTIONAL_SEQUENCE_RNN", convert_rnn);
  r.add("BIDIRECTIONAL_SEQUENCE_RNN", convert_bidirectional_rnn);
  r.add("SVDF", convert_svdf);
}

}  // namespace nnferry::tflite

#include <algorithm>

#include "nnferry/build/scan.h"
#include "nnferry/formats/tflite/read/levels.h"
#include "nnferry/formats/tflite/read/op.h"
#include "nnferry/formats/tflite/read/ops/shared/recurrence.h"

namespace nnferry::tflite {
namespace {

/// Where one direction's operands are. Each group has the input gate, the forget gate, the candidate and the output
/// gate.
struct Slots {
  std::int64_t first;   ///< Of the weights, the recurrent weights, three peepholes, the biases and the projection.
  std::int64_t states;  ///< The output's and the cell's.
  std::int64_t norms = -1;
  std::int64_t second_weights = -1;

  [[nodiscard]] std::int64_t recurrent() const { return first + 4; }
  [[nodiscard]] std::int64_t peepholes() const { return first + 8; }
  [[nodiscard]] std::int64_t biases() const { return first + 11; }
  [[nodiscard]] std::int64_t projection() const { return first + 15; }
};

Ints group(std::int64_t first) { return {first, first + 1, first + 2, first + 3}; }

/// Without an input gate, that is 1 less the forget gate.
class Lstm {
 public:
  Lstm(Op& op, const Slots& slots)
      : op_(&op),
        slots_(slots),
        has_input_gate_(op.has(slots.first)),
        has_norms_(slots.norms >= 0 && op.has(slots.norms + 1)),
        is_diagonal_(op.flag("is_diagonal")),
        is_symmetric_(!op.flag("asymmetric_inputs")),
        is_integer_(op.info(0).is_quantized() && !op.frame().translator().options().dequantize),
        cell_clip_(op.real("cell_clip", 0)),
        projection_clip_(op.real("projection_clip", 0)) {
    if (op.flag("is_basic")) fail("it is the basic kernel of the oldest converter");
    if (op.dims(slots.first + 1).size() != 2) fail("its weights are no matrices");
    size_ = op.dims(slots.first + 1)[0].value().value_or(0);
    width_ = op.has(slots.projection()) ? op.weight(slots.projection()).known_size(0) : size_;
    if (size_ < 1) fail("its number of units is not fixed");
  }

  /// `x` and any `second` input are one step, or a sequence with its steps first.
  Term run(const Term& x, const Term& second, bool is_reversed) {
    States::State& output = state_at(*op_, slots_.states, x, -2, width_);
    States::State& cell = state_at(*op_, slots_.states + 1, x, -2, size_);
    const Terms before{{op_->builder(), output.current}, {op_->builder(), cell.current}};
    const ScanTurn all = x.rank() == 3 && !second && has_layer() ? run_layer(x, before, is_reversed)
                                                                 : run_steps(x, second, before, is_reversed);
    output.current = all.states[0].value();
    cell.current = all.states[1].value();
    return all.results[0];
  }

 private:
  /// ONNX's layer can clip only before the activations.
  [[nodiscard]] bool has_layer() const {
    return has_input_gate_ && !has_norms_ && !is_diagonal_ && cell_clip_ <= 0 && !op_->has(slots_.projection()) &&
           !op_->has(slots_.peepholes() + 1) && op_->integer("activation", 0) == 4 &&
           !op_->info(slots_.first).is_quantized();
  }

  ScanTurn run_layer(const Term& x, const Terms& before, bool is_reversed) {
    Builder& b = op_->builder();
    const auto in_order = [&](std::int64_t first) { return op_->stacked({first, first + 3, first + 1, first + 2}); };
    const Term bias =
        concat({in_order(slots_.biases()), numbers_of(b, DType::Float32, {4 * size_}, Floats(4 * size_))}, 0);
    Attributes attributes{{"hidden_size", size_}};
    if (is_reversed) attributes.set("direction", std::string("reverse"));
    const Terms all = call_many("LSTM",
                                {x,
                                 in_order(slots_.first).unsqueeze({0}),
                                 in_order(slots_.recurrent()).unsqueeze({0}),
                                 bias.unsqueeze({0}),
                                 {},
                                 before[0].unsqueeze({0}),
                                 before[1].unsqueeze({0})},
                                attributes, 3);
    return {{all[1].squeeze({0}), all[2].squeeze({0})}, {all[0].squeeze({1})}};
  }

  ScanTurn run_steps(const Term& x, const Term& second, const Terms& before, bool is_reversed) {
    bias_ = op_->stacked(group(slots_.biases()));
    recurrent_ = op_->stacked(group(slots_.recurrent()));
    for (const std::int64_t gate : iota(4)) {
      const std::int64_t peephole = slots_.peepholes() + std::min<std::int64_t>(gate, 2);
      peepholes_.push_back(gate != 2 && op_->has(peephole) ? op_->weight(peephole) : Term());
      norms_.push_back(has_norms_ && op_->has(slots_.norms + gate) ? op_->weight(slots_.norms + gate) : Term());
    }
    if (op_->has(slots_.projection()))
      projection_ = {op_->weight(slots_.projection()), op_->stacked({slots_.projection() + 1})};
    const Term own = rounded(x);
    Term inputs = saturated(linear(own, op_->stacked(group(slots_.first)), has_norms_ ? Term() : bias_));
    if (second) {
      const Term other = rounded(second);
      inputs = inputs + linear(other, op_->stacked(group(slots_.second_weights)));
    }
    const auto turn = [this](const Terms& states, const Terms& now) { return step(now[0], states[0], states[1]); };
    return x.rank() == 2 ? turn(before, {inputs}) : scan(before, {inputs}, is_reversed, turn);
  }

  [[nodiscard]] Term rounded(const Term& x) const { return op_->rounded_for(slots_.first + 1, x, 1, is_symmetric_); }
  [[nodiscard]] static Term clipped(const Term& x, double bound) {
    return bound > 0 ? x.clip(x.scalar(-bound), x.scalar(bound)) : x;
  }
  /// The kernel for integers has 3 bits before the point of a gate's sum.
  [[nodiscard]] Term saturated(const Term& sum) const { return is_integer_ && !has_norms_ ? clipped(sum, 8) : sum; }

  [[nodiscard]] Term gate_sum(const Term& sums, std::int64_t gate, const Term& cell) const {
    const std::int64_t begin = (gate - (has_input_gate_ ? 0 : 1)) * size_;
    Term sum = sums.slice(1, begin, begin + size_);
    if (peepholes_[gate]) sum = saturated(sum + cell * peepholes_[gate]);
    if (!has_norms_) return sum;
    return call("LayerNormalization", {sum, norms_[gate], bias_.slice(0, begin, begin + size_)}, {{"epsilon", 1e-8}});
  }

  [[nodiscard]] ScanTurn step(const Term& inputs, const Term& output, const Term& cell) const {
    const Term fed_back = is_diagonal_ ? concat(Terms(has_input_gate_ ? 4 : 3, output), 1) * recurrent_
                                       : linear(rounded(output), recurrent_);
    const Term sums = saturated(inputs + fed_back);
    const Term forgets = gate_sum(sums, 1, cell).apply("Sigmoid");
    const Term takes = has_input_gate_ ? gate_sum(sums, 0, cell).apply("Sigmoid") : forgets.scalar(1) - forgets;
    const Term added = takes * activated(gate_sum(sums, 2, cell));
    const Term next_cell = clipped(forgets * cell + added, cell_bound());
    const Term shows = gate_sum(sums, 3, next_cell).apply("Sigmoid");
    Term y = shows * activated(next_cell);
    if (!projection_.empty()) {
      const Ints& inner = op_->operation().intermediates;
      if (is_integer_ && inner.size() == 5) y = rounded_like(y, op_->frame().graph().tensors[inner[4]]);
      y = clipped(linear(rounded(y), projection_[0], projection_[1]), projection_clip_);
    }
    if (is_integer_) y = rounded_like(y, op_->result_info());
    return {{y, next_cell}, {y}};
  }

  [[nodiscard]] Term activated(const Term& x) const {
    op_->ignore({"activation"});
    return op_->info(0).is_quantized() ? x.apply("Tanh") : cell_activated(*op_, x);
  }

  [[nodiscard]] double cell_bound() const {
    const TensorInfo& cell = op_->info(slots_.states + 1);
    if (!is_integer_ || !cell.is_quantized()) return cell_clip_;
    const double most = 32767 * cell.quantization.scales[0];
    return cell_clip_ > 0 ? std::min(cell_clip_, most) : most;
  }

  Op* op_;
  Slots slots_;
  bool has_input_gate_;
  bool has_norms_;
  bool is_diagonal_;
  bool is_symmetric_;
  bool is_integer_;
  double cell_clip_;
  double projection_clip_;
  std::int64_t size_ = 0;
  std::int64_t width_ = 0;
  Term bias_;
  Term recurrent_;
  Terms peepholes_;
  Terms norms_;
  Terms projection_;  ///< Its weight and its bias.
};

void convert_lstm(Op& op) {
  const bool is_time_major = op.flag("time_major") || op.dims(0).size() == 2;
  Lstm lstm(op, {.first = 1, .states = 18, .norms = 20});
  op.result(by_step(lstm.run(by_step(op.input(), is_time_major), {}, false), is_time_major));
}

/// A second input is added through weights of its own. Without those, it is the input of the backward direction.
void convert_bidirectional_lstm(Op& op) {
  constexpr std::size_t kSecond = 39;
  const bool is_time_major = op.flag("time_major", true);
  const bool adds_second = op.has(kSecond + 2);
  const Term second = op.has(kSecond) ? by_step(op.input(kSecond), is_time_major) : Term();
  Terms results;
  for (const std::int64_t side : {0, 1}) {
    Lstm lstm(op, {.first = 1 + (17 * side), .states = 35 + (2 * side), .second_weights = 40 + (4 * side)});
    const Term x = side == 1 && second && !adds_second ? second : by_step(op.input(), is_time_major);
    results.push_back(by_step(lstm.run(x, adds_second ? second : Term(), side == 1), is_time_major));
  }
  give_both(op, results[0], results[1]);
}

}  // namespace

void add_lstm_ops(Converters& r) {
  r.add("LSTM UNIDIRECTIONAL_SEQUENCE_LSTM", convert_lstm);
  r.add("BIDIRECTIONAL_SEQUENCE_LSTM", convert_bidirectional_lstm);
}

}  // namespace nnferry::tflite
